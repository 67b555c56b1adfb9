import { zstdCompressSync, zstdDecompressSync } from "node:zlib";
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
import { copyProgress } from "../core/stored/replica.ts";
import { decode, encode } from "../core/stored/schema.ts";
import type { CopyProgress } from "../core/table/copy-progress.ts";
import { Document } from "./document.ts";
import type { StateStore } from "./stores.ts";

const progressId = (jobId: string): string => `copy#${jobId}`;

/** A pipe's state: a document for the operator and one for each function, and an item for each copy. */
export class PipeState {
  readonly control: Document<ControlParts>;
  readonly poller: Document<PollerParts>;
  readonly sync: Document<SyncParts>;
  readonly copy: Document<CopyParts>;
  readonly #store: StateStore;

  constructor(store: StateStore, leaseMs: number) {
    this.control = new Document(store, CONTROL, leaseMs);
    this.poller = new Document(store, POLLER, leaseMs);
    this.sync = new Document(store, BATCH_SYNC, leaseMs);
    this.copy = new Document(store, COPY, leaseMs);
    this.#store = store;
  }

  /** By job id. It leaves out the jobs that have reported nothing. */
  async readProgress(jobIds: string[]): Promise<Map<string, CopyProgress>> {
    const items = await this.#store.getItems(jobIds.map(progressId));
    const fromFormat1 = items.size < jobIds.length ? (await this.copy.read()).overview : undefined;
    return new Map(
      jobIds.flatMap((jobId) => {
        const bytes = items.get(progressId(jobId));
        const progress = bytes ? decode(copyProgress, zstdDecompressSync(bytes).toString()) : fromFormat1?.[jobId];
        return progress ? [[jobId, progress]] : [];
      }),
    );
  }

  /** It needs no fence. All that a late write says was done has been done, so at worst some chunks are copied twice. */
  saveProgress(jobId: string, progress: CopyProgress): Promise<void> {
    return this.#store.putItems(new Map([[progressId(jobId), zstdCompressSync(encode(copyProgress, progress))]]));
  }

  deleteProgress(jobIds: string[]): Promise<void> {
    return this.#store.delete(jobIds.map(progressId));
  }

  /** Deletes all but the control document. */
  async clear(): Promise<void> {
    await this.#store.delete((await this.#store.ids()).filter((id) => id !== CONTROL.id));
  }
}
