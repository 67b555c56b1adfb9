import type { OpenTransaction } from "../../engine/stream/transactions.ts";
import type { Session } from "../connection/session.ts";

/** Any role sees every session's process id and transaction id. Only a privileged one sees when another's began. */
export const OPEN_TRANSACTIONS = `
  SELECT backend_xid AS xid, pid, NULL AS gid, datname AS database, xact_start AS began FROM pg_stat_activity
    WHERE backend_xid IS NOT NULL AND pid <> pg_backend_pid()
  UNION ALL SELECT transaction, NULL, gid, database, prepared FROM pg_prepared_xacts`;

/** The transactions of the whole server that have written and not ended, the oldest first. */
export function openTransactions(session: Session): Promise<(OpenTransaction & { seconds: number | null })[]> {
  return session.query(
    `SELECT pid, gid, database, extract(epoch FROM now() - began)::int AS seconds FROM (${OPEN_TRANSACTIONS}) open ORDER BY age(xid) DESC`,
  );
}

/** Every transaction holds a lock on its own virtual id, which any role may see. Background workers have no user. */
const BUSY_SESSIONS = `SELECT now(), ARRAY(SELECT DISTINCT pid FROM pg_locks JOIN pg_stat_activity USING (pid)
  WHERE locktype = 'virtualxid' AND datname = current_database() AND usesysid IS NOT NULL AND pid <> pg_backend_pid()
    AND NOT (usename = current_user AND application_name = current_setting('application_name'))) AS busy`;

/** The process ids of the database's sessions that are in a transaction, other than walhouse's own. */
export async function busySessions(session: Session): Promise<{ timeMs: number; busy: number[] }> {
  const { now, busy } = await session.one<{ now: Date; busy: number[] }>(BUSY_SESSIONS);
  return { timeMs: now.getTime(), busy };
}
