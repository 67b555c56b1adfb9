// Codecs for the values that need no arithmetic: text, booleans, UUIDs, bytea, and hstore, which becomes JSON.
import { closingQuote, isWord, MINUS, QUOTE, readHexPair, SPACE, startsWith } from "./ascii.ts";
import { type Codec, EXACT, REJECTED } from "./codec.ts";

export const textCodec: Codec = {
  zeroBytes: 1,
  encode(bytes, start, end, out) {
    out.string(bytes, start, end);
    return EXACT;
  },
};

export const boolCodec: Codec = {
  zeroBytes: 1,
  encode(bytes, start, end, out) {
    const value = isWord(bytes, start, end, "t");
    if (!value && !isWord(bytes, start, end, "f")) return REJECTED;
    out.byte(value ? 1 : 0);
    return EXACT;
  },
};

/** Where in the text each stored byte is: ClickHouse keeps a UUID as two little-endian halves. */
const UUID_PAIRS = Uint8Array.of(16, 14, 11, 9, 6, 4, 2, 0, 34, 32, 30, 28, 26, 24, 21, 19);

export const uuidCodec: Codec = {
  zeroBytes: 16,
  encode(bytes, start, end, out) {
    if (end - start !== 36) return REJECTED;
    for (let dash = 8; dash <= 23; dash += 5) if (bytes[start + dash] !== MINUS) return REJECTED;
    const at = out.reserve(16);
    const target = out.bytes;
    for (let i = 0; i < 16; i++) {
      const byte = readHexPair(bytes, start + UUID_PAIRS[i]!);
      if (byte < 0) return REJECTED;
      target[at + i] = byte;
    }
    out.at = at + 16;
    return EXACT;
  },
};

export const byteaCodec: Codec = {
  zeroBytes: 1,
  encode(bytes, start, end, out) {
    if (!startsWith(bytes, start, end, "\\x") || (end - start) % 2 !== 0) return REJECTED;
    const length = (end - start - 2) / 2;
    const before = out.reserve(5 + length);
    out.varint(length, length);
    const { bytes: target, at } = out;
    for (let i = 0; i < length; i++) {
      const byte = readHexPair(bytes, start + 2 + 2 * i);
      if (byte < 0) {
        out.at = before;
        return REJECTED;
      }
      target[at + i] = byte;
    }
    out.at = at + length;
    return EXACT;
  },
};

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
