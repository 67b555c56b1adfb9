import type { SourceColumn, SourceTable } from "../catalog/catalog.ts";
import { hasCode, WalhouseError } from "../errors.ts";
import { qualified } from "../settings/table-names.ts";
import { type Layout, type LayoutColumn, metadataColumns, type ValueType } from "./layout.ts";
import { refuseOverride, rowOrderOf } from "./row-order.ts";

/** What planning needs to know about ClickHouse's types. */
export interface TypeRules {
  targetType(source: ValueType, override?: string): string;
  widens(from: string, to: string): boolean;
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

/** The layout that a new ClickHouse table would get. It throws if the table or its overrides cannot work. */
export function wantedLayout(table: SourceTable, types: TypeRules): Layout {
  if (table.clash) throw new WalhouseError(table.clash.code, table.clash.message);
  if (table.doubt) refuseOverride(table, table.doubt);
  const reserved = metadataColumns(table);
  const columns: LayoutColumn[] = [];
  for (const { attnum, name, typeOid, type, notNull, excluded, typeOverride } of table.columns) {
    if (excluded && table.key.includes(attnum))
      refuseOverride(table, `${name} is a key column, and cannot be excluded or left out of \`include\``);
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
  return { columns, ...rowOrderOf(table), metadataPrefix: table.metadataPrefix };
}
