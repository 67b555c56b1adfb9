import { addAbortSignal, type Readable } from "node:stream";
import {
  CreateBucketCommand,
  DeleteObjectsCommand,
  GetObjectCommand,
  PutObjectCommand,
  paginateListObjectsV2,
  S3Client,
} from "@aws-sdk/client-s3";
import { WalhouseError } from "../../common/errors.ts";
import { newId } from "../../common/ids.ts";
import { slicesOf } from "../../common/lists.ts";
import type { BlobStore } from "../stores.ts";
import { CLIENT_OPTIONS, call, type LocalEndpoint, named } from "./clients.ts";

const DOWNLOAD_MS = 60_000;
const KEYS_PER_DELETE = 1000;

export class Bucket implements BlobStore {
  readonly #client: S3Client;
  readonly #name: string;

  constructor(name: string, local?: LocalEndpoint) {
    this.#client = new S3Client({
      ...CLIENT_OPTIONS,
      ...local,
      forcePathStyle: Boolean(local ?? process.env.AWS_ENDPOINT_URL_S3),
      // For each request that asks leave to send its body, the SDK opens a new connection.
      expectContinueHeader: false,
      // Segments carry a checksum of their own.
      requestChecksumCalculation: "WHEN_REQUIRED",
      responseChecksumValidation: "WHEN_REQUIRED",
    });
    this.#name = name;
  }

  async put(prefix: string, Body: Buffer): Promise<string> {
    const Key = `${prefix}-${newId()}`;
    await call("S3", this.#client.send(new PutObjectCommand({ Bucket: this.#name, Key, Body })));
    return Key;
  }

  async get(Key: string): Promise<Buffer | undefined> {
    const download = async (): Promise<Buffer> => {
      const { Body, ContentLength } = await this.#client.send(new GetObjectCommand({ Bucket: this.#name, Key }));
      const bytes = Buffer.allocUnsafe(ContentLength ?? 0);
      let filled = 0;
      for await (const chunk of addAbortSignal(AbortSignal.timeout(DOWNLOAD_MS), Body as Readable))
        filled += (chunk as Buffer).copy(bytes, filled);
      return bytes;
    };
    return call("S3", download()).catch((error: unknown) => {
      if (named(error, "NoSuchKey")) return undefined;
      throw error;
    });
  }

  async list(Prefix: string, StartAfter: string): Promise<string[]> {
    const pages = await call(
      "S3",
      Array.fromAsync(paginateListObjectsV2({ client: this.#client }, { Bucket: this.#name, Prefix, StartAfter })),
    );
    return pages.flatMap((page) => page.Contents ?? []).flatMap(({ Key }) => Key ?? []);
  }

  /** The bucket's lifecycle rule removes objects, so no function needs the right to delete. */
  async discard(): Promise<void> {}

  async delete(keys: string[]): Promise<void> {
    for (const some of slicesOf(keys, KEYS_PER_DELETE)) {
      const Objects = some.map((Key) => ({ Key }));
      const request = new DeleteObjectsCommand({ Bucket: this.#name, Delete: { Objects, Quiet: true } });
      const [refusal] = (await call("S3", this.#client.send(request))).Errors ?? [];
      if (refusal) throw new WalhouseError("AWS_REJECTED", `S3 did not delete ${refusal.Key}: ${refusal.Code}`);
    }
  }

  async create(): Promise<void> {
    await call("S3", this.#client.send(new CreateBucketCommand({ Bucket: this.#name }))).catch((error: unknown) => {
      if (!named(error, "BucketAlreadyOwnedByYou")) throw error;
    });
  }

  close(): void {
    this.#client.destroy();
  }
}
