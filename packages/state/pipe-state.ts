import { zstdCompressSync, zstdDecompressSync } from "node:zlib";
import type * as z from "zod/mini";
import type { LastError } from "../engine/stream/checkpoints.ts";
import type { CopyProgress } from "../engine/table/backfill.ts";
import { runningCopiesOf, type TableState } from "../engine/table/table-state.ts";
import type { LastWrite } from "../engine/table/target-table.ts";
import { Document } from "./document.ts";
import { lastError } from "./formats/checkpoints.ts";
import {
  BATCH_SYNC,
  CONTROL,
  COPY,
  type ControlParts,
  type CopyParts,
  POLLER,
  type PollerParts,
  type SyncParts,
} from "./formats/documents.ts";
import { copyProgress, lastWrite } from "./formats/replica.ts";
import { decode, encode } from "./formats/schema.ts";
import type { StateStore } from "./stores.ts";

export const WORKERS = ["poller", "batch-sync", "copy"] as const;
export type WorkerName = (typeof WORKERS)[number];

/** A pipe's state: a document for the operator and one for each function, and small records beside them. */
export class PipeState {
  readonly control: Document<ControlParts>;
  readonly poller: Document<PollerParts>;
  readonly sync: Document<SyncParts>;
  readonly copy: Document<CopyParts>;
  /** By job id. All that a late write says was done has been done, so at worst some chunks are copied twice. */
  readonly progress: Records<string, CopyProgress>;
  /** By OID. An older one is as true as a newer one. */
  readonly lastWrites: Records<number, LastWrite>;
  readonly lastErrors: Records<WorkerName, LastError>;
  readonly #store: StateStore;

  constructor(store: StateStore, leaseMs: number) {
    this.control = new Document(store, CONTROL, leaseMs);
    this.poller = new Document(store, POLLER, leaseMs);
    this.sync = new Document(store, BATCH_SYNC, leaseMs);
    this.copy = new Document(store, COPY, leaseMs);
    this.progress = new Records(store, "copy", copyProgress);
    this.lastWrites = new Records(store, "written", lastWrite);
    this.lastErrors = new Records(store, "error", lastError);
    this.#store = store;
  }

  /** By job id. It leaves out the jobs that have reported nothing. */
  async readProgress(jobIds: string[]): Promise<Map<string, CopyProgress>> {
    const found = await this.progress.read(jobIds);
    const fromFormat1 = (found.size < jobIds.length && (await this.copy.read()).overview) || {};
    return new Map([...Object.entries(fromFormat1).filter(([jobId]) => jobIds.includes(jobId)), ...found]);
  }

  /** The same for all that the tables have running. */
  progressOf(replicas: TableState[]): Promise<Map<string, CopyProgress>> {
    return this.readProgress(replicas.flatMap(runningCopiesOf).map(({ id }) => id));
  }

  /** Deletes all but the control document. */
  async clear(): Promise<void> {
    await this.#store.delete((await this.#store.ids()).filter((id) => id !== CONTROL.id));
  }
}

/** Small values of one kind, an item each. They have no fence, so a late write may bring back an older value. */
export class Records<Key extends string | number, Value> {
  readonly #store: StateStore;
  readonly #prefix: string;
  readonly #schema: z.ZodMiniType<Value>;

  constructor(store: StateStore, prefix: string, schema: z.ZodMiniType<Value>) {
    this.#store = store;
    this.#prefix = prefix;
    this.#schema = schema;
  }

  /** It leaves out those that do not exist. */
  async read(keys: readonly Key[]): Promise<Map<Key, Value>> {
    const items = await this.#store.getItems(keys.map((key) => this.#id(key)));
    return new Map(
      keys.flatMap((key) => {
        const bytes = items.get(this.#id(key));
        return bytes ? [[key, decode(this.#schema, zstdDecompressSync(bytes).toString())]] : [];
      }),
    );
  }

  write(values: Iterable<[Key, Value]>): Promise<void> {
    return this.#store.putItems(
      new Map([...values].map(([key, value]) => [this.#id(key), zstdCompressSync(encode(this.#schema, value))])),
    );
  }

  delete(keys: Key[]): Promise<void> {
    return this.#store.delete(keys.map((key) => this.#id(key)));
  }

  #id(key: Key): string {
    return `${this.#prefix}#${key}`;
  }
}
