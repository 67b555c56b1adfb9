// A partition may come with rows that were never published. With a key it is simply copied. With none, that would double
// the rows that the stream does bring, so its rows are asked whether they are older than the partition.

import type { TableSnapshot } from "../../engine/catalog/catalog.ts";
import type { LockBudget } from "../../postgres/connection/source.ts";
import { firstRows, probe } from "../../postgres/scan/probes.ts";

/**
 * For a table with a new file: whether that file may have come with rows, as after a rewrite. All that follows a
 * TRUNCATE is newer than the table's row in the catalog, unless the same transaction filled it again.
 */
async function mayBeRefilled(locks: LockBudget, oid: number): Promise<boolean> {
  const sql = (from: string): string =>
    `SELECT FROM ${firstRows(from)} WHERE age(xmin) >= (SELECT age(xmin) FROM pg_class WHERE oid = $1) LIMIT 1`;
  return (await probe(locks, oid, sql, [oid])) ?? true;
}

/**
 * Whether a partition may hold rows from before it was attached. The catalog row of the system column `ctid` is never
 * updated, and so names the transaction and the command that created the table. ATTACH updates the rows of all other
 * columns. If one transaction did both, only that one can have written rows, or a subtransaction between the commands.
 */
async function mayBePrefilled(locks: LockBudget, oid: number): Promise<boolean> {
  const sql = (from: string): string => `
    WITH RECURSIVE links AS (
      SELECT xmin AS xid, cmin::text::int8 AS command, inhparent FROM pg_inherits WHERE inhrelid = $1
      UNION ALL SELECT i.xmin, i.cmin::text::int8, i.inhparent FROM links JOIN pg_inherits i ON inhrelid = links.inhparent),
    born AS (SELECT xmin AS xid, cmin::text::int8 AS command,
        NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND xmin = a.xmin AND cmin = a.cmin) AS standalone
      FROM pg_attribute a WHERE attrelid = $1 AND attname = 'ctid')
    SELECT FROM ${from} t, born WHERE t.xmin = born.xid OR EXISTS (SELECT FROM links WHERE age(links.xid) < age(born.xid)
      OR born.standalone AND t.cmin::text::int8 BETWEEN born.command + 1 AND links.command - 1) LIMIT 1`;
  return (await probe(locks, oid, sql, [oid])) ?? true;
}

export async function findPrefilled(
  locks: LockBudget,
  tables: TableSnapshot[],
  found: Record<"added" | "replaced", number[]>,
): Promise<number[]> {
  const own = new Set(
    tables.flatMap(({ partitioned, partitions }) => (partitioned ? partitions.map(({ oid }) => oid) : [])),
  );
  const prefilled: number[] = [];
  for (const oid of found.replaced) if (own.has(oid) && (await mayBeRefilled(locks, oid))) prefilled.push(oid);
  for (const oid of found.added) if (own.has(oid) && (await mayBePrefilled(locks, oid))) prefilled.push(oid);
  return prefilled;
}
