// To compare a range, Postgres must print every value in it, which costs as much as a copy. But most ranges of a large
// table never change. So a pass remembers those that it found equal, with each side's fingerprint: in Postgres of the
// transactions that wrote the rows, and in ClickHouse of their values. While both stay the same, the range is still equal.

import * as z from "zod/mini";
import { sumOf } from "../../../common/lists.ts";
import type { Fingerprint, Region } from "./sides.ts";

export const provenRange = z.object({
  after: z.optional(z.string()),
  upTo: z.string(),
  rows: z.number(),
  /** Postgres's sum and ClickHouse's, in 64 bits. */
  sums: z.tuple([z.string(), z.string()]),
});
export type ProvenRange = z.infer<typeof provenRange>;

/** Both sides check so many rows within a second. The number of ranges bounds the size of the state. */
const MOST_ROWS = 1_000_000;
const MOST_RANGES = 100;

/** A smaller table is soon compared, and is not worth a place in the state. */
const FEWEST_ROWS = 100_000;

const wrapped = (a: string, b = "0"): string => String(BigInt.asUintN(64, BigInt(a) + BigInt(b)));

/** Undefined unless both sides have the same number of rows. */
export function rangeOf({ after, upTo }: Region, [ours, theirs]: [Fingerprint, Fingerprint]): ProvenRange | undefined {
  if (upTo === undefined || ours.rows !== theirs.rows) return undefined;
  return { after, upTo, rows: ours.rows, sums: [wrapped(ours.sum), wrapped(theirs.sum)] };
}

/** Fingerprints are sums, so a range can be joined to the one before it. */
export function withProven(ranges: ProvenRange[], added: ProvenRange): ProvenRange[] {
  const place = ranges.findIndex(({ upTo, rows }) => upTo === added.after && rows + added.rows <= MOST_ROWS);
  const before = ranges[place];
  if (!before) return ranges.length < MOST_RANGES ? [...ranges, added] : ranges;
  const sums: ProvenRange["sums"] = [wrapped(before.sums[0], added.sums[0]), wrapped(before.sums[1], added.sums[1])];
  return ranges.with(place, { after: before.after, upTo: added.upTo, rows: before.rows + added.rows, sums });
}

/** The values above `after` at which a proven range begins. No other range may reach past one. */
export const startsAbove = (ranges: ProvenRange[], after: string | undefined): string[] =>
  ranges.flatMap((range) =>
    range.after !== undefined && (after === undefined || BigInt(range.after) > BigInt(after)) ? range.after : [],
  );

export const isWorthKeeping = (ranges: ProvenRange[]): boolean => sumOf(ranges, ({ rows }) => rows) >= FEWEST_ROWS;
