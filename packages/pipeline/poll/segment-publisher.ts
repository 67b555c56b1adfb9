import type { Stream } from "../../core/state.ts";
import type { Position } from "../../core/stream/position.ts";
import { freeSegment } from "../../core/stream/segment.ts";
import type { Cut } from "../../postgres/replication/segment-builder.ts";
import { packSegment } from "../../stores/segment-queue.ts";
import type { Runtime } from "../runtime.ts";
import type { PollerLease } from "./open-stream.ts";

/**
 * Puts cuts on the queue, in order, while the next ones are read and compressed. The stream's saved position
 * moves only once SQS has a segment.
 */
export class SegmentPublisher {
  readonly #runtime: Runtime;
  readonly #lease: PollerLease;
  readonly #stream: Stream;
  /** The end of the last cut that was handed in, which may not be sent yet. */
  #end: Position;
  #sending: Promise<void> = Promise.resolve();

  constructor(runtime: Runtime, lease: PollerLease, stream: Stream) {
    this.#runtime = runtime;
    this.#lease = lease;
    this.#stream = stream;
    this.#end = stream.sent;
  }

  /** Resolves when the cut before this one is queued, which bounds how many are in memory. */
  publish({ to, timeMs, changes, sections }: Cut): Promise<void> {
    const { aws, settings } = this.#runtime;
    const stream = this.#stream;
    const earlier = this.#sending;
    const packing = packSegment({ from: this.#end, to, revision: stream.revision, timeMs, sections }, aws.bucket);
    this.#end = to;
    this.#sending = Promise.all([packing, earlier]).then(async ([body]) => {
      freeSegment({ sections });
      await aws.queue.send(body);
      Object.assign(stream, { position: to, sent: to, timeMs, waiting: stream.waiting + changes });
      await (stream.waiting >= settings.batchSize ? this.#release() : this.#lease.save(stream));
    });
    // A failure is met by whoever waits next.
    this.#sending.catch(() => {});
    return earlier;
  }

  idle(): Promise<void> {
    return this.#sending;
  }

  /** Ends the batch. With no changes it sends an empty segment, which tells how far the stream is and shows any gap. */
  async endBatch(): Promise<void> {
    const { position, sent, timeMs } = this.#stream;
    if (sent < position) void this.publish({ to: position, timeMs, changes: 0, sections: [] });
    await this.#sending;
    await this.#release();
  }

  async #release(): Promise<void> {
    await this.#lease.save(
      Object.assign(this.#stream, { released: this.#stream.sent, releasedAtMs: Date.now(), waiting: 0 }),
    );
    await this.#runtime.invoker.start("batch-sync", {});
  }
}
