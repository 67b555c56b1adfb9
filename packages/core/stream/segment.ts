import { free } from "./bytes.ts";
import type { Position } from "./position.ts";
import type { Section } from "./section.ts";

/** Every change after `from`, up to `to`. Segments chain, so a reader can tell a replay from a gap. */
export interface Segment {
  from: Position;
  to: Position;
  /** The catalog that must be applied first, or a newer one. */
  revision: Position;
  /** The source's clock at `to`, in Unix milliseconds. */
  timeMs: number;
  sections: Section[];
}

export const sizeOf = (buffers: Buffer[]): number => buffers.reduce((sum, buffer) => sum + buffer.length, 0);

export const recordsOf = ({ sections }: Pick<Segment, "sections">): Buffer[] =>
  sections.flatMap((section) => section.records);

export const segmentBytes = (segment: Segment): number => sizeOf(recordsOf(segment));

/** For a segment that nobody will read again. */
export const freeSegment = (segment: Pick<Segment, "sections">): void => free(recordsOf(segment));
