import { hasCode } from "../core/errors.ts";
import { decodeSegment, encodeSegment } from "../core/stored/segment.ts";
import { justAfter, type Position } from "../core/stream/position.ts";
import type { Segment } from "../core/stream/segment.ts";
import type { BlobStore } from "./stores.ts";

/** One table's changes that were set aside, as segments in the blob store. Their keys sort by where they end. */
export class ParkedSegments {
  readonly #blobs: BlobStore;
  readonly #folder: string;

  constructor(blobs: BlobStore, oid: number) {
    this.#blobs = blobs;
    this.#folder = `parked/${oid}/`;
  }

  async add(segment: Segment): Promise<void> {
    await this.#blobs.put(this.#folder + segment.to, await encodeSegment(segment));
  }

  /** In order, those that end at `position` or later. It passes over any that is damaged. */
  async *from(position: Position): AsyncGenerator<Segment> {
    for (const key of await this.#blobs.list(this.#folder, this.#folder + position)) {
      const bytes = await this.#blobs.get(key);
      try {
        if (bytes) yield await decodeSegment(bytes);
      } catch (error) {
        if (!hasCode(error, "SEGMENT_DAMAGED")) throw error;
      }
    }
  }

  discardUpTo(position: Position): Promise<void> {
    return this.#blobs.discard(this.#folder, this.#folder + justAfter(position));
  }
}
