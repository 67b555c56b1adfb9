import { Readable } from "node:stream";
import { promisify } from "node:util";
import { constants, crc32, createZstdCompress, zstdDecompress } from "node:zlib";
import { WalhouseError } from "../errors.ts";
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

type Header = Omit<Segment, "sections"> & { sections: (Omit<Section, "records"> & { byteLength: number })[] };

/** crc32 of the rest u32 | format u8 | header length u32 | body length u32 | zstd(JSON header, records) */
const FORMAT = 1;
const PREFIX_BYTES = 13;
const FAST = { params: { [constants.ZSTD_c_compressionLevel]: 1 }, chunkSize: 1 << 20 };

const sizeOf = (buffers: Buffer[]): number => buffers.reduce((sum, buffer) => sum + buffer.length, 0);

const recordsOf = ({ sections }: Pick<Segment, "sections">): Buffer[] => sections.flatMap((section) => section.records);

export const segmentBytes = (segment: Segment): number => sizeOf(recordsOf(segment));

/** For a segment that nobody will read again. */
export const freeSegment = (segment: Pick<Segment, "sections">): void => free(recordsOf(segment));

export async function encodeSegment(segment: Segment): Promise<Buffer> {
  const sections = segment.sections.map(({ records, ...rest }) => ({ ...rest, byteLength: sizeOf(records) }));
  const header = Buffer.from(JSON.stringify({ ...segment, sections } satisfies Header));
  const body = [header, ...recordsOf(segment)];
  const compressed: Buffer[] = await Readable.from(body).pipe(createZstdCompress(FAST)).toArray();
  const bytes = Buffer.concat([Buffer.alloc(PREFIX_BYTES), ...compressed]);
  free(compressed);
  bytes[4] = FORMAT;
  bytes.writeUInt32LE(header.length, 5);
  bytes.writeUInt32LE(sizeOf(body), 9);
  bytes.writeUInt32LE(crc32(bytes.subarray(4)), 0);
  return bytes;
}

export async function decodeSegment(bytes: Buffer): Promise<Segment> {
  if (bytes.length < PREFIX_BYTES || bytes.readUInt32LE(0) !== crc32(bytes.subarray(4)))
    throw new WalhouseError("SEGMENT_DAMAGED", "A segment fails its checksum");
  if (bytes[4] !== FORMAT) throw new WalhouseError("FORMAT_UNKNOWN", `A segment has format ${bytes[4]}`);
  // One output chunk that fits the whole body spares a second copy of it.
  const chunkSize = bytes.readUInt32LE(9) + constants.Z_MIN_CHUNK;
  const body = await promisify(zstdDecompress)(bytes.subarray(PREFIX_BYTES), { chunkSize });
  let offset = bytes.readUInt32LE(5);
  const header = JSON.parse(body.toString("utf8", 0, offset)) as Header;
  const sections = header.sections.map(({ byteLength, ...rest }) => {
    offset += byteLength;
    return { ...rest, records: [body.subarray(offset - byteLength, offset)] };
  });
  return { ...header, sections };
}
