// Which rows a partition holds, as conditions on its columns. Columns go by attnum, values as Postgres prints them.

import { isDeepStrictEqual } from "node:util";
import * as z from "zod/mini";
import { flag, numbers, strings } from "../../common/stored.ts";
import { storedPosition } from "../stream/position.ts";

/** From `from` up to, but not including, `to`. The columns hold integers or times, or else the range is not recorded. */
const rangeBound = z.object({
  kind: z.literal("range"),
  columns: numbers,
  /** A value, MINVALUE or MAXVALUE for each column. */
  from: strings,
  to: strings,
});
export type RangeBound = z.infer<typeof rangeBound>;

const listBound = z.object({ kind: z.literal("list"), column: z.number(), values: strings, withNull: flag });
export type ListBound = z.infer<typeof listBound>;

const defaultBound = z.object({
  kind: z.literal("default"),
  siblings: z.array(z.discriminatedUnion("kind", [rangeBound, listBound])),
});

export const bounded = z.object({
  /** One for each level of partitioning that can be told by values. A row meets them all. */
  bounds: z.array(z.discriminatedUnion("kind", [rangeBound, listBound, defaultBound])),
  /** False if a level is missing, as one by hash is. Other rows then meet the bounds too. */
  exact: z.boolean(),
});
export type Bounded = z.infer<typeof bounded>;
export type Bound = Bounded["bounds"][number];

/** The rows that are within some bounds, and older than some version. */
export const rowRange = z.extend(bounded, { before: storedPosition });
export type RowRange = z.infer<typeof rowRange>;

const INTEGER = /^-?\d+$/;
const TIME = /^\d{4}-[-\d :.+]+$/;

/** Whether one limit is known to be no higher than another. */
function isAtMost(low: string[], high: string[]): boolean {
  const place = low.findIndex((value, index) => value !== high[index]);
  if (place < 0) return true;
  const [a = "", b = ""] = [low[place], high[place]];
  if (a === "MINVALUE" || b === "MAXVALUE") return true;
  if (INTEGER.test(a) && INTEGER.test(b)) return BigInt(a) < BigInt(b);
  return TIME.test(a) && TIME.test(b) && a < b;
}

function isApart(partition: Bound, other: Bound): boolean {
  if (partition.kind === "range" && other.kind === "range" && isDeepStrictEqual(partition.columns, other.columns))
    return isAtMost(partition.to, other.from) || isAtMost(other.to, partition.from);
  if (partition.kind === "list" && other.kind === "list" && partition.column === other.column)
    return !(partition.withNull && other.withNull) && new Set(partition.values).isDisjointFrom(new Set(other.values));
  return false;
}

export const isDefault = (bounds: Bound[]): boolean => bounds.some(({ kind }) => kind === "default");

/**
 * Whether a partition may claim rows within `range`. A default partition takes whatever comes, which is no claim on a
 * range that was dropped.
 */
export const mayClaim = (partition: Bound[], range: Bound[]): boolean =>
  (!isDefault(partition) || isDefault(range)) &&
  !partition.some((bound) => range.some((other) => isApart(bound, other)));

/** Whether each of `outer`'s conditions is one of `inner`'s too. */
export const encloses = (outer: Bound[], inner: Bound[]): boolean =>
  outer.every((bound) => inner.some((other) => isDeepStrictEqual(bound, other)));

function joinRanges(a: Bound, b: Bound): Bound | undefined {
  if (a.kind !== "range" || b.kind !== "range" || !isDeepStrictEqual(a.columns, b.columns)) return undefined;
  if (isDeepStrictEqual(a.to, b.from)) return { ...a, to: b.to };
  return isDeepStrictEqual(b.to, a.from) ? { ...a, from: b.from } : undefined;
}

/** The union of two sets of bounds, if they are the same or differ only by two ranges that touch. */
export function joinBounds(a: Bound[], b: Bound[]): Bound[] | undefined {
  if (a.length !== b.length) return undefined;
  const [level, ...more] = [...a.keys()].filter((index) => !isDeepStrictEqual(a[index], b[index]));
  if (level === undefined) return a;
  const joined = more.length === 0 ? joinRanges(a[level] as Bound, b[level] as Bound) : undefined;
  return joined && a.with(level, joined);
}

export function renumberBound<B extends Bound>(bound: B, renumbered: (attnum: number) => number): B {
  if (bound.kind === "range") return { ...bound, columns: bound.columns.map(renumbered) };
  if (bound.kind === "list") return { ...bound, column: renumbered(bound.column) };
  return { ...bound, siblings: bound.siblings.map((sibling) => renumberBound(sibling, renumbered)) };
}

export const renumberAll = <B extends Bounded>(all: B[], renumbered: (attnum: number) => number): B[] =>
  all.map((each) => ({ ...each, bounds: each.bounds.map((bound) => renumberBound(bound, renumbered)) }));

const columnsOf = (bound: Bound): number[] =>
  bound.kind === "range" ? bound.columns : bound.kind === "list" ? [bound.column] : bound.siblings.flatMap(columnsOf);

/** ClickHouse cannot test a bound on a column that is withheld from it. */
export function testable<B extends Bounded>(rows: B, withheld: number[]): B {
  const bounds = rows.bounds.filter((bound) => !columnsOf(bound).some((attnum) => withheld.includes(attnum)));
  return bounds.length === rows.bounds.length ? rows : { ...rows, bounds, exact: false };
}
