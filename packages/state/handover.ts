import { freeSegment, type Segment, segmentBytes } from "../engine/stream/segment.ts";

/** A segment that is not asked for soon is another process's to apply, or waits for a pause to end. */
const KEEP_MS = 10_000;

/**
 * Where the poller and batch-sync share a process, this spares batch-sync fetching and decompressing a segment. It can
 * be asked for only with the message that the queue gives, so nothing is applied before it is durable.
 */
export class Handover {
  readonly #kept = new Map<string, { segment: Segment; expiry: NodeJS.Timeout }>();
  #roomBytes: number;

  constructor(mostBytes: number) {
    this.#roomBytes = mostBytes;
  }

  /** The segment is the handover's from here on. If there is no room, the older ones stay, as they are needed first. */
  offer(message: string, segment: Segment): void {
    const bytes = segmentBytes(segment);
    if (bytes >= this.#roomBytes || this.#kept.has(message)) return freeSegment(segment);
    this.#roomBytes -= bytes;
    this.#kept.set(message, { segment, expiry: setTimeout(() => this.take(message), KEEP_MS).unref() });
  }

  take(message: string): Segment | undefined {
    const kept = this.#kept.get(message);
    if (!kept) return undefined;
    clearTimeout(kept.expiry);
    this.#kept.delete(message);
    this.#roomBytes += segmentBytes(kept.segment);
    return kept.segment;
  }
}
