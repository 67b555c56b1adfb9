import { hasKey } from "../../engine/catalog/catalog.ts";
import { type Position, versionOf } from "../../engine/stream/position.ts";
import type { Alteration } from "../../engine/table/alter-plan.ts";
import {
  keyColumns,
  type Layout,
  type LayoutColumn,
  metadataColumns,
  metadataNames,
  orderColumns,
  placeColumns,
  rowsCanMove,
  storedColumns,
} from "../../engine/table/layout.ts";
import type { FencedAlter, TargetTable } from "../../engine/table/target-table.ts";
import { nameList, quoteName, quoteText } from "../quote.ts";
import { columnType } from "./type-map.ts";

/**
 * A table's fence is a constraint whose name changes with every ALTER. An ALTER drops it by name, so it runs at
 * most once. An insert of ours names it in log_comment, so one that was held up past a change is refused.
 * Other people's inserts pass.
 */
export const FENCE_PREFIX = "walhouse_";

function fenceConstraint(fence: string): string {
  const tag = FENCE_PREFIX + fence;
  const setting = "getSetting('log_comment')";
  return `CONSTRAINT ${tag} CHECK NOT startsWith(${setting}, '${FENCE_PREFIX}') OR ${setting} = '${tag}'`;
}

export const fenceSetting = (fence: string): string => `log_comment = '${FENCE_PREFIX}${fence}'`;

/** By default ClickHouse acknowledges an insert before it is on disk, and walhouse would then delete its only copy. */
export const FSYNC_SETTINGS = ["fsync_after_insert = 1", "fsync_part_directory = 1"];
export const ENABLE_FSYNC = `MODIFY SETTING ${FSYNC_SETTINGS.join(", ")}`;

export const TABLE_FORMAT = 2;

/** Marks a table as this pipe's, and gives the version of its layout. */
export const ownerComment = (owner: string): string => `walhouse format ${TABLE_FORMAT}, pipe ${owner}`;

function definition(column: LayoutColumn): string {
  const { text, literal = text && quoteText(text) } = column.missingValue ?? {};
  return `${quoteName(column.name)} ${columnType(column)}${literal ? ` DEFAULT ${literal}` : ""}`;
}

/** ClickHouse would take the arrays `a.b` and `a.c` for one nested structure, and demand equal lengths. */
export const hasDottedArray = (columns: LayoutColumn[]): boolean =>
  columns.some((column) => column.name.includes(".") && column.target.startsWith("Array"));

/** Lets ClickHouse skip most of a table when it looks for the rows just written, and for their earlier places. */
function movesIndex(layout: Layout): string[] {
  const key = keyColumns(layout).filter(({ target }) => !target.startsWith("Array"));
  const version = { name: metadataNames(layout.metadataPrefix).version };
  return rowsCanMove(layout) ? [`INDEX walhouse_moves (${nameList([version, ...key])}) TYPE minmax GRANULARITY 1`] : [];
}

/** A part of a CREATE TABLE that is not walhouse's own. */
export type Clause =
  /** A codec, say, on a replicated column or a metadata column. */
  | { kind: "option"; column: string; sql: string }
  | { kind: "column"; column: string; sql: string }
  | { kind: "setting" | "element" | "sample" | "ttl" | "comment"; sql: string };

/** What sets one kind of walhouse's tables apart. */
export interface TableDesign {
  /** The definitions of the columns beside the replicated ones, by name. One is the version. */
  metadata: [name: string, sql: string][];
  indexes: string[];
  engine: string;
  orderBy: { name: string }[];
  /** The comment that says whose table it is. */
  mark: string;
}

