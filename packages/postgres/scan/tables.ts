import type { OpenTransaction } from "../../engine/stream/transactions.ts";
import { OPEN_TRANSACTIONS } from "../catalog/transactions.ts";
import type { Session } from "../connection/session.ts";
import { TREE } from "./lock-table.ts";

export interface PartitionSize {
  oid: number;
  filenode: number;
  pages: number;
  /** With TOAST. */
  bytes: number;
}

/** With its partitions and TOAST. It waits for a migration's lock. */
export async function tableBytes(session: Session, root: number): Promise<number> {
  const sql = `${TREE} SELECT coalesce(sum(pg_table_size(oid)), 0)::float8 AS bytes FROM tree`;
  return (await session.one<{ bytes: number }>(sql, [root])).bytes;
}

/** The partitions that `root` has now: all of them, or those of `only`. */
export function partitionSizes(session: Session, root: number, only?: number[]): Promise<PartitionSize[]> {
  return session.query<PartitionSize>(
    `${TREE} SELECT oid, (pg_relation_size(oid) / current_setting('block_size')::int)::float8 AS pages,
       pg_table_size(oid)::float8 AS bytes, relfilenode AS filenode
     FROM tree JOIN pg_class USING (oid) WHERE relkind IN ('r', 'm') AND ($2::oid[] IS NULL OR oid = ANY($2)) ORDER BY oid`,
    [root, only],
  );
}

/**
 * The transactions that began before `xid`, have written to the table, and have not ended. They are told by their own
 * ids, which a prepared transaction keeps through a restart. Those ids wrap around, so a full one is compared too.
 */
export function writersOf(session: Session, root: number, xid: number): Promise<OpenTransaction[]> {
  return session.query(
    `${TREE}, locks AS MATERIALIZED (TABLE pg_locks)
     SELECT DISTINCT open.pid, gid, open.database FROM locks held
     JOIN locks own ON own.virtualtransaction = held.virtualtransaction AND own.locktype = 'transactionid' AND own.granted
     JOIN (${OPEN_TRANSACTIONS}) open ON open.xid = own.transactionid
     WHERE held.relation IN (TABLE tree) AND held.granted AND held.mode = 'RowExclusiveLock' AND open.database = current_database()
       AND age(open.xid) > age($2::text::xid) AND pg_snapshot_xmin(pg_current_snapshot())::text::int8 < $3`,
    [root, xid % 2 ** 32, xid],
  );
}

/** Estimates, by the last ANALYZE or by the counters. A table whose own file is empty has no bytes. */
export const tableStatistics = (
  session: Session,
  partitions: number[],
): Promise<{ oid: number; rows: number; bytes: number }[]> =>
  session.query(
    `SELECT oid, greatest(reltuples::int8, pg_stat_get_live_tuples(oid))::float8 AS rows,
       CASE WHEN pg_relation_size(oid) > 0 THEN pg_table_size(oid) ELSE 0 END::float8 AS bytes
     FROM pg_class WHERE oid = ANY($1)`,
    [partitions],
  );
