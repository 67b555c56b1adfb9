import { lastError } from "../core/stored/checkpoints.ts";
import {
  BATCH_SYNC,
  CONTROL,
  COPY,
  type ControlParts,
  type CopyParts,
  POLLER,
  type PollerParts,
  type SyncParts,
} from "../core/stored/documents.ts";
import { copyProgress, lastWrite } from "../core/stored/replica.ts";
import type { LastError } from "../core/stream/checkpoints.ts";
import type { CopyProgress } from "../core/table/copy-progress.ts";
import { type Replica, runningCopiesOf } from "../core/table/replica.ts";
import type { LastWrite } from "../core/table/target-table.ts";
import { Document } from "./document.ts";
import { Records } from "./records.ts";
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
  progressOf(replicas: Replica[]): Promise<Map<string, CopyProgress>> {
    return this.readProgress(replicas.flatMap(runningCopiesOf).map(({ id }) => id));
  }

  /** Deletes all but the control document. */
  async clear(): Promise<void> {
    await this.#store.delete((await this.#store.ids()).filter((id) => id !== CONTROL.id));
  }
}
