// The keyed hash of the `hash` setting: HMAC-SHA256, in hex.
//
// A call into node:crypto costs about 2 µs however short the value, which is most of what a whole row costs to copy.
// So short values are hashed here, from the two states that the key alone decides (RFC 2104, section 4).

import { createHash, createHmac } from "node:crypto";
import { int32At, viewOf } from "./bytes.ts";
import { WalhouseError } from "./errors.ts";

export const SHORTEST_KEY = 32;
export const HASH_BYTES = 64;

const BLOCK_BYTES = 64;
/** From about here on, node:crypto is the faster. */
const LONG_BYTES = 256;

const PRIMES = Array.from({ length: 310 }, (_, index) => index + 2).filter((number, _, all) =>
  all.every((other) => other >= number || number % other !== 0),
);
const fractionOf = (root: number): number => (root % 1) * 2 ** 32;
/** SHA-256's constants, as FIPS 180-4 defines them. */
const ROUND_CONSTANTS = Int32Array.from(PRIMES, (prime) => fractionOf(Math.cbrt(prime)));
const FIRST_STATE = Int32Array.from(PRIMES.slice(0, 8), (prime) => fractionOf(Math.sqrt(prime)));

/** A block's 16 words, and room for the rest of its schedule. */
const words = new Int32Array(64);

const rotate = (word: number, bits: number): number => (word >>> bits) | (word << (32 - bits));

/** Takes the block in `words` from one state to the next. */
function compress(from: Int32Array, to: Int32Array): void {
  let a = from[0] as number;
  let b = from[1] as number;
  let c = from[2] as number;
  let d = from[3] as number;
  let e = from[4] as number;
  let f = from[5] as number;
  let g = from[6] as number;
  let h = from[7] as number;
  for (let round = 0; round < 64; round++) {
    let word = words[round] as number;
    if (round >= 16) {
      const x = words[round - 15] as number;
      const y = words[round - 2] as number;
      const mixed = ((rotate(x, 7) ^ rotate(x, 18) ^ (x >>> 3)) + (rotate(y, 17) ^ rotate(y, 19) ^ (y >>> 10))) | 0;
      word = words[round] = (mixed + (words[round - 16] as number) + (words[round - 7] as number)) | 0;
    }
    const chosen = ((rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + (g ^ (e & (f ^ g)))) | 0;
    const first = (h + chosen + (ROUND_CONSTANTS[round] as number) + word) | 0;
    const second = ((rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) | (c & (a | b)))) | 0;
    h = g;
    g = f;
    f = e;
    e = (d + first) | 0;
    d = c;
    c = b;
    b = a;
    a = (first + second) | 0;
  }
  to[0] = (from[0] as number) + a;
  to[1] = (from[1] as number) + b;
  to[2] = (from[2] as number) + c;
  to[3] = (from[3] as number) + d;
  to[4] = (from[4] as number) + e;
  to[5] = (from[5] as number) + f;
  to[6] = (from[6] as number) + g;
  to[7] = (from[7] as number) + h;
}

function stateAfterKey(key: Buffer, pad: number): Int32Array {
  const block = Buffer.alloc(BLOCK_BYTES);
  block.set(key.length > BLOCK_BYTES ? createHash("sha256").update(key).digest() : key);
  for (let word = 0; word < 16; word++) words[word] = int32At(block, 4 * word) ^ pad;
  const state = new Int32Array(8);
  compress(FIRST_STATE, state);
  return state;
}

/** By byte, its two hex digits. */
const HEX_PAIRS = Uint16Array.from({ length: 256 }, (_, byte) =>
  Buffer.from(byte.toString(16).padStart(2, "0")).readUInt16BE(),
);

const state = new Int32Array(8);
const result = Buffer.alloc(HASH_BYTES);
const resultView = viewOf(result);

/** Its fields are private, so that no log line or stored value can come to hold the key. */
export class HashKey {
  /** Tells one key from another. No text in Postgres has this hash, since none holds a NUL. */
  readonly fingerprint: string;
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
    // The value is followed by a one bit, by zeros, and by its length in bits at the end of a block.
    for (let at = start, from = this.#inner, isLast = false; !isLast; from = state) {
      isLast = end - at < BLOCK_BYTES - 8;
      for (let word = 0; word < 16; word++, at += 4)
        words[word] = at + 4 <= end ? int32At(bytes, at) : at > end ? 0 : lastWord(bytes, at, end);
      if (isLast) words[15] = 8 * (BLOCK_BYTES + end - start);
      compress(from, state);
    }
    for (let word = 0; word < 8; word++) {
      words[word] = state[word] as number;
      words[word + 8] = 0;
    }
    words[8] = 1 << 31;
    words[15] = 8 * (BLOCK_BYTES + 32);
    compress(this.#outer, state);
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
