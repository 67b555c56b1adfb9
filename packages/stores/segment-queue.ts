import * as z from "zod/mini";
import { WalhouseError } from "../core/errors.ts";
import { decodeSegment, encodeSegment } from "../core/stored/segment.ts";
import { justAfter, ORIGIN, type Position } from "../core/stream/position.ts";
import type { Segment } from "../core/stream/segment.ts";
import type { BlobStore } from "./stores.ts";

/** SQS bills each 64 KB, both ways. Past this size the bucket is cheaper. */
const INLINE_BYTES = 192 * 1024;
const FORMAT = 1;
const FOLDER = "segments/";

const versioned = z.looseObject({ format: z.number() });
const envelope = z.union([
  z.object({ data: z.string() }),
  z.object({ to: z.string(), key: z.string().check(z.regex(/^segments\/[\w-]{1,99}$/)) }),
]);

/** The message body for a segment: the segment itself, or where it is in the blob store. */
export async function packSegment(segment: Segment, blobs: BlobStore): Promise<string> {
  const bytes = await encodeSegment(segment);
  if (bytes.length <= INLINE_BYTES) return JSON.stringify({ format: FORMAT, data: bytes.toString("base64") });
  return JSON.stringify({ format: FORMAT, to: segment.to, key: await blobs.put(FOLDER + segment.to, bytes) });
}

function readEnvelope(body: string): z.output<typeof envelope> {
  try {
    const message = versioned.parse(JSON.parse(body));
    if (message.format <= FORMAT) return envelope.parse(message);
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
