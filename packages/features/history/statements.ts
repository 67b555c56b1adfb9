// The table NAME__history, and the parts that its statements share.

import { type Clause, fenceSetting, type TableDesign, tableSql } from "../../clickhouse/ddl/statements.ts";
import { nameList, quoteName, selectSql } from "../../clickhouse/quote.ts";
import { keyRanges, type Limit } from "../../clickhouse/rows/key-ranges.ts";
import type { Target } from "../../clickhouse/target.ts";
import { type Position, versionOf } from "../../engine/stream/position.ts";
import { keyColumns, type Layout, type LayoutColumn, storedColumns } from "../../engine/table/layout.ts";
import { HISTORY_FORMAT, type History, historyColumns, type Span, tableNameOf } from "./state.ts";

export const OPERATIONS = ["copy", "insert", "update", "delete", "truncate"] as const;
export type Operation = (typeof OPERATIONS)[number];

const TIME = "DateTime64(6, 'UTC')";

export const timeSql = (microseconds: number | string): string =>
  `fromUnixTimestamp64Micro(toInt64(${microseconds}), 'UTC')`;
export const versionSql = (position: Position): string => `toUInt128('${versionOf(position)}')`;

export const nameOf = ({ name }: LayoutColumn): string => quoteName(name);

/** The quoted names of history's own columns. */
export function ownColumns({ metadataPrefix }: Layout): ReturnType<typeof historyColumns> {
  const { version, committedAt, operation } = historyColumns(metadataPrefix);
  return { version: quoteName(version), committedAt: quoteName(committedAt), operation: quoteName(operation) };
}

/** The columns that tell rows apart, with the exact text of any value that does not fit them. */
export const identityColumns = (layout: Layout, key = layout.key): LayoutColumn[] =>
  storedColumns({ columns: keyColumns({ ...layout, key }) });

export const markOf = (owner: string): string => `walhouse history format ${HISTORY_FORMAT}, pipe ${owner}`;

export function createSql(name: string, layout: Layout, fence: string, owner: string, clauses: Clause[] = []): string {
  const { version, committedAt, operation } = historyColumns(layout.metadataPrefix);
  const design: TableDesign = {
    metadata: [
      [version, "UInt128"],
      [committedAt, TIME],
      [operation, "LowCardinality(String)"],
    ],
    // Every insert looks for the latest changes, which this spares the older parts.
    indexes: [`INDEX walhouse_recent (${quoteName(version)}, ${quoteName(committedAt)}) TYPE minmax GRANULARITY 4`],
    engine: "MergeTree",
    orderBy: [...keyColumns(layout), { name: version }],
    mark: markOf(owner),
  };
  return tableSql({ currentName: name, layout, fence }, design, clauses);
}

/** Every statement that adds rows leaves out those that are there already. That holds only if no two run at once. */
export const writerName = ({ fence }: Pick<History, "fence">): string => `walhouse-history-${fence}`;

/** What a row has in a column for which it has no value. */
export const blankOf = ({ target }: LayoutColumn): string => (target.startsWith("Array") ? "[]" : "NULL");

/** `valueOf` gives each column's value, and `stamps` those of history's own. */
export function insertSql(
  { name, layout, fence }: Pick<History, "name" | "layout" | "fence">,
  valueOf: (column: LayoutColumn) => string,
  stamps: ReturnType<typeof historyColumns>,
  from: string,
): string {
  const columns = storedColumns(layout);
  const { version, committedAt, operation } = ownColumns(layout);
  return `INSERT INTO ${quoteName(tableNameOf(name))} (${nameList(columns)}, ${version}, ${committedAt}, ${operation})
    SETTINGS ${fenceSetting(fence)}
    SELECT ${columns.map(valueOf).join(", ")}, ${stamps.version}, ${stamps.committedAt}, ${stamps.operation} FROM ${from}`;
}

/** Of a key's versions, the last one's value. In a tuple, NULL is not passed over. */
export const lastValue = (layout: Layout, value: string): string =>
  `tupleElement(argMax(tuple(${value}), ${ownColumns(layout).version}), 1)`;

export const isLive = (layout: Layout): string =>
  `${lastValue(layout, ownColumns(layout).operation)} NOT IN ('delete', 'truncate')`;

/**
 * What follows FROM in a query with one group for each key, of the versions that meet `condition`. Those from before
 * `baseUs` are left out, since a TTL may have taken the deletes that ended them.
 */
export function byKey(
  { name, layout }: History,
  { firstVersion, baseUs }: Pick<Span, "firstVersion" | "baseUs">,
  condition: string,
): string {
  const { version, committedAt } = ownColumns(layout);
  return `${quoteName(tableNameOf(name))}
    WHERE ${version} >= ${versionSql(firstVersion)} AND ${committedAt} >= ${timeSql(baseUs)} AND ${condition}
    GROUP BY ${nameList(identityColumns(layout))}`;
}

/** The same, for the rows that were live at version `at`. */
export function liveRows(history: History, at: Position, baseUs: number, condition: string): string {
  const { layout, firstVersion } = history;
  const until = `${ownColumns(layout).version} <= ${versionSql(at)} AND ${condition}`;
  return `${byKey(history, { firstVersion, baseUs }, until)} HAVING ${isLive(layout)}`;
}

/** The earliest or the latest commit time, in microseconds, of the changes that meet `condition`, if any do. */
export async function commitTimeUs(
  target: Target,
  { name, layout }: Pick<History, "name" | "layout">,
  which: "min" | "max",
  condition = "1",
): Promise<number | undefined> {
  const us = `toString(toUnixTimestamp64Micro(${which}OrNull(${ownColumns(layout).committedAt})))`;
  const [row] = await target.query<{ us: string | null }>(
    selectSql({ us }, `${quoteName(tableNameOf(name))} WHERE ${condition}`),
  );
  return row?.us ? Number(row.us) : undefined;
}

/** Bounds the memory that one statement takes in ClickHouse. */
const ROWS_PER_STATEMENT = 1_000_000;

/** Ranges of the key, each with about as many rows of `table` as one statement can take. */
export function rangesOf(target: Target, table: string, layout: Layout, start?: Limit): ReturnType<typeof keyRanges> {
  const { version } = historyColumns(layout.metadataPrefix);
  const byVersion: LayoutColumn = {
    attnum: 0,
    name: version,
    target: "UInt128",
    nullable: false,
    typeOid: 0,
    dropped: false,
    source: { base: "int8", typmod: -1 },
  };
  const ordered = layout.key.length > 0 ? layout : { ...layout, columns: [byVersion], key: [0] };
  return keyRanges((sql) => target.query(sql), { name: table, layout: ordered }, ROWS_PER_STATEMENT, start);
}
