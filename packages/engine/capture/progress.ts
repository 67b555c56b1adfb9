import type { Cut } from "../../postgres/replication/segment-builder.ts";
import type { DocumentChanges } from "../../state/contents.ts";
import type { Lease } from "../../state/document.ts";
import type { PollerParts } from "../../state/pipe-state.ts";
import { packSegment } from "../../state/segments.ts";
import type { Resources } from "../resources.ts";
import type { PollerCheckpoint } from "../stream/checkpoints.ts";
import type { Position } from "../stream/position.ts";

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
  reach({ to, timeMs, committedAtUs, lastCommit }: Cut): void {
    const isNewer = lastCommit && lastCommit.at >= (this.#checkpoint.lastCommit?.at ?? "");
    this.note({ position: to, timeMs, ...(committedAtUs && { committedAtUs }), ...(isNewer && { lastCommit }) });
  }

  save(fields: Partial<PollerCheckpoint>, catalog?: DocumentChanges<PollerParts>): Promise<void> {
    this.note(fields);
    return this.lease.save(this.#checkpoint, catalog);
  }
}

type Publishing = Pick<Resources, "settings" | "stores" | "driver" | "handover">;

/**
 * Puts cuts on the queue, in order, while the next ones are read and compressed. The saved position moves only once
 * the queue has a segment.
 */
export class SegmentPublisher {
  readonly #services: Publishing;
  readonly #progress: PollerProgress;
  /** The end of the last cut that was handed in, which may not be sent yet. */
  #end: Position;
  #sending: Promise<void> = Promise.resolve();

  constructor(services: Publishing, progress: PollerProgress) {
    this.#services = services;
    this.#progress = progress;
    this.#end = progress.checkpoint.sent;
  }

  /** Resolves when the cut before this one is queued, which bounds how many are in memory. */
  publish(cut: Cut): Promise<void> {
    const { to, timeMs, changes, sections } = cut;
    const { stores, settings, handover } = this.#services;
    const progress = this.#progress;
    const previous = this.#sending;
    const segment = { from: this.#end, to, revision: progress.checkpoint.revision, timeMs, sections };
    const packing = packSegment(segment, stores.blobs);
    this.#end = to;
    this.#sending = Promise.all([packing, previous]).then(async ([body]) => {
      handover.offer(body, segment);
      await stores.queue.send(body);
      const waiting = progress.checkpoint.waiting + changes;
      progress.reach(cut);
      progress.note({ sent: to, waiting });
      await (waiting >= settings.batchSize ? this.#release() : progress.save({}));
    });
    // A failure is met by whoever waits next.
    this.#sending.catch(() => {});
    return previous;
  }

  idle(): Promise<void> {
    return this.#sending;
  }

  /** Ends the batch. With no changes it sends an empty segment, which tells how far the stream is and shows any gap. */
  async endBatch(): Promise<void> {
    const { position, sent, timeMs } = this.#progress.checkpoint;
    if (sent < position) void this.publish({ to: position, timeMs, changes: 0, sections: [] });
    await this.#sending;
    await this.#release();
  }

  async #release(): Promise<void> {
    await this.#progress.save({ released: this.#progress.checkpoint.sent, releasedAtMs: Date.now(), waiting: 0 });
    await this.#services.driver.start("batch-sync", {});
  }
}
