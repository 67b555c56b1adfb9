import { mkdir, open, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { newId } from "../../common/ids.ts";
import type { BlobStore } from "../stores.ts";
import type { Folder } from "./folder.ts";

function unlessMissing(error: unknown): undefined {
  if ((error as NodeJS.ErrnoException).code !== "ENOENT") throw error;
  return undefined;
}

/**
 * One file for each object, named by its encoded key. Nothing refers to an object until `put` has returned, and
 * segments have a checksum, so a file that a crash has cut short does no harm.
 */
export class FileBlobs implements BlobStore {
  readonly #folder: Folder;
  readonly #path: string;

  constructor(folder: Folder) {
    this.#folder = folder;
    this.#path = join(folder.path, "blobs");
  }

  put(prefix: string, bytes: Buffer): Promise<string> {
    const key = `${prefix}-${newId()}`;
    return this.#folder.guard(async () => {
      this.#folder.requireRoom(bytes.length);
      await mkdir(this.#path, { recursive: true });
      await writeFile(this.#fileOf(key), bytes, { flush: true });
      // A new file outlasts a power cut only once its folder has been flushed too.
      await using folder = await open(this.#path);
      await folder.sync();
      return key;
    });
  }

  get(key: string): Promise<Buffer | undefined> {
    return this.#folder.guard(() => readFile(this.#fileOf(key)).catch(unlessMissing));
  }

  async list(folder: string, after: string): Promise<string[]> {
    const names = await this.#folder.guard(() => readdir(this.#path).catch(unlessMissing));
    return (names ?? [])
      .map(decodeURIComponent)
      .filter((key) => key.startsWith(folder) && key > after)
      .sort();
  }

  async discard(folder: string, before: string): Promise<void> {
    for (const key of await this.list(folder, ""))
      if (key < before) await this.#folder.guard(() => rm(this.#fileOf(key), { force: true }));
  }

  #fileOf(key: string): string {
    return join(this.#path, encodeURIComponent(key));
  }
}
