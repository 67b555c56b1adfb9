import type { SourceColumn, SourceTable } from "../catalog/catalog.ts";
import { hasCode, WalhouseError } from "../errors.ts";
import { qualified } from "../settings/table-names.ts";
import { type Layout, type LayoutColumn, metadataNames, type ValueType } from "./layout.ts";

/** What planning needs to know about ClickHouse's types. */
export interface TypeRules {
  targetType(source: ValueType, override?: string): string;
  widens(from: string, to: string): boolean;
  isReserved(columnName: string): boolean;
}

const STALE = "so a changed or deleted row would leave a stale duplicate";

function refuse(table: SourceTable, message: string): never {
  throw new WalhouseError("OVERRIDE_INVALID", `${qualified(table)}: ${message}`);
}

function sortingKey(table: SourceTable, key: LayoutColumn[]): number[] {
  const names = table.orderBy ?? key.map((column) => column.name);
  const omitted = key.find((column) => !names.includes(column.name));
  const attnums = [...new Set(names)].map(
    (name) =>
      key.find((column) => column.name === name)?.attnum ??
      refuse(table, `orderBy names ${name}, which is no key column, ${STALE}`),
  );
  if (omitted)
    refuse(table, `orderBy omits the key column ${omitted.name}, so different rows would replace each other`);
  return attnums;
}

/** A function name, a column name (plain or quoted), a number or simple string, an operator, or anything else. */
const TOKEN =
  /([A-Za-z_]\w*\s*\()|([\p{L}_][\p{L}\w]*)|`([^`\\]+)`|"([^"\\]+)"|(\d+|'[\w /:+-]*'|[\s(),+%]|[*/-](?![*/-]))|(.)/gsu;

function checkPartitionBy(table: SourceTable, expression: string, key: LayoutColumn[]): void {
  let depth = 0;
  for (const [token, call, plain, ticked, quoted, , stray] of expression.matchAll(TOKEN)) {
    const name = plain ?? ticked ?? quoted;
    depth += call || token === "(" ? 1 : token === ")" ? -1 : 0;
    if (stray || depth < 0) refuse(table, `partitionBy cannot hold "${token}" there`);
    if (name && !key.some((column) => column.name === name))
      refuse(table, `partitionBy uses ${name}, which is no key column, ${STALE}`);
  }
  if (depth !== 0) refuse(table, "partitionBy lacks a closing bracket");
}

function targetTypeOf(
  table: SourceTable,
  { name, type, typeOverride }: Pick<SourceColumn, "name" | "type" | "typeOverride">,
  types: TypeRules,
): string {
  try {
    return types.targetType(type, typeOverride);
  } catch (error) {
    if (hasCode(error, "OVERRIDE_INVALID")) refuse(table, `column ${name}: ${error.message}`);
    throw error;
  }
}

/** The layout that a new ClickHouse table would get. It throws if the table or its overrides cannot work. */
export function wantedLayout(table: SourceTable, types: TypeRules): Layout {
  if (table.clash) throw new WalhouseError(table.clash.code, table.clash.message);
  if (table.doubt) refuse(table, table.doubt);
  const reserved = Object.values(metadataNames(table.metadataPrefix));
  const columns: LayoutColumn[] = [];
  for (const { attnum, name, typeOid, type, notNull, excluded, typeOverride } of table.columns) {
    if (excluded && table.key.includes(attnum))
      refuse(table, `${name} is a key column, and cannot be excluded or left out of \`include\``);
    if (excluded) continue;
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
    columns.push({ attnum, name, typeOid, source: type, target, nullable: !notNull, dropped: false });
  }
  const key = table.key.flatMap((attnum) => columns.filter((column) => column.attnum === attnum));
  if (table.partitionBy) checkPartitionBy(table, table.partitionBy, key);
  return { columns, key: sortingKey(table, key), partitionBy: table.partitionBy, metadataPrefix: table.metadataPrefix };
}
