// The two small transactions by which walhouse marks a moment in the source's history.
import { parseLsn } from "../../engine/stream/position.ts";
import { endedCount, parseSnapshot } from "../../engine/stream/transactions.ts";
import type { Session } from "../connection/session.ts";

export interface Marker {
  /** A point past it, and the source's clock there. */
  lsn: bigint;
  timeMs: number;
  /** The `endedCount` of the marker and the transactions before it. */
  ended: number;
}

/** Commits a marker, which flushes every earlier commit and moves a quiet slot. */
export async function emitMarker(session: Session): Promise<Marker> {
  const { snapshot } = await session.one<{ snapshot: string }>(
    "SELECT pg_logical_emit_message(true, 'walhouse', ''), pg_current_snapshot()::text AS snapshot",
  );
  const row = await session.one<{ lsn: string; now: Date }>("SELECT pg_current_wal_flush_lsn() AS lsn, now()");
  return { lsn: parseLsn(row.lsn), timeMs: row.now.getTime(), ended: endedCount(parseSnapshot(snapshot)) + 1 };
}

export async function nextXid(session: Session): Promise<number> {
  return Number((await session.one<{ xid: string }>("SELECT pg_current_xact_id()::text AS xid")).xid);
}
