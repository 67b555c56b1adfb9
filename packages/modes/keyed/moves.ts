// In ClickHouse, a row replaces only those in its own place: with the same sort key, in the same partition. So when an
// update changes those values, the old place needs a tombstone. Postgres does not send them, but ClickHouse has them.

import { olderThan } from "../../clickhouse/ddl/statements.ts";
import { nameList, quoteName, safeAlias } from "../../clickhouse/quote.ts";
import { tombstonesSql } from "../../clickhouse/rows/deletion.ts";
import type { Target } from "../../clickhouse/target.ts";
import type { Position } from "../../engine/stream/position.ts";
import { keyColumns, metadataNames, placeColumns } from "../../engine/table/layout.ts";
import type { TargetTable } from "../../engine/table/target-table.ts";

/** Bounds the memory that one statement takes in ClickHouse. */
const ROWS_PER_STATEMENT = 2_000_000;

function markMovesSql(stored: TargetTable, written: string): string {
  const { currentName, layout } = stored;
  const names = metadataNames(layout.metadataPrefix);
  const [table, version, isDeleted] = [currentName, names.version, names.isDeleted].map(quoteName);
  const key = nameList(keyColumns(layout));
  const place = placeColumns(layout);
  const [last, dead, newest] = ["last", "dead", "newest"].map(safeAlias);
  const placesLeft = `(
      SELECT ${nameList(place)}, max(${version}) AS ${last}, max((${version}, ${isDeleted})).2 AS ${dead},
        max(${last}) OVER (PARTITION BY ${key}) AS ${newest}
      FROM ${table} WHERE (${key}) IN (SELECT ${key} FROM ${table} WHERE ${written}) GROUP BY ${nameList(place)})
    WHERE NOT ${dead} AND ${last} < ${newest}`;
  return tombstonesSql(stored, last as string, placesLeft, ["optimize_on_insert = 0"]);
}

/** Writes a tombstone in every place that a row has left, among the rows written from version `since` on. */
export async function markMoves(target: Target, table: TargetTable, since: Position, rows?: number): Promise<void> {
  const written = `NOT ${olderThan(table.layout, since)}`;
  const count = rows ?? (await target.count(`${quoteName(table.currentName)} WHERE ${written}`));
  const shares = Math.ceil(count / ROWS_PER_STATEMENT);
  const hash = `cityHash64(toString((${nameList(keyColumns(table.layout))})))`;
  for (let share = 0; share < shares; share++)
    await target.command(markMovesSql(table, shares > 1 ? `${written} AND ${hash} % ${shares} = ${share}` : written));
}
