import { COLON, DOT, isDigit, isWord, MINUS, POWERS_OF_TEN, readDigits, SPACE, skipDigits, ZERO } from "./ascii.ts";
import type { Sink } from "./codec.ts";
import { ADJUSTED, type Codec, EXACT, type Outcome, REJECTED } from "./codec.ts";

export const DAY_SECONDS = 86_400;
const FIRST_YEAR = 1900;
const LAST_YEAR = 2299;

/** Days from 1970 to the first of each month that ClickHouse can hold, and of the month after. */
const MONTH_STARTS = Int32Array.from(
  { length: (LAST_YEAR - FIRST_YEAR + 1) * 12 + 1 },
  (_, month) => Date.UTC(FIRST_YEAR, month) / 1000 / DAY_SECONDS,
);
export const FIRST_DAY = MONTH_STARTS[0]!;
export const LAST_DAY = MONTH_STARTS.at(-1)! - 1;

const DATE_BYTES = "2000-01-01".length;
const TIMESTAMP_BYTES = "2000-01-01 00:00:00".length;
const LONGEST_BYTES = "294276-01-01 00:00:00.000001+00 BC".length;

const DATE = /^(\d{4,})-\d\d-\d\d( BC)?$/;
const TIMESTAMP = /^(\d{4,})-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d{1,6})?(?:\+00)?( BC)?$/;

/** What the readers give for other text: too large for any field, and an integer, which keeps the arithmetic fast. */
const INVALID = 1_000_000;

function readPair(bytes: Buffer, at: number): number {
  const tens = bytes[at]!;
  const ones = bytes[at + 1]!;
  return isDigit(tens) && isDigit(ones) ? (tens - ZERO) * 10 + (ones - ZERO) : INVALID;
}

/** Days since 1970 for a `YYYY-MM-DD` that ClickHouse can hold. */
function readDay(bytes: Buffer, at: number): number {
  if (bytes[at + 4] !== MINUS || bytes[at + 7] !== MINUS) return INVALID;
  const year = readPair(bytes, at) * 100 + readPair(bytes, at + 2);
  const month = readPair(bytes, at + 5);
  const dayOfMonth = readPair(bytes, at + 8);
  if (year < FIRST_YEAR || year > LAST_YEAR || month < 1 || month > 12 || dayOfMonth < 1) return INVALID;
  const index = (year - FIRST_YEAR) * 12 + month - 1;
  const day = MONTH_STARTS[index]! + dayOfMonth - 1;
  return day < MONTH_STARTS[index + 1]! ? day : INVALID;
}

/** Seconds since midnight for ` HH:MM:SS`. */
function readClock(bytes: Buffer, at: number): number {
  if (bytes[at] !== SPACE || bytes[at + 3] !== COLON || bytes[at + 6] !== COLON) return INVALID;
  const hour = readPair(bytes, at + 1);
  const minute = readPair(bytes, at + 4);
  const second = readPair(bytes, at + 7);
  return hour < 24 && minute < 60 && second < 60 ? hour * 3600 + minute * 60 + second : INVALID;
}

/** Which side of ClickHouse's range a value lies on, if it has the given shape at all. */
function sideOfRange(bytes: Buffer, start: number, end: number, shape: RegExp): "before" | "after" | undefined {
  if (isWord(bytes, start, end, "infinity")) return "after";
  if (isWord(bytes, start, end, "-infinity")) return "before";
  const match = end - start <= LONGEST_BYTES && shape.exec(bytes.toString("latin1", start, end));
  if (!match) return undefined;
  if (match[2] || Number(match[1]) < FIRST_YEAR) return "before";
  return Number(match[1]) > LAST_YEAR ? "after" : undefined;
}

export const dateCodec: Codec = {
  zeroBytes: 4,
  encode(bytes, start, end, out) {
    const day = end - start === DATE_BYTES ? readDay(bytes, start) : INVALID;
    if (day !== INVALID) {
      out.integer(day, 4);
      return EXACT;
    }
    const side = sideOfRange(bytes, start, end, DATE);
    if (!side) return REJECTED;
    out.integer(side === "before" ? FIRST_DAY : LAST_DAY, 4);
    return ADJUSTED;
  },
};

/** Microseconds pass 2^53 in the year 2255, so they are put together in units of 64, which divides a million. */
function putInstant(seconds: number, micros: number, out: Sink): void {
  const units = seconds * 15_625 + (micros >> 6);
  const high = Math.floor(units / 2 ** 26);
  const at = out.reserve(8);
  out.view.setInt32(at, ((units - high * 2 ** 26) << 6) | (micros & 63), true);
  out.view.setInt32(at + 4, high, true);
  out.at = at + 8;
}

export const putFirstInstant = (out: Sink): void => putInstant(FIRST_DAY * DAY_SECONDS, 0, out);
export const putLastInstant = (out: Sink): void => putInstant((LAST_DAY + 1) * DAY_SECONDS - 1, 999_999, out);

function clampTimestamp(bytes: Buffer, start: number, end: number, out: Sink): Outcome {
  const side = sideOfRange(bytes, start, end, TIMESTAMP);
  if (!side) return REJECTED;
  (side === "before" ? putFirstInstant : putLastInstant)(out);
  return ADJUSTED;
}

export const timestampCodec: Codec = {
  zeroBytes: 8,
  encode(bytes, start, end, out) {
    const point = start + TIMESTAMP_BYTES;
    if (point > end) return clampTimestamp(bytes, start, end, out);
    const day = readDay(bytes, start);
    const clock = readClock(bytes, start + DATE_BYTES);
    const fraction = point < end && bytes[point] === DOT ? point + 1 : point;
    const zone = fraction > point ? skipDigits(bytes, fraction, Math.min(fraction + 6, end)) : point;
    if (day === INVALID || clock === INVALID || (zone < end && !isWord(bytes, zone, end, "+00"))) {
      return clampTimestamp(bytes, start, end, out);
    }
    const micros = readDigits(bytes, fraction, zone) * POWERS_OF_TEN[6 - (zone - fraction)]!;
    putInstant(day * DAY_SECONDS + clock, micros, out);
    return EXACT;
  },
};
