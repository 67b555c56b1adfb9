// What the rows of a table show of its history, where the catalog shows nothing.
import { hasCode } from "../../common/errors.ts";
import type { LockBudget } from "../connection/lock-budget.ts";
import { lockTable } from "./lock-table.ts";

/** Whether the query finds a row in the table. It is undefined if that cannot be told, as when the table is locked. */
async function probe(
  locks: LockBudget,
  oid: number,
  sqlFor: (from: string) => string,
  values: unknown[],
): Promise<boolean | undefined> {
  try {
    return await locks.session(async (session) => {
      const table = await lockTable(session, oid, oid);
      const found = table ? await session.query(sqlFor(table.from), values) : [];
      await session.query("COMMIT");
      return found.length > 0;
    });
  } catch (error) {
    if (hasCode(error, "POSTGRES_BUSY", "POSTGRES_REJECTED")) return undefined;
    throw error;
  }
}

const firstRows = (from: string): string => `(SELECT xmin FROM ${from} LIMIT 10000) sample`;

/**
 * Whether the table still has a row from before transaction `xid`. VACUUM FULL and CLUSTER keep each row's xmin;
 * ALTER TABLE and TRUNCATE leave no such row. A table that is locked again already proves nothing.
 */
export async function hasRowsBefore(locks: LockBudget, oid: number, xid: number): Promise<boolean> {
  const sql = (from: string): string => `SELECT FROM ${firstRows(from)} WHERE age(xmin) > age($1::text::xid) LIMIT 1`;
  return (await probe(locks, oid, sql, [xid % 2 ** 32])) ?? false;
}

/**
 * For a table with a new file: whether that file may have come with rows, as after a rewrite. All that follows a
 * TRUNCATE is newer than the table's row in the catalog, unless the same transaction filled it again.
 */
export async function mayBeRefilled(locks: LockBudget, oid: number): Promise<boolean> {
  const sql = (from: string): string =>
    `SELECT FROM ${firstRows(from)} WHERE age(xmin) >= (SELECT age(xmin) FROM pg_class WHERE oid = $1) LIMIT 1`;
  return (await probe(locks, oid, sql, [oid])) ?? true;
}

/**
 * Whether a partition may hold rows from before it was attached. The catalog row of the system column `ctid` is never
 * updated, and so names the transaction and the command that created the table. ATTACH updates the rows of all other
 * columns. If one transaction did both, only that one can have written rows, or a subtransaction between the commands.
 */
export async function mayBePrefilled(locks: LockBudget, oid: number): Promise<boolean> {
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
