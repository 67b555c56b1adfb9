// In ClickHouse, a row replaces only those in its own place: with the same sort key, in the same partition. So when an
// update changes those values, the old place needs a tombstone. Postgres does not send them, but ClickHouse has them.

import { fenceSetting, olderThan } from "../../clickhouse/ddl/statements.ts";
import { nameList, quoteName, safeAlias } from "../../clickhouse/quote.ts";
import type { Target } from "../../clickhouse/target.ts";
import type { Position } from "../../engine/stream/position.ts";
import { keyColumns, metadataNames, placeColumns, timeColumns } from "../../engine/table/layout.ts";
import type { TargetTable } from "../../engine/table/target-table.ts";

/** Bounds the memory that one statement takes in ClickHouse. */
const ROWS_PER_STATEMENT = 2_000_000;

/**
 * Each tombstone gets the version just above the row that it hides, which is below that of any later change. So the
 * statement is harmless to repeat, and a row that returns to an old place outranks the tombstone there.
 */
function tombstonesSql({ currentName, layout, fence }: TargetTable, written: string): string {
  const names = metadataNames(layout.metadataPrefix);
  const [table, version, isDeleted] = [currentName, names.version, names.isDeleted].map(quoteName);
  const key = nameList(keyColumns(layout));
  const place = placeColumns(layout);
  const times = timeColumns(layout).filter((column) => !place.includes(column));
  const [last, dead, newest] = ["last", "dead", "newest"].map(safeAlias);
  return `INSERT INTO ${table} (${nameList([...place, ...times])}, ${version}, ${isDeleted})
    SETTINGS ${fenceSetting(fence)}, optimize_on_insert = 0
    SELECT ${[nameList(place), ...times.map(() => "now64(6)")].join(", ")}, ${last} + 1, 1 FROM (
      SELECT ${nameList(place)}, max(${version}) AS ${last}, max((${version}, ${isDeleted})).2 AS ${dead},
        max(${last}) OVER (PARTITION BY ${key}) AS ${newest}
      FROM ${table} WHERE (${key}) IN (SELECT ${key} FROM ${table} WHERE ${written}) GROUP BY ${nameList(place)})
    WHERE NOT ${dead} AND ${last} < ${newest}`;
}

/** Writes a tombstone in every place that a row has left, among the rows written from version `since` on. */
export async function markMoves(target: Target, table: TargetTable, since: Position, rows?: number): Promise<void> {
  const written = `NOT ${olderThan(table.layout, since)}`;
  const count = rows ?? (await target.count(`${quoteName(table.currentName)} WHERE ${written}`));
  const shares = Math.ceil(count / ROWS_PER_STATEMENT);
  const hash = `cityHash64(toString((${nameList(keyColumns(table.layout))})))`;
  for (let share = 0; share < shares; share++)
    await target.command(tombstonesSql(table, shares > 1 ? `${written} AND ${hash} % ${shares} = ${share}` : written));
}