export function tableSql(
  { currentName, layout, fence }: Pick<TargetTable, "currentName" | "layout" | "fence">,
  design: TableDesign,
  clauses: Clause[],
): string {
  const { version } = metadataNames(layout.metadataPrefix);
  const added = (kind: Clause["kind"]): string[] => clauses.flatMap((each) => (each.kind === kind ? each.sql : []));
  const options = Map.groupBy(clauses, (each) => each.kind === "option" && each.column);
  const mark = quoteText(design.mark);
  const [comment] = added("comment");
  function optionsOf(name: string): string[] {
    const own = options.get(name)?.map(({ sql }) => sql) ?? [];
    // A user's own comment on the table moves our mark to the version column.
    return comment && name === version ? [`COMMENT ${mark}`, ...own.filter((sql) => !sql.startsWith("COMMENT"))] : own;
  }
  const elements = [
    ...storedColumns(layout).map((column) => [definition(column), ...optionsOf(column.name)].join(" ")),
    ...design.metadata.map(([name, sql]) => [quoteName(name), sql, ...optionsOf(name)].join(" ")),
    ...clauses.flatMap((each) => (each.kind === "column" ? `${quoteName(each.column)} ${each.sql}` : [])),
    ...design.indexes,
    ...added("element"),
    fenceConstraint(fence),
  ];
  const hasNullableKey = placeColumns(layout).some(({ target, nullable }) => nullable || target.startsWith("Array"));
  const settings = [
    ...(hasDottedArray(layout.columns) ? ["share_nested_offsets = 0"] : []),
    ...(hasNullableKey ? ["allow_nullable_key = 1"] : []),
    ...added("setting"),
  ];
  return [
    `CREATE TABLE IF NOT EXISTS ${quoteName(currentName)} (${elements.join(", ")})`,
    `ENGINE = ${design.engine}`,
    ...(layout.partitionBy ? [`PARTITION BY (${layout.partitionBy})`] : []),
    `ORDER BY (${nameList(design.orderBy)})`,
    ...added("sample").map((sql) => `SAMPLE BY ${sql}`),
    ...added("ttl").map((sql) => `TTL ${sql}`),
    ...(settings.length > 0 ? [`SETTINGS ${settings.join(", ")}`] : []),
    `COMMENT ${comment ?? mark}`,
  ].join(" ");
}

export function createSql(target: TargetTable, owner: string, clauses: Clause[] = []): string {
  const { layout } = target;
  const { version, isDeleted, syncedAt, rowId } = metadataNames(layout.metadataPrefix);
  const metadata: TableDesign["metadata"] = [
    [version, "UInt128"],
    [isDeleted, "UInt8"],
    [syncedAt, "DateTime64(6, 'UTC') DEFAULT now64(6)"],
  ];
  if (!hasKey(layout)) metadata.push([rowId, "UInt128"]);
  const engine = `ReplacingMergeTree(${quoteName(version)}, ${quoteName(isDeleted)})`;
  const design = {
    metadata,
    indexes: movesIndex(layout),
    engine,
    orderBy: orderColumns(layout),
    mark: ownerComment(owner),
  };
  return tableSql(target, design, clauses);
}

export const removeCommand = (column: string): string => `DROP COLUMN IF EXISTS ${quoteName(column)}`;

export function alterCommand(alteration: Alteration, layout: Layout): string {
  switch (alteration.kind) {
    case "add": {
      const columns = storedColumns(layout);
      const previous = columns[columns.findIndex(({ name }) => name === alteration.column.name) - 1];
      return `ADD COLUMN ${definition(alteration.column)} ${previous ? `AFTER ${quoteName(previous.name)}` : "FIRST"}`;
    }
    case "modify":
      return `MODIFY COLUMN ${quoteName(alteration.column.name)} ${columnType(alteration.column)}`;
    case "remove":
      return removeCommand(alteration.name);
    case "rename":
      return `RENAME COLUMN ${quoteName(alteration.from)} TO ${quoteName(alteration.to)}`;
  }
}

export const alterSql = (table: string, commands: string[]): string =>
  `ALTER TABLE ${quoteName(table)} ${commands.join(", ")}`;

export const fencedSql = (table: string, { from, to, commands }: FencedAlter): string =>
  alterSql(table, [`DROP CONSTRAINT ${FENCE_PREFIX}${from}`, `ADD ${fenceConstraint(to)}`, ...commands]);

/** These run only while the table's fence is `fence`, and leave it as it is. */
export const whileFenceIs = (table: string, fence: string, commands: string[]): string =>
  fencedSql(table, { from: fence, to: fence, commands });

export const olderThan = (layout: Layout, position: Position): string =>
  `${quoteName(metadataNames(layout.metadataPrefix).version)} < toUInt128('${versionOf(position)}')`;

/** With `distinct` keys, ClickHouse is spared looking for rows that replace each other. */
export function insertSql({ currentName, layout, fence }: TargetTable, distinct: boolean): string {
  const metadata = metadataColumns(layout).filter((name) => name !== metadataNames(layout.metadataPrefix).syncedAt);
  const names = [...storedColumns(layout).map((column) => column.name), ...metadata].map(quoteName);
  const settings = `${fenceSetting(fence)}${distinct ? ", optimize_on_insert = 0" : ""}`;
  return `INSERT INTO ${quoteName(currentName)} (${names.join(",")}) SETTINGS ${settings} FORMAT Native`;
}
