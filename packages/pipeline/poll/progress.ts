import type { PollerParts } from "../../core/stored/documents.ts";
import type { PollerCheckpoint } from "../../core/stream/checkpoints.ts";
import type { Cut } from "../../postgres/replication/segment-builder.ts";
import type { Changes } from "../../stores/contents.ts";
import type { Lease } from "../../stores/lease.ts";

export type PollerLease = Lease<PollerParts>;

/** The one owner of the poller's checkpoint during a pass. */
export class PollerProgress {
  readonly lease: PollerLease;
  #checkpoint: Readonly<PollerCheckpoint>;

  constructor(lease: PollerLease, checkpoint: PollerCheckpoint) {
    this.lease = lease;
    this.#checkpoint = checkpoint;
  }

  get checkpoint(): Readonly<PollerCheckpoint> {
    return this.#checkpoint;
  }

  /** Changes fields that can wait for the next save. */
  note(fields: Partial<PollerCheckpoint>): void {
    this.#checkpoint = { ...this.#checkpoint, ...fields };
  }

  /** Notes that all up to the end of a cut is on the queue. A replay may show transactions that are older than the last. */
  reach({ to, timeMs, lastCommit }: Cut): void {
    const isNewer = lastCommit && lastCommit.at >= (this.#checkpoint.lastCommit?.at ?? "");
    this.note({ position: to, timeMs, ...(isNewer && { lastCommit }) });
  }

  save(fields: Partial<PollerCheckpoint>, catalog?: Changes<PollerParts>): Promise<void> {
    this.note(fields);
    return this.lease.save(this.#checkpoint, catalog);
  }
}
