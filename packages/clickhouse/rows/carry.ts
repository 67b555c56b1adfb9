// Copies retained rows from a table to the one that is rebuilt to replace it. They keep their versions.
import { WalhouseError } from "../../core/errors.ts";
import { keyColumns, type Layout, type LayoutColumn } from "../../core/table/layout.ts";
import type { Region } from "../../core/table/retained.ts";
import type { TargetTable } from "../../core/table/target-table.ts";
import { renamesBetween } from "../ddl/additions.ts";
import type { TableDefinition } from "../ddl/definition.ts";
import { fenceSetting } from "../ddl/statements.ts";
import { columnType } from "../ddl/type-map.ts";
import { wireType } from "../encode/column.ts";
import { quoteName, quoteText } from "../quote.ts";
import { inRegions } from "./regions.ts";

export interface Carry {
  /** The statement for the rows that meet a condition. */
  sql(condition: string): string;
  /** The columns whose values it converts, and at which it fails if one does not convert. */
  converted: string[];
}

const nulls = (value: string, type: string): string =>
  type.startsWith("Array") ? `countEqual(${value}, NULL)` : `isNull(${value})`;

/** accurateCast fails at a value that does not fit, except that it turns unreadable text into NULL. */
function conversion(value: string, from: string, to: LayoutColumn): { value: string; isLost: string } {
  const cast = `accurateCast(${value}, ${quoteText(wireType(to))})`;
  return { value: cast, isLost: `${nulls(cast, to.target)} > ${nulls(value, from)}` };
}

export function planCarry(old: TableDefinition, oldLayout: Layout, successor: TargetTable, retained: Region[]): Carry {
  const { layout, currentName, fence } = successor;
  const narrowed = keyColumns(oldLayout).find(({ attnum }) => !layout.key.includes(attnum));
  if (narrowed)
    throw new WalhouseError(
      "RETAINED_ROWS_BLOCK",
      `The retained rows of ${old.name} could replace each other, since ${narrowed.name} has left the key`,
    );
  const types = new Map(old.columns.map(({ name, type }) => [name, type]));
  const columns = [...renamesBetween(oldLayout, layout)].flatMap(([from, to]) => {
    const [type, column, value] = [types.get(from), layout.columns.find(({ name }) => name === to), quoteName(from)];
    if (type === undefined) return [];
    const same = !column || type === columnType(column);
    return [{ to, ...(same ? { value, isLost: undefined } : conversion(value, type, column)) }];
  });
  const converted = columns.filter(({ isLost }) => isLost);
  const anyLost = ["0", ...converted.map(({ isLost }) => isLost)].join(" OR ");
  // The settings keep ClickHouse from trying the conversions on rows that are not carried.
  return {
    converted: converted.map(({ to }) => to),
    sql: (condition) => `INSERT INTO ${quoteName(currentName)} (${columns.map(({ to }) => quoteName(to)).join(", ")})
      SETTINGS ${fenceSetting(fence)}, query_plan_filter_push_down = 0, query_plan_merge_filters = 0
      SELECT ${columns.map(({ value }) => value).join(", ")}
      FROM (SELECT * FROM ${quoteName(old.name)} FINAL WHERE ${condition} AND ${inRegions(retained, oldLayout)})
      WHERE NOT throwIf(${anyLost})`,
  };
}
