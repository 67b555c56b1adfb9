import { Readable } from "node:stream";
import { promisify } from "node:util";
import { constants, crc32, createZstdCompress, zstdDecompress } from "node:zlib";
import * as z from "zod/mini";
import { free } from "../common/bytes.ts";
import { hasCode, WalhouseError } from "../common/errors.ts";
import { numbers, parseStored, strings } from "../common/stored.ts";
import { justAfter, ORIGIN, type Position, storedPosition } from "../engine/stream/position.ts";
import { type ColumnMapping, recordsOf, type Segment, sizeOf } from "../engine/stream/segment.ts";
import type { BlobStore } from "./stores.ts";

/** The stored names differ from the code's: a mapping is a "shape", and its uncertain columns are "unproven". */
const storedMapping = z.object({
  cells: z.array(
    z.object({
      attnum: z.number(),
      typeOid: z.number(),
      identity: z.boolean(),
      likely: z.optional(z.number()),
      hashedWith: z.optional(z.string()),
    }),
  ),
  unproven: numbers,
  labels: z.optional(z.record(z.string(), strings)),
});

/** The segment without its records, which follow section by section. */
export const storedHeader = z.object({
  from: storedPosition,
  to: storedPosition,
  revision: storedPosition,
  timeMs: z.number(),
  sections: z.array(
    z.object({ oid: z.number(), epoch: z.number(), shapes: z.array(storedMapping), byteLength: z.number() }),
  ),
});

type StoredMapping = z.output<typeof storedMapping>;

const toStored = ({ cells, uncertain, labels }: ColumnMapping): StoredMapping => ({
  cells,
  unproven: uncertain,
  labels,
});
const fromStored = ({ cells, unproven, labels }: StoredMapping): ColumnMapping => ({
  cells,
  uncertain: unproven,
  labels,
});

/**
 *     crc32 of the rest u32 | format u8 | header length u32 | body length u32 | zstd(JSON header, records)
 *
 * Format 2 is the same, but has no records of the kind `COMMIT_TIME`, and format 1 none of the kind `TRANSACTION` either.
 */
const SEGMENT_FORMAT = 3;
const PREFIX_BYTES = 13;
const FAST = { params: { [constants.ZSTD_c_compressionLevel]: 1 }, chunkSize: 1 << 20 };

export async function encodeSegment(segment: Segment): Promise<Buffer> {
  const sections = segment.sections.map(({ oid, epoch, mappings, records }) => ({
    oid,
    epoch,
    shapes: mappings.map(toStored),
    byteLength: sizeOf(records),
  }));
  const header = Buffer.from(JSON.stringify({ ...segment, sections } satisfies z.output<typeof storedHeader>));
  const body = [header, ...recordsOf(segment)];
  const compressed: Buffer[] = await Readable.from(body).pipe(createZstdCompress(FAST)).toArray();
  const bytes = Buffer.concat([Buffer.alloc(PREFIX_BYTES), ...compressed]);
  free(compressed);
  bytes[4] = SEGMENT_FORMAT;
  bytes.writeUInt32LE(header.length, 5);
  bytes.writeUInt32LE(sizeOf(body), 9);
  bytes.writeUInt32LE(crc32(bytes.subarray(4)), 0);
  return bytes;
}

export async function decodeSegment(bytes: Buffer): Promise<Segment> {
  if (bytes.length < PREFIX_BYTES || bytes.readUInt32LE(0) !== crc32(bytes.subarray(4)))
    throw new WalhouseError("SEGMENT_DAMAGED", "A segment fails its checksum");
  if (!bytes[4] || bytes[4] > SEGMENT_FORMAT)
    throw new WalhouseError("FORMAT_UNKNOWN", `A segment has format ${bytes[4]}`);
  // One output chunk that fits the whole body spares a second copy of it.
  const chunkSize = bytes.readUInt32LE(9) + constants.Z_MIN_CHUNK;
  const body = await promisify(zstdDecompress)(bytes.subarray(PREFIX_BYTES), { chunkSize });
  let offset = bytes.readUInt32LE(5);
  const header = parseStored(storedHeader, body.toString("utf8", 0, offset));
  const sections = header.sections.map(({ oid, epoch, shapes, byteLength }) => {
    offset += byteLength;
    return { oid, epoch, mappings: shapes.map(fromStored), records: [body.subarray(offset - byteLength, offset)] };
  });
  return { ...header, sections };
}

/** SQS bills each 64 KB, both ways. Past this size the bucket is cheaper. */
const INLINE_BYTES = 192 * 1024;
const MESSAGE_FORMAT = 1;
const FOLDER = "segments/";

const versioned = z.looseObject({ format: z.number() });
const envelope = z.union([
  z.object({ data: z.string() }),
  z.object({ to: z.string(), key: z.string().check(z.regex(/^segments\/[\w-]{1,99}$/)) }),
]);

/** The message body for a segment: the segment itself, or where it is in the blob store. */
export async function packSegment(segment: Segment, blobs: BlobStore): Promise<string> {
  const bytes = await encodeSegment(segment);
  if (bytes.length <= INLINE_BYTES) return JSON.stringify({ format: MESSAGE_FORMAT, data: bytes.toString("base64") });
  return JSON.stringify({ format: MESSAGE_FORMAT, to: segment.to, key: await blobs.put(FOLDER + segment.to, bytes) });
}

function readEnvelope(body: string): z.output<typeof envelope> {
  try {
    const message = versioned.parse(JSON.parse(body));
    if (message.format <= MESSAGE_FORMAT) return envelope.parse(message);
  } catch {
    throw new WalhouseError("SEGMENT_DAMAGED", "A message on the queue is not a segment");
  }
  throw new WalhouseError("FORMAT_UNKNOWN", "A message on the queue has a newer format");
}

/** A segment in the blob store that ends at or before `applied` is a repeat, and is not fetched. */
export async function unpackSegment(body: string, blobs: BlobStore, applied = ORIGIN): Promise<Segment | undefined> {
  const message = readEnvelope(body);
  if ("to" in message && message.to <= applied) return undefined;
  if ("data" in message) return decodeSegment(Buffer.from(message.data, "base64"));
  const bytes = await blobs.get(message.key);
  if (!bytes) throw new WalhouseError("SEGMENT_DAMAGED", `The bucket no longer has ${message.key}`);
  return decodeSegment(bytes);
}

export const discardSegments = (blobs: BlobStore, applied: Position): Promise<void> =>
  blobs.discard(FOLDER, FOLDER + justAfter(applied));

const PARKED = "parked/";

/** Deletes at once what a store may keep for days. `parkedFrom` has the tables whose changes still wait, by OID. */
export async function deleteApplied(
  blobs: BlobStore,
  applied: Position,
  parkedFrom: ReadonlyMap<number, Position>,
): Promise<void> {
  const queued = (await blobs.list(FOLDER, FOLDER)).filter((key) => key < FOLDER + justAfter(applied));
  const parked = (await blobs.list(PARKED, PARKED)).filter((key) => {
    const [, oid, end = ""] = key.split("/");
    return end < justAfter(parkedFrom.get(Number(oid)) ?? applied);
  });
  await blobs.delete([...queued, ...parked]);
}

/** One table's changes that were set aside, as segments in the blob store. Their keys sort by where they end. */
export class ParkedSegments {
  readonly #blobs: BlobStore;
  readonly #folder: string;

  constructor(blobs: BlobStore, oid: number) {
    this.#blobs = blobs;
    this.#folder = `${PARKED}${oid}/`;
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
