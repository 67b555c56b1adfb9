import { hasCode, toError, WalhouseError } from "../../common/errors.ts";
import { expressionTokens } from "../../settings/overrides.ts";
import { qualified } from "../../settings/table-names.ts";
import type { SourceColumn, SourceTable, ValueType } from "../catalog/catalog.ts";
import { type ColumnFormat, type Layout, type LayoutColumn, metadataColumns } from "./layout.ts";

/** What planning needs to know about ClickHouse's types. */
export interface TypeRules {
  targetType(source: ValueType, override?: string): string;
  widens(from: ColumnFormat, to: ColumnFormat): boolean;
  isReserved(columnName: string): boolean;
}

function targetTypeOf(
  table: SourceTable,
  { name, type, typeOverride }: Pick<SourceColumn, "name" | "type" | "typeOverride">,
  types: TypeRules,
): string {
  try {
    return types.targetType(type, typeOverride);
  } catch (error) {
    if (hasCode(error, "OVERRIDE_INVALID")) refuseOverride(table, `column ${name}: ${error.message}`);
    throw error;
  }
}

const HASH_TYPE: ValueType = { base: "text", typmod: -1 };

/** Rows are looked up in Postgres by their keys, which a hash cannot give back. */
export const hashedKeyColumn = (table: SourceTable, name: string): WalhouseError =>
  new WalhouseError("OVERRIDE_INVALID", `${qualified(table)}: ${name} is a key column, and cannot be hashed`);

/** The layout that a new ClickHouse table would get. It throws if the table or its overrides cannot work. */
export function wantedLayout(table: SourceTable, types: TypeRules): Layout {
  if (table.clash) throw toError(table.clash);
  if (table.doubt) refuseOverride(table, table.doubt);
  const reserved = metadataColumns(table);
  const columns: LayoutColumn[] = [];
  for (const column of table.columns) {
    const { attnum, name, typeOid, notNull, excluded, hashedWith, typeOverride } = column;
    const type = hashedWith ? HASH_TYPE : column.type;
    if (excluded && table.key.includes(attnum))
      refuseOverride(table, `${name} is a key column, and cannot be excluded or left out of \`include\``);
    if (excluded) continue;
    if (hashedWith && table.key.includes(attnum)) throw hashedKeyColumn(table, name);
    if (reserved.includes(name)) {
      const message = `Column ${name} of ${qualified(table)} has the name of a metadata column (see metadataPrefix)`;
      throw new WalhouseError("NAME_CLASH", message);
    }
    if (types.isReserved(name))
      throw new WalhouseError(
        "NAME_CLASH",
        `Column ${name} of ${qualified(table)} has a name that ClickHouse reserves`,
      );
    const target = targetTypeOf(table, { name, type, typeOverride }, types);
    columns.push({
      attnum,
      name,
      typeOid,
      source: type,
      target,
      nullable: !notNull,
      dropped: false,
      ...(hashedWith && { hashedWith }),
    });
  }
  return { columns, ...rowOrderOf(table), metadataPrefix: table.metadataPrefix };
}

// What `orderBy` and `partitionBy` mean for a layout.

function refuseOverride(table: SourceTable, message: string): never {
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
function rowOrderOf(table: SourceTable): Pick<Layout, "key" | "sortKey" | "partitionBy" | "partitionColumns"> {
  const named = table.rules.orderBy?.map((name) => columnNamed(table, name, "orderBy").attnum) ?? [];
  const sortKey = [...new Set([...named, ...table.key])];
  const isKey = (attnum: number): boolean => table.key.includes(attnum);
  const partitioning = table.rules.partitionBy ? readPartitionBy(table, table.rules.partitionBy) : undefined;
  const partitionColumns = partitioning?.columns.filter((attnum) => !isKey(attnum));
  return {
    key: sortKey.filter(isKey),
    sortKey: sortKey.every(isKey) ? undefined : sortKey,
    partitionBy: partitioning?.sql,
    partitionColumns: partitionColumns?.length ? partitionColumns : undefined,
  };
}
