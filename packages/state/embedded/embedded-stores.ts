// A pipe's stores in a local folder: SQLite for the state and the queue, and files for the blobs.

import { existsSync, readdirSync } from "node:fs";
import { mkdir, open, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { hostname } from "node:os";
import { join, resolve } from "node:path";
import { newId } from "../../common/ids.ts";
import type { BlobStore, Claim, Message, Queue, StateStore, StoredDocument, Stores } from "../stores.ts";
import { Folder, fileIdIn, type Sql } from "./folder.ts";

const pipesFolder = (env: NodeJS.ProcessEnv): string => resolve(env.WALHOUSE_STATE_DIR || ".walhouse", "pipes");

/** The names of the pipes that have a folder there. */
export const embeddedPipes = (env: NodeJS.ProcessEnv): string[] =>
  existsSync(pipesFolder(env)) ? readdirSync(pipesFolder(env)) : [];

/** Nothing is written to the folder until `provide` is called. */
export function embeddedStores(pipe: string, env: NodeJS.ProcessEnv): Stores {
  const folder = new Folder(join(pipesFolder(env), pipe));
  const before = "the folder ";
  const after = ` on ${hostname()}`;
  /** Only a folder on this machine can be looked at. */
  const pathOf = (deployment: string): string | undefined =>
    deployment.startsWith(before) && deployment.endsWith(after)
      ? deployment.slice(before.length, -after.length)
      : undefined;
  return {
    state: new SqliteState(folder),
    queue: new SqliteQueue(folder),
    blobs: new FileBlobs(folder),
    deployment: before + folder.path + after,
    isElsewhere(deployment) {
      const path = pathOf(deployment);
      return path !== undefined && ![undefined, fileIdIn(folder.path)].includes(fileIdIn(path));
    },
    isGone(deployment) {
      const path = pathOf(deployment);
      return path !== undefined && fileIdIn(path) === undefined;
    },
    compact: () => folder.compact(),
    erase: () => folder.erase(),
    provide: () => folder.create(),
    close: () => folder.close(),
  };
}

function readDocument(sql: Sql, id: string): StoredDocument | undefined {
  const [row] = sql<StoredDocument>(
    "SELECT format, head, bodyName, saves FROM documents WHERE id = ? AND head IS NOT NULL",
    id,
  );
  return row && { ...row };
}

const LISTED = "(SELECT value FROM json_each(?))";

class SqliteState implements StateStore {
  readonly #folder: Folder;

  constructor(folder: Folder) {
    this.#folder = folder;
  }

  read(id: string): Promise<StoredDocument | undefined> {
    return this.#folder.transaction("read", (sql) => readDocument(sql, id));
  }

  acquire(id: string, { holder, untilMs }: Claim, nowMs: number): Promise<{ document?: StoredDocument } | "busy"> {
    return this.#folder.transaction("write", (sql) => {
      const taken = sql(
        `INSERT INTO documents (id, holder, untilMs) VALUES (?, ?, ?)
         ON CONFLICT DO UPDATE SET holder = excluded.holder, untilMs = excluded.untilMs
         WHERE holder IS NULL OR holder = excluded.holder OR untilMs < ? RETURNING id`,
        id,
        holder,
        untilMs,
        nowMs,
      );
      return taken.length > 0 ? { document: readDocument(sql, id) } : "busy";
    });
  }

  renew(id: string, { holder, untilMs }: Claim): Promise<boolean> {
    return this.#update("SET untilMs = ? WHERE id = ? AND holder = ?", untilMs, id, holder);
  }

  commit(id: string, { holder, untilMs }: Claim, { format, head, bodyName, saves }: StoredDocument): Promise<boolean> {
    const change =
      "SET format = ?, head = ?, bodyName = ?, saves = ?, untilMs = ? WHERE id = ? AND holder = ? AND saves <= ?";
    return this.#update(change, format, head, bodyName, saves, untilMs, id, holder, saves);
  }

  async release(id: string, holder: string): Promise<void> {
    await this.#update("SET holder = NULL, untilMs = NULL WHERE id = ? AND holder = ?", id, holder);
  }

  getItems(ids: string[]): Promise<Map<string, Uint8Array>> {
    return this.#folder.transaction("read", (sql) => {
      const rows = sql<{ id: string; bytes: Uint8Array }>(
        `SELECT id, bytes FROM items WHERE id IN ${LISTED}`,
        JSON.stringify(ids),
      );
      return new Map(rows.map(({ id, bytes }) => [id, bytes]));
    });
  }

  putItems(items: Map<string, Uint8Array>): Promise<void> {
    return this.#folder.transaction("write", (sql) => {
      for (const [id, bytes] of items) sql("INSERT OR REPLACE INTO items VALUES (?, ?)", id, bytes);
    });
  }

  delete(ids: string[]): Promise<void> {
    return this.#folder.transaction("write", (sql) => {
      for (const table of ["items", "documents"])
        sql(`DELETE FROM ${table} WHERE id IN ${LISTED}`, JSON.stringify(ids));
    });
  }

  ids(): Promise<string[]> {
    return this.#folder.transaction("read", (sql) =>
      sql<{ id: string }>("SELECT id FROM documents UNION SELECT id FROM items").map(({ id }) => id),
    );
  }

  /** Returns whether the condition held. */
  #update(change: string, ...values: (string | number)[]): Promise<boolean> {
    return this.#folder.transaction(
      "write",
      (sql) => sql(`UPDATE documents ${change} RETURNING id`, ...values).length > 0,
    );
  }
}

