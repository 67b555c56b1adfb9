import { isWord, MINUS, readHexPair, startsWith } from "./ascii.ts";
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
