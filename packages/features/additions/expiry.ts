// A TTL judges each stored version of a row on its own. If the newest expires first, an older one shows again.

import { splitAt, splitList } from "../../clickhouse/ddl/sql-text.ts";
import { olderThan } from "../../clickhouse/ddl/statements.ts";
import { nameList, quoteName, quoteText, safeAlias } from "../../clickhouse/quote.ts";
import { deleteRows } from "../../clickhouse/rows/deletion.ts";
import type { Target } from "../../clickhouse/target.ts";
import type { Position } from "../../engine/stream/position.ts";
import { keyColumns, metadataNames, placeColumns } from "../../engine/table/layout.ts";
import type { TargetTable } from "../../engine/table/target-table.ts";

/** A server that holds fewer years takes this for its own last day. */
const NEVER = "toDateTime64('9999-12-31 23:59:59', 6, 'UTC')";
/** Of two versions that expire together, the newer may be removed first. Far ahead, a merge will likely come sooner. */
const SOON = "now64(6) + INTERVAL 1 DAY";
const KEYS_PER_QUERY = 10_000;

/** Whether a TTL clause replaces expired rows by their sums, which only ClickHouse then holds. */
export const rollsUp = (ttl: string): boolean => splitList(ttl).some((rule) => splitAt(rule, ["GROUP"]).length > 1);

/** When a row expires under a TTL clause. It is undefined if the clause only moves or recompresses rows. */
export function expirySql(ttl: string): string | undefined {
  const times: string[] = [];
  for (const rule of splitList(ttl)) {
    const [time, ...parts] = splitAt(rule, ["TO", "RECOMPRESS", "GROUP", "DELETE", "WHERE"]);
    const part = (keyword: string): string | undefined => parts.find(({ mark }) => mark === keyword)?.text;
    if (part("TO") === undefined && part("RECOMPRESS") === undefined)
      times.push(`if(ifNull(${part("WHERE") ?? "1"}, 0), toDateTime64(${time?.text}, 6, 'UTC'), ${NEVER})`);
    // Its own lists have commas too.
    if (part("GROUP") !== undefined) break;
  }
  return times.length > 0 ? `least(${[...times, NEVER].join(", ")})` : undefined;
}

/**
 * Selects the live rows that are not hidden for as long as they last. The newest row in a place can hide the others
 * if it is a tombstone or the key's current row. That row may have expired already, and then none is.
 */
function exposedRowsSql(
  { currentName, layout }: TargetTable,
  expiry: string,
  keys: string,
  id: string,
  since: Position,
): string {
  const names = metadataNames(layout.metadataPrefix);
  const version = quoteName(names.version);
  const isDeleted = quoteName(names.isDeleted);
  const [row, dead, expires, current, top] = ["row", "dead", "expires", "current", "top"].map(safeAlias);
  const isCurrent = `NOT ${olderThan(layout, since)} AND ${version} = max(${version}) OVER (PARTITION BY ${nameList(keyColumns(layout))})`;
  return `SELECT ${row} AS id FROM (
      SELECT ${row}, ${dead}, ${expires},
        argMax((${dead} OR ${current}, ${expires}, ${row}), (${version}, ${dead})) OVER (PARTITION BY ${nameList(placeColumns(layout))}) AS ${top}
      FROM (
        SELECT ${nameList(placeColumns(layout))}, ${version}, ${id} AS ${row}, ${isDeleted} = 1 AS ${dead},
          ${expiry} AS ${expires}, ${isCurrent} AS ${current}
        FROM ${quoteName(currentName)} WHERE ${keys}))
    WHERE NOT ${dead} AND NOT (${top}.1 AND (${top}.3 = ${row} OR ${top}.2 > ${expires} OR ${top}.2 = ${expires} AND ${expires} > ${SOON}))`;
}

/**
 * Deletes the older versions that would outlive what was written from `since` on, among the rows that meet `hasKey`.
 * As a rule there are none, since a tombstone holds the time of its delete.
 */
async function deleteExposed(
  target: Target,
  table: TargetTable,
  expiry: string,
  hasKey: string,
  since: Position,
): Promise<void> {
  const version = quoteName(metadataNames(table.layout.metadataPrefix).version);
  const id = `hex(MD5(toString((${nameList(keyColumns(table.layout))}, ${version}))))`;
  const rows = await target.query<{ id: string }>(exposedRowsSql(table, expiry, hasKey, id, since));
  for (let first = 0; first < rows.length; first += KEYS_PER_QUERY) {
    const ids = rows.slice(first, first + KEYS_PER_QUERY).map((row) => quoteText(row.id));
    await deleteRows(target, table, `${hasKey} AND ${id} IN (${ids.join(", ")})`, "wait");
  }
}

/** For a write to `keys`, given as ClickHouse literals. */
export async function deleteExposedByKey(
  target: Target,
  table: TargetTable,
  { expiry, keys, since }: { expiry: string; keys: string[][]; since: Position },
): Promise<void> {
  for (let first = 0; first < keys.length; first += KEYS_PER_QUERY) {
    const some = keys.slice(first, first + KEYS_PER_QUERY).map((literals) => `(${literals.join(", ")})`);
    const hasKey = `(${nameList(keyColumns(table.layout))}) IN (${some.join(", ")}${some.length === 1 ? `, ${some[0]}` : ""})`;
    await deleteExposed(target, table, expiry, hasKey, since);
  }
}

/** For a backfill, whose rows may have arrived after the changes that replace them. */
export function deleteExposedCopies(
  target: Target,
  table: TargetTable,
  expiry: string,
  since: Position,
): Promise<void> {
  const key = nameList(keyColumns(table.layout));
  const written = `SELECT ${key} FROM ${quoteName(target.database)}.${quoteName(table.currentName)} WHERE NOT ${olderThan(table.layout, since)}`;
  return deleteExposed(target, table, expiry, `(${key}) IN (${written})`, since);
}
