import type { TableSnapshot } from "../../engine/catalog/catalog.ts";
import type { Session } from "../../postgres/connection/session.ts";

/**
 * A crash discards all statistics, and so gives the archiver's a new time of reset. Resetting one table's counters
 * gives the database's one. Without `track_counts`, nothing is counted, and no two readings are alike.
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

/** Adds Postgres's counters to the readings of the tables that have no key. */
export async function withCounters(session: Session, tables: TableSnapshot[]): Promise<TableSnapshot[]> {
  const oids = tables.flatMap(({ keyless, leaves }) => (keyless ? leaves.map(({ oid }) => oid) : []));
  if (oids.length === 0) return tables;
  const rows = await session.query<{ oid: number; inserted: number; changed: number }>(COUNTERS, [oids]);
  const { since } = await session.one<{ since: string }>(COUNTED_SINCE);
  const counters = new Map(rows.map((row) => [row.oid, row]));
  return tables.map((table) => {
    const { keyless } = table;
    if (!keyless) return table;
    const leaves = table.leaves.map((leaf) => {
      const { inserted = 0, changed = 0 } = counters.get(leaf.oid) ?? {};
      return { ...leaf, writes: keyless.appends ? changed : changed + inserted };
    });
    return { ...table, leaves, keyless: { ...keyless, countedSince: since } };
  });
}
