// Conditions for the rows that are retained, discarded or swept.

import type { Bound, RangeBound } from "../../engine/catalog/bounds.ts";
import { justAfter, ORIGIN } from "../../engine/stream/position.ts";
import { parseSnapshot } from "../../engine/stream/transactions.ts";
import { type Layout, type LayoutColumn, metadataNames } from "../../engine/table/layout.ts";
import type { Sweep } from "../../engine/table/target-table.ts";
import type { RowRange } from "../../features/retention/ranges.ts";
import { literalOf } from "../ddl/default-literal.ts";
import { olderThan } from "../ddl/statements.ts";
import { quoteName, quoteText } from "../quote.ts";

const anyOf = (conditions: string[]): string => (conditions.length > 0 ? `(${conditions.join(" OR ")})` : "0");

const isPresent = ({ name }: LayoutColumn): string => `isNotNull(${quoteName(name)})`;

const holdsIntegers = ({ source }: LayoutColumn): boolean => source.base.startsWith("int");

/** An override may have made an integer column a String, which sorts otherwise, or too narrow for a bound. */
const operand = (column: LayoutColumn): string =>
  holdsIntegers(column) && column.target.includes("String")
    ? `toInt64(${quoteName(column.name)})`
    : quoteName(column.name);

const valueSql = (column: LayoutColumn, text: string): string =>
  holdsIntegers(column) ? String(BigInt(text)) : `CAST(${literalOf(column, text)}, ${quoteText(column.target)})`;

/** Whether a row sorts before the limit, as Postgres compares rows. */
function isBelow(columns: LayoutColumn[], limit: RangeBound["from"]): string {
  return columns.reduceRight((rest, column, place) => {
    const text = limit[place] as string;
    if (text === "MINVALUE" || text === "MAXVALUE") return text === "MAXVALUE" ? "1" : "0";
    const [left, right] = [operand(column), valueSql(column, text)];
    return rest === "0" ? `${left} < ${right}` : `(${left} < ${right} OR ${left} = ${right} AND ${rest})`;
  }, "0");
}

/** Undefined if the layout lacks a column, as it does when the table was replaced by one of another shape. */
function boundSql(bound: Bound, layout: Layout): string | undefined {
  if (bound.kind === "default") {
    const siblings = bound.siblings.flatMap((sibling) => boundSql(sibling, layout) ?? []);
    return siblings.length === bound.siblings.length ? `NOT ${anyOf(siblings)}` : undefined;
  }
  const attnums = bound.kind === "range" ? bound.columns : [bound.column];
  const columns = attnums.flatMap((attnum) => layout.columns.filter((column) => column.attnum === attnum));
  const [first] = columns;
  if (!first || columns.length < attnums.length) return undefined;
  // With no key, these columns may hold NULL, which is in no range, and which the condition must not give back.
  const present = columns.filter(({ nullable }) => nullable).map(isPresent);
  const allOf = (...conditions: string[]): string => `(${[...present, ...conditions].join(" AND ")})`;
  if (bound.kind === "range") return allOf(`NOT ${isBelow(columns, bound.from)}`, isBelow(columns, bound.to));
  const values = bound.values.map((text) => valueSql(first, text));
  return anyOf([
    ...(values.length > 0 ? [allOf(`${operand(first)} IN (${values.join(", ")})`)] : []),
    ...(bound.withNull ? [`NOT ${isPresent(first)}`] : []),
  ]);
}

/** The rows in any of the regions. A bound that cannot be tested counts as met, or else as `untestable`. */
export function inRanges(regions: RowRange[], layout: Layout, untestable: "1" | "0" = "1"): string {
  const conditionsOf = ({ bounds, before }: RowRange): string[] => [
    ...bounds.map((bound) => boundSql(bound, layout) ?? untestable),
    olderThan(layout, before),
  ];
  return anyOf(regions.map((region) => `(${conditionsOf(region).join(" AND ")})`));
}

/** What follows FROM in a query of a table's live rows in the regions. */
export const liveRowsIn = (table: string, regions: RowRange[], layout: Layout): string =>
  `${quoteName(table)} FINAL WHERE ${inRanges(regions, layout)}`;

const xidOf = ({ metadataPrefix }: Layout): string =>
  `toUInt64(bitShiftRight(${quoteName(metadataNames(metadataPrefix).rowId)}, 64))`;

/** The rows of a table with no key that a snapshot in Postgres saw. */
export function seenBy(snapshot: string, layout: Layout): string {
  const { xmax, running } = parseSnapshot(snapshot);
  return `(${xidOf(layout)} < ${xmax} AND NOT has([${[...running].join()}]::Array(UInt64), ${xidOf(layout)}))`;
}

function duplicateRows({ version, upTo, xid, snapshot }: NonNullable<Sweep["duplicates"]>, layout: Layout): string {
  const since = `NOT ${olderThan(layout, version)} AND ${olderThan(layout, justAfter(upTo))}`;
  const copied = olderThan(layout, justAfter(version));
  return `(${since} AND ${xidOf(layout)} != ${xid} AND (${copied} OR ${seenBy(snapshot, layout)}))`;
}

/** Beside retained rows, tombstones stay too: one may be all that hides an older, retained row of its key. */
export function sweptRows({ below, discards, duplicates }: Sweep, retained: RowRange[], layout: Layout): string {
  const isDeleted = quoteName(metadataNames(layout.metadataPrefix).isDeleted);
  const spared = retained.length > 0 ? ` AND NOT ${isDeleted} AND NOT ${inRanges(retained, layout)}` : "";
  return anyOf([
    ...(below === ORIGIN ? [] : [`(${olderThan(layout, below)}${spared})`]),
    ...(discards.length > 0 ? [inRanges(discards, layout, "0")] : []),
    ...(duplicates ? [duplicateRows(duplicates, layout)] : []),
  ]);
}
