// The keyed hash of the `hash` setting: HMAC-SHA256, in hex.
//
// A call into node:crypto costs about 2 µs however short the value, which is most of what a whole row costs to copy.
// So short values are hashed here, from the two states that the key alone decides (RFC 2104, section 4).

import { createHash, createHmac } from "node:crypto";
import { int32At, viewOf } from "./bytes.ts";
import { WalhouseError } from "./errors.ts";
import { sha256 } from "./sha256-block.ts";

export const SHORTEST_KEY = 32;
export const HASH_BYTES = 64;

const BLOCK_BYTES = 64;
/** From about here on, node:crypto is the faster. */
const LONG_BYTES = 256;

function stateAfterKey(key: Buffer, pad: number): Int32Array {
  const { firstState, state, block, compress } = sha256();
  const padded = Buffer.alloc(BLOCK_BYTES);
  padded.set(key.length > BLOCK_BYTES ? createHash("sha256").update(key).digest() : key);
  for (let word = 0; word < 16; word++) block[word] = int32At(padded, 4 * word) ^ pad;
  state.set(firstState);
  compress();
  return state.slice();
}

/** By byte, its two hex digits. */
const HEX_PAIRS = Uint16Array.from({ length: 256 }, (_, byte) =>
  Buffer.from(byte.toString(16).padStart(2, "0")).readUInt16BE(),
);

const result = Buffer.alloc(HASH_BYTES);
const resultView = viewOf(result);

/** Its fields are private, so that no log line or stored value can come to hold the key. */
export class HashKey {
  /** Tells one key from another. No text in Postgres has this hash, since none holds a NUL. */
  readonly fingerprint: string;
  readonly #sha256 = sha256();
  readonly #key: Buffer;
  readonly #inner: Int32Array;
  readonly #outer: Int32Array;

  constructor(key: string) {
    if (key.length < SHORTEST_KEY)
      throw new WalhouseError(
        "HASH_KEY_UNFIT",
        `WALHOUSE_HASH_KEY is too short: it must have at least ${SHORTEST_KEY} characters`,
      );
    this.#key = Buffer.from(key);
    this.#inner = stateAfterKey(this.#key, 0x36363636);
    this.#outer = stateAfterKey(this.#key, 0x5c5c5c5c);
    this.fingerprint = this.hashText("\0fingerprint").slice(0, 16);
  }

  hashText(text: string): string {
    const bytes = Buffer.from(text);
    return this.hash(bytes, 0, bytes.length).toString("latin1");
  }

  /** The result is valid until the next call. */
  hash(bytes: Buffer, start: number, end: number): Buffer {
    if (end - start > LONG_BYTES) {
      result.write(createHmac("sha256", this.#key).update(bytes.subarray(start, end)).digest("hex"), "latin1");
      return result;
    }
    const { state, block, compress } = this.#sha256;
    for (let word = 0; word < 8; word++) state[word] = this.#inner[word] as number;
    // The value is followed by a one bit, by zeros, and by its length in bits at the end of a block.
    for (let at = start, isLast = false; !isLast; ) {
      isLast = end - at < BLOCK_BYTES - 8;
      for (let word = 0; word < 16; word++, at += 4)
        block[word] = at + 4 <= end ? int32At(bytes, at) : at > end ? 0 : lastWord(bytes, at, end);
      if (isLast) block[15] = 8 * (BLOCK_BYTES + end - start);
      compress();
    }
    for (let word = 0; word < 8; word++) {
      block[word] = state[word] as number;
      block[word + 8] = 0;
      state[word] = this.#outer[word] as number;
    }
    block[8] = 1 << 31;
    block[15] = 8 * (BLOCK_BYTES + 32);
    compress();
    for (let word = 0; word < 8; word++) {
      const value = state[word] as number;
      resultView.setInt32(8 * word, hexOf(value >>> 16));
      resultView.setInt32(8 * word + 4, hexOf(value & 0xffff));
    }
    return result;
  }
}

const hexOf = (half: number): number => ((HEX_PAIRS[half >>> 8] as number) << 16) | (HEX_PAIRS[half & 0xff] as number);

/** Up to three bytes, and the one bit after them. */
function lastWord(bytes: Buffer, start: number, end: number): number {
  let word = 0x80 << (24 - 8 * (end - start));
  for (let at = start; at < end; at++) word |= (bytes[at] as number) << (24 - 8 * (at - start));
  return word;
}

export const missingKey = (): WalhouseError =>
  new WalhouseError("HASH_KEY_UNFIT", "The settings hash columns, and WALHOUSE_HASH_KEY is not set");

export const changedKey = (): WalhouseError =>
  new WalhouseError("HASH_KEY_CHANGED", "WALHOUSE_HASH_KEY is not the key that the pipe's columns are hashed with");

/** The key that has this fingerprint. Hashes under any other would match nothing in the column. */
export function requireKey(key: HashKey | undefined, fingerprint: string | undefined): HashKey {
  if (!key) throw missingKey();
  if (fingerprint !== undefined && key.fingerprint !== fingerprint) throw changedKey();
  return key;
}
