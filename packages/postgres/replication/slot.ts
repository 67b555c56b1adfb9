import { hasCode, WalhouseError } from "../../core/errors.ts";
import type { Timeline } from "../../core/stream/checkpoints.ts";
import { formatLsn, parseLsn } from "../../core/stream/position.ts";
import { MAX_ROW_BYTES, type RowHandler } from "../connection/copy-frames.ts";
import { quoteName, quoteText, type Session } from "../connection/session.ts";
import type { Source } from "../connection/source.ts";

export interface Slot {
  /** Whether Postgres has invalidated it, or not finished making it. */
  lost: boolean;
  confirmedLsn: bigint;
  restartLsn: bigint;
  heldBytes: number;
}

/** Other tools name their slots after the database, and take over one that is there. A pipe is often named so too. */
export const slotName = (pipe: string): string => `walhouse_${pipe}`;

const SLOT = `
  SELECT database = current_database() AND plugin = 'pgoutput' AS ours, database,
    wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL AS lost,
    confirmed_flush_lsn AS confirmed, restart_lsn AS restart, coalesce(pg_current_wal_lsn() - restart_lsn, 0)::float8 AS held
  FROM pg_replication_slots s WHERE slot_name = $1`;

export async function readSlot(session: Session, pipe: string): Promise<Slot | undefined> {
  type Row = {
    ours: boolean | null;
    database: string | null;
    lost: boolean | null;
    confirmed: string | null;
    restart: string | null;
    held: number;
  };
  const [row] = await session.query<Row>(SLOT, [slotName(pipe)]);
  if (!row) return undefined;
  if (!row.ours) {
    const message = `The slot ${slotName(pipe)} belongs to something else (database ${row.database ?? "none"}); give this pipe another "name"`;
    throw new WalhouseError("SETTINGS_INVALID", message);
  }
  const [confirmedLsn, restartLsn] = [parseLsn(row.confirmed ?? "0/0"), parseLsn(row.restart ?? "0/0")];
  return { lost: row.lost === true || row.confirmed === null, confirmedLsn, restartLsn, heldBytes: row.held };
}

/** It waits for the transactions that are open, and blocks none. From 17 on, the slot follows a failover. */
export async function createSlot(session: Session, pipe: string, version: number): Promise<void> {
  await session.query("SET lock_timeout = '50s'");
  await session.query(
    `SELECT pg_create_logical_replication_slot($1, 'pgoutput'${version >= 170000 ? ", failover => true" : ""})`,
    [slotName(pipe)],
  );
  await session.query("SET lock_timeout = '2s'");
}

/** Given `seen`, it spares a sound slot that someone has made since. */
export async function dropSlot(session: Session, pipe: string, seen?: Slot): Promise<void> {
  await session.query(
    `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database()
       AND ($2::pg_lsn IS NULL OR coalesce(confirmed_flush_lsn, '0/0') = $2)`,
    [slotName(pipe), seen && formatLsn(seen.confirmedLsn)],
  );
}

/** Commits a marker, which flushes every earlier commit and moves a quiet slot. Returns a point past it. */
export async function emitMarker(session: Session): Promise<{ lsn: bigint; timeMs: number }> {
  await session.query("SELECT pg_logical_emit_message(true, 'walhouse', '')");
  const row = await session.one<{ lsn: string; now: Date }>("SELECT pg_current_wal_flush_lsn() AS lsn, now()");
  return { lsn: parseLsn(row.lsn), timeMs: row.now.getTime() };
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

export async function nextXid(session: Session): Promise<number> {
  return Number((await session.one<{ xid: string }>("SELECT pg_current_xact_id()::text AS xid")).xid);
}

export interface Peek {
  pipe: string;
  uptoLsn: bigint;
  timeoutMs: number;
}

/**
 * Runs a call that decodes WAL on a connection of its own, which is closed if the call fails. After an error, pgoutput
 * in older minor releases keeps a pointer to freed memory, and the next call on that connection can crash the server.
 */
function decode(source: Source, timeoutMs: number, call: (session: Session) => Promise<unknown>): Promise<void> {
  return source.session(async (session) => {
    await session.query(`SET work_mem = '128MB'; SET statement_timeout = ${Math.ceil(timeoutMs)}`);
    await call(session);
    await session.query("RESET work_mem; SET statement_timeout = '60s'");
  });
}

/**
 * Streams the pgoutput messages of every transaction whose commit starts before `uptoLsn`, and consumes none.
 * A change past the limit arrives as `X`, then its first five bytes.
 */
export function peek(source: Source, { pipe, uptoLsn, timeoutMs }: Peek, onMessage: RowHandler): Promise<void> {
  // The header of a binary COPY rides on its first row, and its trailer is a row of two bytes.
  let skip = 19 + 6;
  return decode(source, timeoutMs, (session) =>
    session.copyOut(
      `COPY (SELECT CASE WHEN length(data) > ${MAX_ROW_BYTES} THEN 'X' || substr(data, 1, 5) ELSE data END
       FROM pg_logical_slot_peek_binary_changes(${quoteText(slotName(pipe))}, '${formatLsn(uptoLsn)}', NULL,
         'proto_version', '1', 'publication_names', ${quoteText(quoteName(pipe))})) TO STDOUT (FORMAT binary)`,
      (bytes, rowStart, end) => {
        const start = rowStart + skip;
        skip = 6;
        return start < end ? onMessage(bytes, start, end) : undefined;
      },
    ),
  );
}

/** Lets Postgres forget everything before `lsn`. It reads as much WAL as a peek, and never moves the slot back. */
export function advance(source: Source, pipe: string, lsn: bigint, timeoutMs: number): Promise<void> {
  return decode(source, timeoutMs, (session) =>
    session.query(
      "SELECT pg_replication_slot_advance(slot_name, $2) FROM pg_replication_slots WHERE slot_name = $1 AND confirmed_flush_lsn < $2",
      [slotName(pipe), formatLsn(lsn)],
    ),
  );
}