const FIRST_TEN = "SELECT place, hiddenUntilMs, body FROM messages ORDER BY place LIMIT 10";

/** Messages never expire here. */
class SqliteQueue implements Queue {
  readonly #folder: Folder;

  constructor(folder: Folder) {
    this.#folder = folder;
  }

  send(body: string): Promise<void> {
    return this.#folder.transaction("write", (sql) => {
      this.#folder.requireRoom(body.length);
      sql("INSERT INTO messages (body) VALUES (?)", body);
    });
  }

  receive(hideSeconds: number): Promise<Message[]> {
    return this.#folder.transaction("write", (sql) => {
      const nowMs = Date.now();
      const rows = sql<{ place: number; hiddenUntilMs: number; body: string }>(FIRST_TEN);
      if (rows.some((row) => row.hiddenUntilMs > nowMs)) return [];
      return rows.map(({ place, body }) => {
        const receipt = `${place}-${newId()}`;
        sql(
          "UPDATE messages SET receipt = ?, hiddenUntilMs = ? WHERE place = ?",
          receipt,
          nowMs + hideSeconds * 1000,
          place,
        );
        return { body, receipt };
      });
    });
  }

  delete(messages: Message[]): Promise<void> {
    return this.#byReceipt("DELETE FROM messages", messages);
  }

  hide(messages: Message[], seconds: number): Promise<void> {
    return this.#byReceipt(`UPDATE messages SET hiddenUntilMs = ${Date.now() + seconds * 1000}`, messages);
  }

  depth(): Promise<number> {
    return this.#folder.transaction(
      "read",
      (sql) => sql<{ depth: number }>("SELECT count(*) AS depth FROM messages")[0]?.depth ?? 0,
    );
  }

  #byReceipt(statement: string, messages: Message[]): Promise<void> {
    return this.#folder.transaction("write", (sql) => {
      for (const { receipt } of messages)
        sql(`${statement} WHERE place = ? AND receipt = ?`, Number.parseInt(receipt, 10), receipt);
    });
  }
}

function unlessMissing(error: unknown): undefined {
  if ((error as NodeJS.ErrnoException).code !== "ENOENT") throw error;
  return undefined;
}

/**
 * One file for each object, named by its encoded key. Nothing refers to an object until `put` has returned, and
 * segments have a checksum, so a file that a crash has cut short does no harm.
 */
class FileBlobs implements BlobStore {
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
    await this.delete((await this.list(folder, "")).filter((key) => key < before));
  }

  async delete(keys: string[]): Promise<void> {
    for (const key of keys) await this.#folder.guard(() => rm(this.#fileOf(key), { force: true }));
  }

  #fileOf(key: string): string {
    return join(this.#path, encodeURIComponent(key));
  }
}
