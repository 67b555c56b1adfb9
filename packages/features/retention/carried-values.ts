// Retained rows cannot be read from Postgres again. So where a new table is narrower than their values, because it has
// fewer decimals or because the state that knew of a widening was lost, it is widened before they are carried.

import type { TableDefinition } from "../../clickhouse/ddl/definition.ts";
import { quoteName } from "../../clickhouse/quote.ts";
import { liveRowsIn } from "../../clickhouse/rows/conditions.ts";
import type { Target } from "../../clickhouse/target.ts";
import { WalhouseError } from "../../common/errors.ts";
import type { RowRange } from "../../engine/catalog/bounds.ts";
import type { Layout, LayoutColumn, Need } from "../../engine/table/layout.ts";
import type { ColumnNeeds } from "../../engine/table/widening.ts";
import { exactName } from "../../engine/table/widening.ts";

const scaleOf = (type: string): number => Number(/Decimal\(\d+, (\d+)/.exec(type)?.[1]);

/** Undefined unless the second type has fewer decimals than the first. A cast would cut them off with no error. */
export function nearestDecimals(value: string, from: string, to: string): string | undefined {
  if (!(scaleOf(to) < scaleOf(from))) return undefined;
  const rounded = (number: string): string => `round(${number}, ${scaleOf(to)})`;
  return from.startsWith("Array") ? `arrayMap(element -> ${rounded("element")}, ${value})` : rounded(value);
}

/** `value` and `exact` are quoted names. */
type FormerColumn = { value: string; type: string; exact?: string };

/** The column of the old table that has a new column's values. */
function formerColumn(old: TableDefinition, { columns }: Layout, { attnum }: LayoutColumn): FormerColumn | undefined {
  const was = columns.find((column) => column.attnum === attnum);
  const type = old.columns.find(({ name }) => name === was?.name)?.type;
  if (!was || type === undefined) return undefined;
  const exact = was.exact ?? exactName(was.name, columns);
  const hasExact = old.columns.some(({ name, type }) => name === exact && type === "Nullable(String)");
  return { value: quoteName(was.name), type, exact: hasExact ? quoteName(exact) : undefined };
}

/** For a row of the old table, the exact text of its value in a new column. Undefined if no row can have one. */
export function carriedText(old: TableDefinition, oldLayout: Layout, column: LayoutColumn): string | undefined {
  const former = formerColumn(old, oldLayout, column);
  const nearest = former && nearestDecimals(former.value, former.type, column.target);
  if (!nearest) return former?.exact;
  const text = `nullIf(translate(toString(${former.value}), '[]', '{}'), translate(toString(${nearest}), '[]', '{}'))`;
  return former.exact ? `coalesce(${former.exact}, ${text})` : text;
}

/** What the new layout's columns lack for the retained rows. */
export async function carriedNeeds(
  target: Target,
  old: TableDefinition,
  oldLayout: Layout,
  layout: Layout,
  retained: RowRange[],
): Promise<ColumnNeeds> {
  const anyRow = async (condition: string): Promise<boolean> =>
    (await target.count(`${liveRowsIn(old.name, retained, oldLayout)} AND ${condition}`, 1)) > 0;
  const lacking: ColumnNeeds = {};
  for (const column of layout.columns) {
    const former = formerColumn(old, oldLayout, column);
    const text = carriedText(old, oldLayout, column);
    const needs: Need[] = [];
    if (former?.type.includes("DateTime64(0") && column.target.includes("Date32")) needs.push("far-years");
    if (text && column.exact === undefined && (await anyRow(`isNotNull(${text})`))) needs.push("text");
    if (former?.exact && !column.nullable && (await anyRow(`isNull(${former.value}) AND isNotNull(${former.exact})`)))
      needs.push("null");
    if (needs.some((each) => each !== "far-years") && layout.key.includes(column.attnum))
      throw new WalhouseError(
        "RETAINED_ROWS_BLOCK",
        `Some retained rows of ${old.name} do not fit key column ${column.name}`,
      );
    if (needs.length > 0) lacking[column.attnum] = needs;
  }
  return lacking;
}
