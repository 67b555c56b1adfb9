// Conditions for the rows of a ClickHouse table that lie in some ranges, or below some version.

import type { Bound, RangeBound, RowRange } from "../../engine/catalog/bounds.ts";
import type { Position } from "../../engine/stream/position.ts";
import { parseSnapshot } from "../../engine/stream/transactions.ts";
import { keyColumns, type Layout, type LayoutColumn, metadataNames } from "../../engine/table/layout.ts";
import { widenFormat } from "../../engine/table/widening.ts";
import { fits, literalOf } from "../ddl/default-literal.ts";
import { olderThan } from "../ddl/statements.ts";
import { KeySets } from "../encode/key-sets.ts";
import { nameList, quoteName, quoteText } from "../quote.ts";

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

/** A limit may lie in a year that its column has not needed yet, so it is read in the type that holds them all. */
const limitSql = (column: LayoutColumn, text: string): string =>
  valueSql(column.years === undefined ? widenFormat(column, ["far-years"]) : column, text);

/** Many values that do not fit have the same nearest one, so those are told apart by their text. */
function isAmong(column: LayoutColumn, texts: string[]): string[] {
  const { fit = [], unfit = [] } = Object.groupBy(texts, (text) => (fits(column, text) ? "fit" : "unfit"));
  const typed =
    fit.length > 0 ? [`${operand(column)} IN (${fit.map((text) => valueSql(column, text)).join(", ")})`] : [];
  if (column.exact === undefined) return typed;
  const exact = quoteName(column.exact);
  return [
    ...typed.map((condition) => `${condition} AND isNull(${exact})`),
    ...(unfit.length > 0 ? [`ifNull(${exact} IN (${unfit.map(quoteText).join(", ")}), 0)`] : []),
  ];
}

/** Whether a row sorts before the limit, as Postgres compares rows. */
function isBelow(columns: LayoutColumn[], limit: RangeBound["from"]): string {
  return columns.reduceRight((rest, column, place) => {
    const text = limit[place] as string;
    if (text === "MINVALUE" || text === "MAXVALUE") return text === "MAXVALUE" ? "1" : "0";
    const left = operand(column);
    const right = limitSql(column, text);
    return rest === "0" ? `${left} < ${right}` : `(${left} < ${right} OR ${left} = ${right} AND ${rest})`;
  }, "0");
}

/** Undefined if the layout lacks a column, as it does when the table was replaced by one with other columns, or has only its hashes. */
function boundSql(bound: Bound, layout: Layout): string | undefined {
  if (bound.kind === "default") {
    const siblings = bound.siblings.flatMap((sibling) => boundSql(sibling, layout) ?? []);
    return siblings.length === bound.siblings.length ? `NOT ${anyOf(siblings)}` : undefined;
  }
  const attnums = bound.kind === "range" ? bound.columns : [bound.column];
  const columns = attnums.flatMap((attnum) =>
    layout.columns.filter((column) => column.attnum === attnum && !column.hashedWith),
  );
  const [first] = columns;
  if (!first || columns.length < attnums.length) return undefined;
  // With no key, these columns may hold NULL, which is in no range, and which the condition must not give back.
  const present = columns.filter(({ nullable }) => nullable).map(isPresent);
  const allOf = (...conditions: string[]): string => `(${[...present, ...conditions].join(" AND ")})`;
  if (bound.kind === "range") return allOf(`NOT ${isBelow(columns, bound.from)}`, isBelow(columns, bound.to));
  return anyOf([
    ...isAmong(first, bound.values).map((condition) => allOf(condition)),
    ...(bound.withNull ? [`NOT ${isPresent(first)}`] : []),
  ]);
}

/** The rows in any of the ranges. A bound that cannot be tested counts as met, or else as `untestable`. */
export function inRanges(ranges: RowRange[], layout: Layout, untestable: "1" | "0" = "1"): string {
  const conditionsOf = ({ bounds, before }: RowRange): string[] => [
    ...bounds.map((bound) => boundSql(bound, layout) ?? untestable),
    olderThan(layout, before),
  ];
  return anyOf(ranges.map((range) => `(${conditionsOf(range).join(" AND ")})`));
}

/** What follows FROM in a query of a table's live rows in the ranges. */
export const liveRowsIn = (table: string, ranges: RowRange[], layout: Layout): string =>
  `${quoteName(table)} FINAL WHERE ${inRanges(ranges, layout)}`;

/** Beside the rows that are `spared`, tombstones stay too: one may be all that hides an older, spared row of its key. */
export function sweptRows(below: Position, spared: RowRange[], layout: Layout): string {
  const isDeleted = quoteName(metadataNames(layout.metadataPrefix).isDeleted);
  return `(${olderThan(layout, below)}${spared.length > 0 ? ` AND NOT ${isDeleted} AND NOT ${inRanges(spared, layout)}` : ""})`;
}

/** The rows that have one of these keys, each given as Postgres prints its columns. */
export function hasKeyAmong(layout: Layout, keys: string[][]): string {
  const sets = new KeySets(layout);
  for (const texts of keys) {
    for (const [part, text] of texts.entries())
      sets.writers[part]?.write(Buffer.from(text), 0, Buffer.byteLength(text));
    sets.endKey();
  }
  return anyOf(sets.finish().map((set) => `(${nameList(keyColumns(layout))}) IN ${set}`));
}

/** In a table with no key, the transaction that wrote a row. */
export const xidOf = ({ metadataPrefix }: Layout): string =>
  `toUInt64(bitShiftRight(${quoteName(metadataNames(metadataPrefix).rowId)}, 64))`;

/** The condition for the rows that a snapshot in Postgres saw. */
export function seenBy(snapshot: string, layout: Layout): string {
  const { xmax, running } = parseSnapshot(snapshot);
  return `(${xidOf(layout)} < ${xmax} AND NOT has([${[...running].join()}]::Array(UInt64), ${xidOf(layout)}))`;
}
