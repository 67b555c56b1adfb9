import { setTimeout as sleep } from "node:timers/promises";
import type { Finding } from "../../common/finding.ts";
import { describeTransaction, type OpenTransaction } from "../../engine/stream/transactions.ts";
import { OPEN_TRANSACTIONS } from "../catalog/transactions.ts";
import { quoteText, type Session } from "../connection/session.ts";
import { slotName } from "../replication/slot.ts";

/** A transaction that ends between two looks this far apart is ordinary traffic. */
const SECOND_LOOK_MS = 1000;

/** Longer than the slot's creation waits. */
const STUCK_SECONDS = 60;

type Blocker = OpenTransaction & { xid: string; seconds: number | null };

/** Gives no rows once the slot is there. */
const BLOCKERS = `
  SELECT xid::text, pid, gid, database, extract(epoch FROM now() - began)::int AS seconds FROM (${OPEN_TRANSACTIONS}) open
  WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1 AND wal_status <> 'lost' AND confirmed_flush_lsn IS NOT NULL)
  ORDER BY age(open.xid) DESC`;

/** The fix is never offered as a script, since only the transaction's owner knows whether its work may be lost. */
function blockerFinding(blocker: Blocker): Finding {
  const { pid, gid, seconds } = blocker;
  const age = seconds === null ? "" : `, which began ${seconds} s ago`;
  return {
    level: gid !== null || (seconds ?? 0) >= STUCK_SECONDS ? "error" : "warning",
    message: `The slot cannot be created until the end of ${describeTransaction(blocker)}${age}`,
    fix:
      gid === null
        ? `Wait for it, or end it with SELECT pg_terminate_backend(${pid});`
        : `In that database, run COMMIT PREPARED ${quoteText(gid)}; or ROLLBACK PREPARED ${quoteText(gid)};`,
  };
}

/** A new slot waits for every transaction that has written, in any database of the server. */
export async function slotBlockerFindings(session: Session, pipe: string): Promise<Finding[]> {
  const look = (): Promise<Blocker[]> => session.query(BLOCKERS, [slotName(pipe)]);
  const first = new Set((await look()).map(({ xid }) => xid));
  if (first.size === 0) return [];
  await sleep(SECOND_LOOK_MS);
  return (await look()).filter(({ xid }) => first.has(xid)).map(blockerFinding);
}
