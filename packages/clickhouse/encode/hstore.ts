import { closingQuote, QUOTE, SPACE, startsWith } from "./ascii.ts";
import { type Codec, EXACT, REJECTED } from "./codec.ts";

const CONTROL_ESCAPES = Array.from({ length: SPACE }, (_, byte) =>
  JSON.stringify(String.fromCharCode(byte)).slice(1, -1),
);

/** Without a target these only count, so one routine both measures and writes. They return the next offset. */
function putWord(word: string, target: Buffer | undefined, to: number): number {
  if (target) for (let i = 0; i < word.length; i++) target[to + i] = word.charCodeAt(i);
  return to + word.length;
}

/** hstore escapes quotes and backslashes as JSON does, which leaves the control characters. */
function putQuoted(bytes: Buffer, start: number, end: number, target: Buffer | undefined, offset: number): number {
  let to = offset;
  for (let at = start; at < end; at++) {
    const byte = bytes[at]!;
    if (byte < SPACE) to = putWord(CONTROL_ESCAPES[byte]!, target, to);
    else if (target) target[to++] = byte;
    else to++;
  }
  return to;
}

/** The offset after the quoted string at `start`, or 0 if there is none. */
const quotedEnd = (bytes: Buffer, start: number, end: number): number =>
  start < end && bytes[start] === QUOTE ? closingQuote(bytes, start, end) + 1 : 0;

/** Rewrites `"a"=>"b", "c"=>NULL` as `{"a": "b", "c": null}`. Returns the next offset, or -1 for other text. */
function putObject(bytes: Buffer, start: number, end: number, target: Buffer | undefined, offset: number): number {
  let to = putWord("{", target, offset);
  for (let at = start; at < end; ) {
    if (at > start) {
      if (!startsWith(bytes, at, end, ", ")) return -1;
      to = putWord(", ", target, to);
      at += 2;
    }
    const keyEnd = quotedEnd(bytes, at, end);
    if (keyEnd === 0 || !startsWith(bytes, keyEnd, end, "=>")) return -1;
    to = putWord(": ", target, putQuoted(bytes, at, keyEnd, target, to));

    const value = keyEnd + 2;
    const isNull = startsWith(bytes, value, end, "NULL");
    at = isNull ? value + 4 : quotedEnd(bytes, value, end);
    if (at === 0) return -1;
    to = isNull ? putWord("null", target, to) : putQuoted(bytes, value, at, target, to);
  }
  return putWord("}", target, to);
}

/** Gives the same JSON as Postgres's own cast from hstore. */
export const hstoreCodec: Codec = {
  zeroBytes: 1,
  encode(bytes, start, end, out) {
    const length = putObject(bytes, start, end, undefined, 0);
    if (length < 0) return REJECTED;
    out.varint(length, length);
    out.at = putObject(bytes, start, end, out.bytes, out.at);
    return EXACT;
  },
};
