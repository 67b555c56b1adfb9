import * as z from "zod/mini";
import { WalhouseError } from "../core/errors.ts";
import { decodeSegment, encodeSegment, type Segment } from "../core/segment.ts";
import type { Bucket } from "./bucket.ts";

/** SQS bills each 64 KB, both ways. Past this size the bucket is cheaper. */
const INLINE_BYTES = 192 * 1024;
const FORMAT = 1;

const versioned = z.looseObject({ format: z.number() });
const envelope = z.union([
  z.object({ data: z.string() }),
  z.object({ key: z.string().check(z.regex(/^segments\/[\w-]{1,99}$/)) }),
]);

/** The message body for a segment: the segment itself, or where it is in the bucket. */
export async function packSegment(segment: Segment, bucket: Bucket): Promise<string> {
  const bytes = await encodeSegment(segment);
  if (bytes.length <= INLINE_BYTES) return JSON.stringify({ format: FORMAT, data: bytes.toString("base64") });
  return JSON.stringify({ format: FORMAT, key: await bucket.put(`segments/${segment.to}`, bytes) });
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

export async function unpackSegment(body: string, bucket: Bucket): Promise<Segment> {
  const message = readEnvelope(body);
  return decodeSegment("data" in message ? Buffer.from(message.data, "base64") : await bucket.get(message.key));
}
