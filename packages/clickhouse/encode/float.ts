import { DOT, isWord, MINUS, POWERS_OF_TEN, readDigits, skipDigits } from "./ascii.ts";
import { ADJUSTED, type Codec, EXACT, type Outcome, REJECTED } from "./codec.ts";
import type { Sink } from "./sink.ts";

const NUMBER = /^-?\d+(\.\d+)?(e[+-]?\d+)?$/;

/** No numeric prints longer. The limit keeps other text from becoming a huge string. */
const LONGEST_NUMBER_BYTES = 150_000;

/** A double prints any number of this many digits back unchanged. */
const FAITHFUL_DIGITS = 15;

/** The double nearest to a finite number's text; NaN for any other text. */
function parseFinite(bytes: Buffer, start: number, end: number): number {
  const first = start < end && bytes[start] === MINUS ? start + 1 : start;
  const point = skipDigits(bytes, first, end);
  if (point === first || end - start > LONGEST_NUMBER_BYTES) return Number.NaN;

  const fraction = Math.min(point + 1, end);
  if (point === end || (bytes[point] === DOT && skipDigits(bytes, fraction, end) === end)) {
    // Both operands are exact, so the division rounds once and correctly.
    const digits = readDigits(bytes, fraction, end, readDigits(bytes, first, point));
    if (digits <= Number.MAX_SAFE_INTEGER && end - fraction < POWERS_OF_TEN.length) {
      return (first > start ? -digits : digits) / POWERS_OF_TEN[end - fraction]!;
    }
  }
  const text = bytes.toString("latin1", start, end);
  return NUMBER.test(text) ? Number(text) : Number.NaN;
}

const significantDigits = (text: string): string => /[1-9](\d*[1-9])?/.exec(text.replace(/\.|e.*/g, ""))?.[0] ?? "";

/** Rounding text to a double and then to a float errs when the double lands midway between two floats. */
function toFloat4(double: number, bytes: Buffer, start: number, end: number): number {
  const nearest = Math.fround(double);
  const other = 2 * double - nearest;
  if (nearest === double || !Number.isFinite(other) || Math.fround(other) !== other) return nearest;
  const written = significantDigits(bytes.toString("latin1", start, end));
  const midpoint = significantDigits(double.toExponential(20));
  if (written === midpoint) return nearest;
  return written > midpoint === Math.abs(other) > Math.abs(nearest) ? other : nearest;
}

const printsBack = (double: number, bytes: Buffer, start: number, end: number): boolean =>
  end - start <= FAITHFUL_DIGITS ||
  significantDigits(double.toExponential()) === significantDigits(bytes.toString("latin1", start, end));

export class FloatCodec implements Codec {
  readonly zeroBytes: number;
  private readonly fromFloat4: boolean;
  /** Integers and numerics can have more digits than a double keeps. */
  private readonly mayRound: boolean;

  constructor(bytes: number, base: string) {
    this.zeroBytes = bytes;
    this.fromFloat4 = base === "float4";
    this.mayRound = base !== "float4" && base !== "float8";
  }

  encode(bytes: Buffer, start: number, end: number, out: Sink): Outcome {
    const double = parseFinite(bytes, start, end);
    if (Number.isNaN(double)) return this.encodeWord(bytes, start, end, out);
    const value = this.fromFloat4 ? toFloat4(double, bytes, start, end) : double;
    if (!Number.isFinite(value)) return REJECTED;
    out.float(value, this.zeroBytes);
    return this.mayRound && !printsBack(value, bytes, start, end) ? ADJUSTED : EXACT;
  }

  private encodeWord(bytes: Buffer, start: number, end: number, out: Sink): Outcome {
    if (isWord(bytes, start, end, "NaN")) out.float(Number.NaN, this.zeroBytes);
    else if (isWord(bytes, start, end, "Infinity")) out.float(Number.POSITIVE_INFINITY, this.zeroBytes);
    else if (isWord(bytes, start, end, "-Infinity")) out.float(Number.NEGATIVE_INFINITY, this.zeroBytes);
    else return REJECTED;
    return EXACT;
  }
}
