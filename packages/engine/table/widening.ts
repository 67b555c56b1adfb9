// A value that does not fit its column is a schema change. The encoder says what the column needs, and nothing is
// inserted until it has that:
//
//   far-years   The years 1 to 9999. A date becomes a DateTime64(0), and a timestamp keeps its type.
//   near-years  Stands in for far-years on a server that cannot hold them. Such values are then unfit.
//   text        A column NAME__exact, with the text of each value that still does not fit.
//   null        NULL, for a value that is near no other, in a column that Postgres declares NOT NULL.
//
// A column keeps its needs for good, so a rebuilt table starts out as wide as the one before it.

import * as z from "zod/mini";
import { type ColumnFormat, type Layout, type LayoutColumn, type Need, need } from "./layout.ts";

/** By attnum. */
export const columnNeeds = z.record(z.number(), z.array(need));
export type ColumnNeeds = z.infer<typeof columnNeeds>;

/** Ends a write whose rows must wait for wider columns. The write is repeated, so what it has inserted does no harm. */
export class ColumnsTooNarrow extends Error {
  readonly needs: ColumnNeeds;

  constructor(needs: ColumnNeeds) {
    super("Some values do not fit their columns");
    this.needs = needs;
  }
}

/** `farYears` says whether the server holds them. */
export const withinReach = (needs: Need[], farYears: boolean): Need[] =>
  needs.flatMap((each) => (each === "far-years" && !farYears ? ["near-years", "text"] : each));

/** Meets all needs but that for an exact column, whose name depends on the other columns. */
export function widenFormat<Format extends ColumnFormat>(format: Format, needs: Need[]): Format {
  const widened = { ...format, nullable: format.nullable || needs.includes("null") };
  if (!format.target.includes("Date")) return widened;
  if (needs.includes("far-years"))
    return { ...widened, years: "far", target: format.target.replace("Date32", "DateTime64(0, 'UTC')") };
  return needs.includes("near-years") ? { ...widened, years: "near" } : widened;
}

/** Notes more needs, without meeting them. */
export function withNeeds(layout: Layout, added: ColumnNeeds): Layout {
  const columns = layout.columns.map((column) => {
    const needs = [...new Set([...(column.needs ?? []), ...(added[column.attnum] ?? [])])].sort();
    // Every hash fits, whatever the values needed before they were hashed.
    return needs.length > 0 && !column.hashedWith ? { ...column, needs } : column;
  });
  return { ...layout, columns };
}

export const needsIn = (layout: Layout | undefined): ColumnNeeds =>
  Object.fromEntries(layout?.columns.flatMap(({ attnum, needs }) => (needs ? [[attnum, needs]] : [])) ?? []);

/** A column of Postgres's has the first claim to a name. */
export function exactName(name: string, columns: LayoutColumn[]): string {
  const taken = new Set(columns.map((column) => column.name));
  let exact = `${name}__exact`;
  for (let number = 2; taken.has(exact); number++) exact = `${name}__exact_${number}`;
  return exact;
}

/** A key must tell rows apart by itself, so its columns get no exact text and no NULL. */
export function meetNeeds(layout: Layout): Layout {
  const widen = (column: LayoutColumn): LayoutColumn => {
    if (!column.needs) return column;
    const needs = column.needs.filter((each) => each.endsWith("years") || !layout.key.includes(column.attnum));
    return {
      ...widenFormat(column, needs),
      ...(needs.includes("text") && { exact: exactName(column.name, layout.columns) }),
    };
  };
  return { ...layout, columns: layout.columns.map(widen) };
}

/** What meeting its needs has changed about a column, in words. */
export function describeWidening(was: LayoutColumn, now: LayoutColumn): string[] {
  const changes = [
    now.years === "far" && was.years !== "far" && `now holds the years 1 to 9999, as ${now.target}`,
    now.nullable && !was.nullable && "now allows NULL, which stands for a value that does not fit",
    now.exact !== undefined && was.exact === undefined && `has values that do not fit; ${now.exact} keeps their text`,
  ];
  return changes.flatMap((change) => (change ? `column ${now.name} ${change}` : []));
}
