// A pipe's state: a document for the operator and one for each function, and small records beside them.

import { zstdCompressSync, zstdDecompressSync } from "node:zlib";
import * as z from "zod/mini";
import { parseJson, validate } from "../common/stored.ts";
import {
  type CatalogOverview,
  catalogOverview,
  type SourceTable,
  type SourceTableSummary,
  sourceTable,
  sourceTableSummary,
  summarizeSourceTable,
} from "../engine/catalog/catalog.ts";
import {
  type Control,
  control,
  type FollowedCatalog,
  followedCatalog,
  type LastError,
  lastError,
  type PollerCheckpoint,
  pollerCheckpoint,
  type SyncCheckpoint,
  syncCheckpoint,
} from "../engine/stream/checkpoints.ts";
import { type BackfillProgress, backfillProgress, type ProgressById } from "../engine/table/backfill.ts";
import {
  backfillsIn,
  summarizeTable,
  type TableState,
  type TableSummary,
  tableState,
  tableSummary,
} from "../engine/table/table-state.ts";
import type { DocumentFormat } from "./contents.ts";
import { Document } from "./document.ts";
import { openRecord, STATE_FORMAT } from "./migrations/migrate.ts";
import type { StateStore } from "./stores.ts";

type WithoutTables<Head> = { head: Head; overview: object; entry: never; summary: never };
const NO_TABLES = {
  overview: z.object({}),
  entry: z.never(),
  summary: z.never(),
  summarize: (entry: never): never => entry,
};

type ControlParts = WithoutTables<Control>;
const CONTROL: DocumentFormat<ControlParts> = { ...NO_TABLES, id: "control", head: control };

export type PollerParts = {
  head: PollerCheckpoint;
  overview: CatalogOverview;
  entry: SourceTable;
  summary: SourceTableSummary;
};
const POLLER: DocumentFormat<PollerParts> = {
  id: "poller",
  head: pollerCheckpoint,
  overview: catalogOverview,
  entry: sourceTable,
  summary: sourceTableSummary,
  summarize: summarizeSourceTable,
};

export type SyncParts = { head: SyncCheckpoint; overview: FollowedCatalog; entry: TableState; summary: TableSummary };
const BATCH_SYNC: DocumentFormat<SyncParts> = {
  id: "batch-sync",
  head: syncCheckpoint,
  overview: followedCatalog,
  entry: tableState,
  summary: tableSummary,
  summarize: summarizeTable,
};

/** It is only a lease. */
export type CopyParts = WithoutTables<object>;
const COPY: DocumentFormat<CopyParts> = { ...NO_TABLES, id: "copy", head: z.object({}) };

export const WORKERS = ["poller", "batch-sync", "copy"] as const;
export type WorkerName = (typeof WORKERS)[number];

/** Small values of one kind, an item each. They have no fence, so a late write may bring back an older value. */
export class Records<Key extends string | number, Value> {
  readonly #store: StateStore;
  readonly #kind: string;
  readonly #schema: z.ZodMiniType<Value>;

  constructor(store: StateStore, kind: string, schema: z.ZodMiniType<Value>) {
    this.#store = store;
    this.#kind = kind;
    this.#schema = schema;
  }

  /** It leaves out those that do not exist. */
  async read(keys: readonly Key[]): Promise<Map<Key, Value>> {
    const items = await this.#store.getItems(keys.map((key) => this.#id(key)));
    return new Map(
      keys.flatMap((key) => {
        const bytes = items.get(this.#id(key));
        return bytes
          ? [[key, validate(this.#schema, openRecord(this.#kind, parseJson(zstdDecompressSync(bytes).toString())))]]
          : [];
      }),
    );
  }

  write(values: Iterable<[Key, Value]>): Promise<void> {
    const pack = (value: Value): Buffer =>
      zstdCompressSync(JSON.stringify({ format: STATE_FORMAT, value: validate(this.#schema, value) }));
    return this.#store.putItems(new Map([...values].map(([key, value]) => [this.#id(key), pack(value)])));
  }

  delete(keys: Key[]): Promise<void> {
    return this.#store.delete(keys.map((key) => this.#id(key)));
  }

  #id(key: Key): string {
    return `${this.#kind}#${key}`;
  }
}

const SPARE = "spare";

/**
 * What the operator wants. All else in the state can be read again from the databases, but nothing would show that a
 * pause or the settings had been lost. So it is stored twice.
 */
class ControlDocument {
  static readonly ids = [CONTROL.id, `${SPARE}#${CONTROL.id}`];
  readonly #document: Document<ControlParts>;
  readonly #spare: Records<string, Control>;

  constructor(store: StateStore, leaseMs: number) {
    this.#document = new Document(store, CONTROL, leaseMs);
    this.#spare = new Records(store, SPARE, control);
  }

  async head(): Promise<Control | undefined> {
    return (await this.#document.head()) ?? this.#readSpare();
  }

  change(change: (wanted: Control) => Control): Promise<undefined | "busy"> {
    return this.#document.hold(async (lease) => {
      const wanted = change(lease.head ?? (await this.#readSpare()) ?? {});
      await lease.save(wanted);
      await this.#spare.write([[CONTROL.id, wanted]]);
      return undefined;
    });
  }

  async #readSpare(): Promise<Control | undefined> {
    return (await this.#spare.read([CONTROL.id])).get(CONTROL.id);
  }
}

export class PipeState {
  readonly control: ControlDocument;
  readonly poller: Document<PollerParts>;
  readonly sync: Document<SyncParts>;
  readonly copy: Document<CopyParts>;
  /** By backfill id. All that a late write says was done has been done, so at worst some rows are copied twice. */
  readonly progress: Records<string, BackfillProgress>;
  readonly lastErrors: Records<WorkerName, LastError>;
  readonly #store: StateStore;

  constructor(store: StateStore, leaseMs: number) {
    this.control = new ControlDocument(store, leaseMs);
    this.poller = new Document(store, POLLER, leaseMs);
    this.sync = new Document(store, BATCH_SYNC, leaseMs);
    this.copy = new Document(store, COPY, leaseMs);
    this.progress = new Records(store, "copy", backfillProgress);
    this.lastErrors = new Records(store, "error", lastError);
    this.#store = store;
  }

  /** Of the backfills that the tables have running. It leaves out those that have reported nothing. */
  async progressOf(tables: TableState[]): Promise<ProgressById> {
    const ids = tables.flatMap((table) => backfillsIn(table, "running").map(({ id }) => id));
    return ids.length > 0 ? this.progress.read(ids) : new Map();
  }

  /** Deletes all but the control document. */
  async clear(): Promise<void> {
    await this.#store.delete((await this.#store.ids()).filter((id) => !ControlDocument.ids.includes(id)));
  }
}
