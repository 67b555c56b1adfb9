// What `orderBy` and `partitionBy` mean for a layout.
import type { SourceTable } from "../catalog/catalog.ts";
import { WalhouseError } from "../errors.ts";
import { expressionTokens } from "../settings/expression.ts";
import { qualified } from "../settings/table-names.ts";
import type { Layout } from "./layout.ts";

export function refuseOverride(table: SourceTable, message: string): never {
  throw new WalhouseError("OVERRIDE_INVALID", `${qualified(table)}: ${message}`);
}

/** A name in the settings follows its column through renames, unless another column has taken it. */
function columnNamed(table: SourceTable, name: string, setting: string): { attnum: number; name: string } {
  const column =
    table.columns.find((each) => each.name === name) ?? table.columns.find(({ knownAs }) => knownAs.includes(name));
  if (!column) refuseOverride(table, `${setting} names ${name}, and the table has no such column`);
  if (column.excluded) refuseOverride(table, `${setting} names ${name}, which is not replicated`);
  return column;
}

const quoted = (name: string): string => `\`${name.replace(/[\\`]/g, "\\$&")}\``;

function readPartitionBy(table: SourceTable, expression: string): { sql: string; columns: number[] } {
  const columns = new Set<number>();
  let depth = 0;
  const parts = expressionTokens(expression).map(({ kind, text, name = "" }) => {
    depth += text.endsWith("(") ? 1 : text === ")" ? -1 : 0;
    if (kind === "stray" || depth < 0) refuseOverride(table, `partitionBy cannot hold "${text}" there`);
    if (kind !== "column") return text;
    const column = columnNamed(table, name, "partitionBy");
    columns.add(column.attnum);
    return column.name === name ? text : quoted(column.name);
  });
  if (depth !== 0) refuseOverride(table, "partitionBy lacks a closing bracket");
  return { sql: parts.join(""), columns: [...columns] };
}

/** Key columns that `orderBy` lacks are appended, or different rows would replace each other. */
export function rowOrderOf(table: SourceTable): Pick<Layout, "key" | "sortKey" | "partitionBy" | "partitionColumns"> {
  const named = table.orderBy?.map((name) => columnNamed(table, name, "orderBy").attnum) ?? [];
  const sortKey = [...new Set([...named, ...table.key])];
  const isKey = (attnum: number): boolean => table.key.includes(attnum);
  const partitioning = table.partitionBy ? readPartitionBy(table, table.partitionBy) : undefined;
  const partitionColumns = partitioning?.columns.filter((attnum) => !isKey(attnum));
  return {
    key: sortKey.filter(isKey),
    sortKey: sortKey.every(isKey) ? undefined : sortKey,
    partitionBy: partitioning?.sql,
    partitionColumns: partitionColumns?.length ? partitionColumns : undefined,
  };
}
