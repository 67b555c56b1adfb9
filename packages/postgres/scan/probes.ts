// What the rows of a table show of its history, where the catalog shows nothing.
import { hasCode } from "../../common/errors.ts";
import type { LockBudget } from "../connection/source.ts";
import { lockTable } from "./lock-table.ts";

/** Whether the query finds a row in the table. It is undefined if that cannot be told, as when the table is locked. */
export async function probe(
  locks: LockBudget,
  oid: number,
  sqlFor: (from: string) => string,
  values: unknown[],
): Promise<boolean | undefined> {
  try {
    return await locks.session(async (session) => {
      const table = await lockTable(session, oid, oid);
      const found = table ? await session.with(table.settings, () => session.query(sqlFor(table.from), values)) : [];
      await session.query("COMMIT");
      return found.length > 0;
    });
  } catch (error) {
    if (hasCode(error, "POSTGRES_BUSY", "POSTGRES_REJECTED")) return undefined;
    throw error;
  }
}

export const firstRows = (from: string): string => `(SELECT xmin FROM ${from} LIMIT 10000) sample`;

/**
 * Whether the table still has a row from before transaction `xid`. VACUUM FULL and CLUSTER keep each row's xmin;
 * ALTER TABLE and TRUNCATE leave no such row. A table that is locked again already proves nothing.
 */
export async function hasRowsBefore(locks: LockBudget, oid: number, xid: number): Promise<boolean> {
  const sql = (from: string): string => `SELECT FROM ${firstRows(from)} WHERE age(xmin) > age($1::text::xid) LIMIT 1`;
  return (await probe(locks, oid, sql, [xid % 2 ** 32])) ?? false;
}
