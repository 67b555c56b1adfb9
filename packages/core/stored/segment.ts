import { Readable } from "node:stream";
import { promisify } from "node:util";
import { constants, crc32, createZstdCompress, zstdDecompress } from "node:zlib";
import * as z from "zod/mini";
import { WalhouseError } from "../errors.ts";
import { free } from "../stream/bytes.ts";
import { recordsOf, type Segment, sizeOf } from "../stream/segment.ts";
import type { Shape } from "../stream/shape.ts";
import { decode, numbers, position, strings } from "./schema.ts";

const storedShape = z.object({
  cells: z.array(z.object({ attnum: z.number(), typeOid: z.number(), identity: z.boolean() })),
  unproven: numbers,
  labels: z.optional(z.record(z.string(), strings)),
});

/** The segment without its records, which follow section by section. */
const storedHeader = z.object({
  from: position,
  to: position,
  revision: position,
  timeMs: z.number(),
  sections: z.array(
    z.object({ oid: z.number(), epoch: z.number(), shapes: z.array(storedShape), byteLength: z.number() }),
  ),
});

type StoredShape = z.output<typeof storedShape>;

const toStored = ({ cells, uncertain, labels }: Shape): StoredShape => ({ cells, unproven: uncertain, labels });
const fromStored = ({ cells, unproven, labels }: StoredShape): Shape => ({ cells, uncertain: unproven, labels });

/**
 *     crc32 of the rest u32 | format u8 | header length u32 | body length u32 | zstd(JSON header, records)
 *
 * Format 1 is the same, but has no records of the kind `TRANSACTION`.
 */
const FORMAT = 2;
const PREFIX_BYTES = 13;
const FAST = { params: { [constants.ZSTD_c_compressionLevel]: 1 }, chunkSize: 1 << 20 };

export async function encodeSegment(segment: Segment): Promise<Buffer> {
  const sections = segment.sections.map(({ oid, epoch, shapes, records }) => ({
    oid,
    epoch,
    shapes: shapes.map(toStored),
    byteLength: sizeOf(records),
  }));
  const header = Buffer.from(JSON.stringify({ ...segment, sections } satisfies z.output<typeof storedHeader>));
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
  if (bytes[4] !== FORMAT && bytes[4] !== 1)
    throw new WalhouseError("FORMAT_UNKNOWN", `A segment has format ${bytes[4]}`);
  // One output chunk that fits the whole body spares a second copy of it.
  const chunkSize = bytes.readUInt32LE(9) + constants.Z_MIN_CHUNK;
  const body = await promisify(zstdDecompress)(bytes.subarray(PREFIX_BYTES), { chunkSize });
  let offset = bytes.readUInt32LE(5);
  const header = decode(storedHeader, body.toString("utf8", 0, offset));
  const sections = header.sections.map(({ oid, epoch, shapes, byteLength }) => {
    offset += byteLength;
    return { oid, epoch, shapes: shapes.map(fromStored), records: [body.subarray(offset - byteLength, offset)] };
  });
  return { ...header, sections };
}
