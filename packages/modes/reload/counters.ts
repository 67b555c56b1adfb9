// Postgres counts the rows that are inserted, updated and deleted in each table. Where the stream cannot bring a change,
// these counters are the only sign of it.

import * as z from "zod/mini";
import { validate } from "../../common/stored.ts";
import type { SourceTable, TableSnapshot } from "../../engine/catalog/catalog.ts";
import type { Session } from "../../postgres/connection/session.ts";

/**
 * A crash discards all statistics, and so gives the archiver's a new time of reset. Resetting one table's counters
 * gives the database's one. Without `track_counts`, nothing is counted, and no two snapshots get the same value.
 */
const COUNTED_SINCE = `
  SELECT CASE WHEN current_setting('track_counts')::bool
    THEN concat_ws(' ', (pg_stat_get_archiver()).stats_reset, pg_stat_get_db_stat_reset_time(oid))
    ELSE clock_timestamp()::text END AS since
  FROM pg_database WHERE datname = current_database()`;

const COUNTERS = `
  SELECT oid, pg_stat_get_tuples_inserted(oid)::float8 AS inserted,
    (pg_stat_get_tuples_updated(oid) + pg_stat_get_tuples_deleted(oid))::float8 AS changed
  FROM unnest($1::oid[]) oid`;

export const counted = z.object({
  /** Changes whenever the counters may have missed something, as in a crash or a reset. */
  since: z.string(),
  /** By partition, how many rows have been changed in ways that the stream does not bring. */
  writes: z.record(z.number(), z.number()),
});

export async function readCounters(
  session: Session,
  tables: TableSnapshot[],
  countsInserts: boolean,
): Promise<Map<number, unknown>> {
  const oids = tables.flatMap(({ partitions }) => partitions.map(({ oid }) => oid));
  const rows = await session.query<{ oid: number; inserted: number; changed: number }>(COUNTERS, [oids]);
  const { since } = await session.one<{ since: string }>(COUNTED_SINCE);
  const writes = new Map(rows.map(({ oid, inserted, changed }) => [oid, changed + (countsInserts ? inserted : 0)]));
  const evidenceOf = ({ partitions }: TableSnapshot): z.infer<typeof counted> => ({
    since,
    writes: Object.fromEntries(partitions.map(({ oid }) => [oid, writes.get(oid) ?? 0])),
  });
  return new Map(tables.map((table) => [table.oid, evidenceOf(table)]));
}

/** Whether the counters show a change between two snapshots, or may have missed one. */
export function countersMoved(before: SourceTable, now: TableSnapshot): boolean {
  const [was, is] = [before, now].map(({ evidence }) => validate(z.optional(counted), evidence));
  return (
    was?.since !== is?.since || now.partitions.some(({ oid }) => (was?.writes[oid] ?? 0) !== (is?.writes[oid] ?? 0))
  );
}
