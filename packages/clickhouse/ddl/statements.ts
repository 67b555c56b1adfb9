import { type Position, versionOf } from "../../core/stream/position.ts";
import type { Alteration } from "../../core/table/alter-plan.ts";
import { keyColumns, type Layout, type LayoutColumn, metadataNames } from "../../core/table/layout.ts";
import type { FencedAlter, TargetTable } from "../../core/table/target-table.ts";
import { quoteName, quoteText } from "../quote.ts";
import { columnType } from "./type-map.ts";

/**
 * A table's fence is a constraint whose name changes with every ALTER. An ALTER drops it by name, so it runs at
 * most once. An insert of ours names it in log_comment, so one that was held up past a change is refused.
 * Other people's inserts pass.
 */
export const FENCE_PREFIX = "walhouse_";

function fenceConstraint(fence: string): string {
  const [tag, setting] = [FENCE_PREFIX + fence, "getSetting('log_comment')"];
  return `CONSTRAINT ${tag} CHECK NOT startsWith(${setting}, '${FENCE_PREFIX}') OR ${setting} = '${tag}'`;
}

/** Marks a table as this pipe's, and gives the version of its layout. */
export const ownerComment = (owner: string): string => `walhouse format 1, pipe ${owner}`;

const definition = (column: LayoutColumn): string =>
  `${quoteName(column.name)} ${columnType(column)}${column.missingValue ? ` DEFAULT ${column.missingValue.literal}` : ""}`;

/** ClickHouse would take the arrays `a.b` and `a.c` for one nested structure, and demand equal lengths. */
export const hasDottedArray = (columns: LayoutColumn[]): boolean =>
  columns.some((column) => column.name.includes(".") && column.target.startsWith("Array"));

export function createSql({ currentName, layout, fence }: TargetTable, owner: string): string {
  const names = metadataNames(layout.metadataPrefix);
  const [version, isDeleted] = [quoteName(names.version), quoteName(names.isDeleted)];
  const elements = [
    ...layout.columns.map(definition),
    `${version} UInt128`,
    `${isDeleted} UInt8`,
    `${quoteName(names.syncedAt)} DateTime64(6, 'UTC') DEFAULT now64(6)`,
    fenceConstraint(fence),
  ];
  const settings = [
    ...(hasDottedArray(layout.columns) ? ["share_nested_offsets = 0"] : []),
    ...(keyColumns(layout).some((column) => column.target.startsWith("Array")) ? ["allow_nullable_key = 1"] : []),
  ];
  return [
    `CREATE TABLE IF NOT EXISTS ${quoteName(currentName)} (${elements.join(", ")})`,
    `ENGINE = ReplacingMergeTree(${version}, ${isDeleted})`,
    ...(layout.partitionBy ? [`PARTITION BY (${layout.partitionBy})`] : []),
    `ORDER BY (${keyColumns(layout)
      .map((column) => quoteName(column.name))
      .join(", ")})`,
    ...(settings.length > 0 ? [`SETTINGS ${settings.join(", ")}`] : []),
    `COMMENT ${quoteText(ownerComment(owner))}`,
  ].join(" ");
}

export function alterCommand(alteration: Alteration, { columns }: Layout): string {
  switch (alteration.kind) {
    case "add": {
      const previous = columns[columns.indexOf(alteration.column) - 1];
      return `ADD COLUMN ${definition(alteration.column)} ${previous ? `AFTER ${quoteName(previous.name)}` : "FIRST"}`;
    }
    case "modify":
      return `MODIFY COLUMN ${quoteName(alteration.column.name)} ${columnType(alteration.column)}`;
    case "remove":
      return `DROP COLUMN ${quoteName(alteration.name)}`;
    case "rename":
      return `RENAME COLUMN ${quoteName(alteration.from)} TO ${quoteName(alteration.to)}`;
  }
}

export const alterSql = (table: string, commands: string[]): string =>
  `ALTER TABLE ${quoteName(table)} ${commands.join(", ")}`;

export const fencedSql = (table: string, { from, to, commands }: FencedAlter): string =>
  alterSql(table, [`DROP CONSTRAINT ${FENCE_PREFIX}${from}`, `ADD ${fenceConstraint(to)}`, ...commands]);

export const olderThan = (layout: Layout, position: Position): string =>
  `${quoteName(metadataNames(layout.metadataPrefix).version)} < toUInt128('${versionOf(position)}')`;

/** With `distinct` keys, ClickHouse is spared looking for rows that replace each other. */
export function insertSql({ currentName, layout, fence }: TargetTable, distinct: boolean): string {
  const { version, isDeleted } = metadataNames(layout.metadataPrefix);
  const names = [...layout.columns.map((column) => column.name), version, isDeleted].map(quoteName);
  const settings = `log_comment = '${FENCE_PREFIX}${fence}'${distinct ? ", optimize_on_insert = 0" : ""}`;
  return `INSERT INTO ${quoteName(currentName)} (${names.join(",")}) SETTINGS ${settings} FORMAT Native`;
}
