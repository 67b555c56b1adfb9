import { DOT, MINUS, POWERS_OF_TEN, ZERO } from "./ascii.ts";
import { ADJUSTED, type Codec, EXACT, type Outcome, REJECTED } from "./codec.ts";
import type { Sink } from "./sink.ts";
import type { DecimalType, IntegerType } from "./target-type.ts";
import { MAX_WIDE_DIGITS, WideInteger } from "./wide-integer.ts";

const wide = new WideInteger();

function allAre(bytes: Buffer, start: number, end: number, digit: number): boolean {
  for (let at = start; at < end; at++) if (bytes[at] !== ZERO + digit) return false;
  return true;
}

/** Integers and decimals, both stored as a whole number of units. Extra decimals round half away from zero. */
export class ExactNumberCodec implements Codec {
  readonly zeroBytes: number;
  private readonly signed: boolean;
  private readonly scale: number;
  private readonly wholeDigits: number;
  /** Up to this many units, a number fits the type and is exact in a double. */
  private readonly quickLimit: number;

  constructor(type: IntegerType | DecimalType) {
    this.zeroBytes = type.bytes;
    this.signed = type.kind === "decimal" || type.signed;
    this.scale = type.kind === "decimal" ? type.scale : 0;
    this.wholeDigits = type.kind === "decimal" ? type.precision - type.scale : MAX_WIDE_DIGITS;
    const limit = type.kind === "decimal" ? 10 ** type.precision : 2 ** (type.bytes * 8 - (type.signed ? 1 : 0));
    this.quickLimit = Math.min(limit - 1, Number.MAX_SAFE_INTEGER);
  }

  /** One pass serves the usual number, which is short and needs no rounding. */
  encode(bytes: Buffer, start: number, end: number, out: Sink): Outcome {
    const first = bytes[start] === MINUS ? start + 1 : start;
    let digits = 0;
    let decimals = 0;
    for (let at = first; at < end; at++) {
      const digit = bytes[at]! - ZERO;
      if (digit >= 0 && digit <= 9) digits = digits * 10 + digit;
      else if (bytes[at] === DOT && decimals === 0 && at > first && at < end - 1) decimals = end - at - 1;
      else return REJECTED;
    }
    if (first >= end) return REJECTED;
    if (this.zeroBytes <= 8 && decimals <= this.scale) {
      const magnitude = digits * POWERS_OF_TEN[this.scale - decimals]!;
      if (magnitude <= this.quickLimit && (this.signed || first === start)) {
        out.integer(first > start ? 0 - magnitude : magnitude, this.zeroBytes);
        return EXACT;
      }
    }
    return this.encodeWide(bytes, first, decimals > 0 ? end - decimals - 1 : end, end, first > start, out);
  }

  private encodeWide(bytes: Buffer, start: number, point: number, end: number, negative: boolean, out: Sink): Outcome {
    let first = start;
    while (first < point && bytes[first] === ZERO) first++;
    const fraction = Math.min(point + 1, end);
    const cut = Math.min(fraction + this.scale, end);
    const roundsUp = cut < end && bytes[cut]! >= ZERO + 5;
    const carries = roundsUp && allAre(bytes, first, point, 9) && allAre(bytes, fraction, cut, 9);
    if (point - first + (carries ? 1 : 0) > this.wholeDigits) return REJECTED;

    wide.clear();
    wide.appendDigits(bytes, first, point);
    wide.appendDigits(bytes, fraction, cut);
    wide.appendZeros(this.scale - (cut - fraction));
    if (roundsUp) wide.increment();
    if (negative) wide.negate();
    if (!wide.fits(this.zeroBytes, this.signed)) return REJECTED;
    wide.writeTo(out, this.zeroBytes);
    return allAre(bytes, cut, end, 0) ? EXACT : ADJUSTED;
  }
}
