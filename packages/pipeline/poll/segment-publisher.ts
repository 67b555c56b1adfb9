import type { Position } from "../../core/stream/position.ts";
import { freeSegment } from "../../core/stream/segment.ts";
import type { Cut } from "../../postgres/replication/segment-builder.ts";
import { packSegment } from "../../stores/segment-queue.ts";
import type { Runtime } from "../runtime.ts";
import type { PollerProgress } from "./progress.ts";

/**
 * Puts cuts on the queue, in order, while the next ones are read and compressed. The saved position moves only once
 * the queue has a segment.
 */
export class SegmentPublisher {
  readonly #runtime: Runtime;
  readonly #progress: PollerProgress;
  /** The end of the last cut that was handed in, which may not be sent yet. */
  #end: Position;
  #sending: Promise<void> = Promise.resolve();

  constructor(runtime: Runtime, progress: PollerProgress) {
    this.#runtime = runtime;
    this.#progress = progress;
    this.#end = progress.checkpoint.sent;
  }

  /** Resolves when the cut before this one is queued, which bounds how many are in memory. */
  publish(cut: Cut): Promise<void> {
    const { to, timeMs, changes, sections } = cut;
    const { stores, settings } = this.#runtime;
    const progress = this.#progress;
    const previous = this.#sending;
    const packing = packSegment(
      { from: this.#end, to, revision: progress.checkpoint.revision, timeMs, sections },
      stores.blobs,
    );
    this.#end = to;
    this.#sending = Promise.all([packing, previous]).then(async ([body]) => {
      freeSegment({ sections });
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
    await this.#runtime.invoker.start("batch-sync", {});
  }
}
