import { DOT, MINUS, POWERS_OF_TEN, readDigits, skipDigits, ZERO } from "./ascii.ts";
import { ADJUSTED, type Codec, EXACT, type Outcome, REJECTED } from "./codec.ts";
import type { Sink } from "./sink.ts";
import type { DecimalType, IntegerType } from "./target.ts";
import { MAX_WIDE_DIGITS, WideInteger } from "./wide-integer.ts";

/** Any number of this many digits is exact in a double. */
const SAFE_DIGITS = 15;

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
  /** The bounds in units. Inexact past 2^53, where only `WideInteger.fits` is asked. */
  private readonly lowest: number;
  private readonly highest: number;

  constructor(type: IntegerType | DecimalType) {
    this.zeroBytes = type.bytes;
    this.signed = type.kind === "decimal" || type.signed;
    this.scale = type.kind === "decimal" ? type.scale : 0;
    this.wholeDigits = type.kind === "decimal" ? type.precision - type.scale : MAX_WIDE_DIGITS;
    this.lowest = this.signed ? -(2 ** (type.bytes * 8 - 1)) : 0;
    this.highest = 2 ** (type.bytes * 8 - (this.signed ? 1 : 0)) - 1;
  }

  encode(bytes: Buffer, start: number, end: number, out: Sink): Outcome {
    const negative = start < end && bytes[start] === MINUS;
    let first = negative ? start + 1 : start;
    const point = skipDigits(bytes, first, end);
    if (point === first) return REJECTED;
    if (point < end && (bytes[point] !== DOT || skipDigits(bytes, point + 1, end) !== end)) return REJECTED;
    while (first < point && bytes[first] === ZERO) first++;

    const fraction = Math.min(point + 1, end);
    const cut = Math.min(fraction + this.scale, end);
    const padding = this.scale - (cut - fraction);
    const roundsUp = cut < end && bytes[cut]! >= ZERO + 5;
    const carries = roundsUp && allAre(bytes, first, point, 9) && allAre(bytes, fraction, cut, 9);
    if (point - first + (carries ? 1 : 0) > this.wholeDigits) return REJECTED;

    if (this.zeroBytes <= 8 && point - first + this.scale <= SAFE_DIGITS) {
      const digits = readDigits(bytes, fraction, cut, readDigits(bytes, first, point));
      const magnitude = digits * POWERS_OF_TEN[padding]! + (roundsUp ? 1 : 0);
      const units = negative ? 0 - magnitude : magnitude;
      if (units < this.lowest || units > this.highest) return REJECTED;
      out.integer(units, this.zeroBytes);
    } else {
      wide.clear();
      wide.appendDigits(bytes, first, point);
      wide.appendDigits(bytes, fraction, cut);
      wide.appendZeros(padding);
      if (roundsUp) wide.increment();
      if (negative) wide.negate();
      if (!wide.fits(this.zeroBytes, this.signed)) return REJECTED;
      wide.writeTo(out, this.zeroBytes);
    }
    return allAre(bytes, cut, end, 0) ? EXACT : ADJUSTED;
  }
}
