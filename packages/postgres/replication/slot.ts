import { hasCode, WalhouseError } from "../../common/errors.ts";
import type { Timeline } from "../../engine/stream/checkpoints.ts";
import { formatLsn, parseLsn } from "../../engine/stream/position.ts";
import { describeTransaction, endedCount, parseSnapshot } from "../../engine/stream/transactions.ts";
import { openTransactions } from "../catalog/transactions.ts";
import type { Session } from "../connection/session.ts";

export interface Slot {
  /** Whether Postgres has invalidated it, or not finished making it. */
  lost: boolean;
  confirmedLsn: bigint;
  restartLsn: bigint;
  heldBytes: number;
  /** Whether it must be read soon, even with nothing in it, or `idle_replication_slot_timeout` invalidates it. */
  expiring: boolean;
}

/** Other tools name their slots after the database, and take over one that is there. A pipe is often named so too. */
export const slotName = (pipe: string): string => `walhouse_${pipe}`;

const SLOT = `
  SELECT database = current_database() AND plugin = 'pgoutput' AS ours, database,
    wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL AS lost,
    confirmed_flush_lsn AS confirmed, restart_lsn AS restart, coalesce(pg_current_wal_lsn() - restart_lsn, 0)::float8 AS held,
    now() - (to_jsonb(s) ->> 'inactive_since')::timestamptz
      > nullif(current_setting('idle_replication_slot_timeout', true), '0')::interval / 4 AS expiring
  FROM pg_replication_slots s WHERE slot_name = $1`;

export async function readSlot(session: Session, pipe: string): Promise<Slot | undefined> {
  type Row = {
    ours: boolean | null;
    database: string | null;
    lost: boolean | null;
    confirmed: string | null;
    restart: string | null;
    held: number;
    expiring: boolean | null;
  };
  const [row] = await session.query<Row>(SLOT, [slotName(pipe)]);
  if (!row) return undefined;
  if (!row.ours) {
    const message = `The slot ${slotName(pipe)} belongs to something else (database ${row.database ?? "none"}); give this pipe another "name"`;
    throw new WalhouseError("SETTINGS_INVALID", message);
  }
  const confirmedLsn = parseLsn(row.confirmed ?? "0/0");
  const restartLsn = parseLsn(row.restart ?? "0/0");
  const lost = row.lost === true || row.confirmed === null;
  return { lost, confirmedLsn, restartLsn, heldBytes: row.held, expiring: row.expiring === true };
}

/** It waits for the transactions that are open, and blocks none. From 17 on, the slot follows a failover. */
export async function createSlot(session: Session, pipe: string, version: number, waitMs: number): Promise<void> {
  const sql = `SELECT pg_create_logical_replication_slot($1, 'pgoutput'${version >= 170000 ? ", failover => true" : ""})`;
  try {
    await session.with({ lock_timeout: waitMs }, () => session.query(sql, [slotName(pipe)]));
  } catch (error) {
    const [oldest] = hasCode(error, "POSTGRES_BUSY") ? await openTransactions(session) : [];
    throw oldest
      ? new WalhouseError("POSTGRES_BUSY", `The slot cannot be created until ${describeTransaction(oldest)} ends`)
      : error;
  }
}

/** Given `seen`, it spares a sound slot that someone has made since. */
export async function dropSlot(session: Session, pipe: string, seen?: Slot): Promise<void> {
  await session.query(
    `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database()
       AND ($2::pg_lsn IS NULL OR coalesce(confirmed_flush_lsn, '0/0') = $2)`,
    [slotName(pipe), seen && formatLsn(seen.confirmedLsn)],
  );
}

/** Undefined on a server that has no WAL files to name, such as Aurora. */
export async function readTimeline(session: Session): Promise<Timeline | undefined> {
  try {
    return await session.one(`SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8) AS id,
      coalesce(current_setting('synchronized_standby_slots', true), '') <> '' AS guarded`);
  } catch (error) {
    if (hasCode(error, "POSTGRES_REJECTED")) return undefined;
    throw error;
  }
}

// The two small transactions by which walhouse marks a moment in the source's history.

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
