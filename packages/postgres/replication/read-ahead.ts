// Postgres sends nothing of a slot call until it has decoded all of it, and the next call can start further on only once
// the slot has been advanced, which must wait for the queue. So through the slot itself, decoding and shipping take
// turns. A backlog is read through a temporary copy of the slot instead, which may run ahead of the queue.

import { free } from "../../common/bytes.ts";
import { nextStepBytes } from "../../common/throttle.ts";
import { parseLsn } from "../../engine/stream/position.ts";
import type { RowHandler } from "../connection/copy-frames.ts";
import { PostgresError } from "../connection/errors.ts";
import { RowBuffer } from "../connection/row-buffer.ts";
import type { Session } from "../connection/session.ts";
import type { Source } from "../connection/source.ts";
import { decode, messageRows, messagesSql, type SlotCall } from "./decoding.ts";
import { slotName } from "./slot.ts";

export interface ReadAhead extends SlotCall {
  fromLsn: bigint;
  uptoLsn: bigint;
  /** WAL for each slot call, at the least. */
  stepBytes: number;
  /** How much may wait for the handler. */
  bufferBytes: number;
  /** Asked after each call. */
  goesOn: () => boolean;
}

/** The copy is made only if this many slots stay free for others. */
const SPARE_SLOTS = 2;

/** The copy holds WAL for as long as its session lasts, so a poller that freezes must lose that soon. */
const IDLE_MS = 60_000;

/** A copy is no failover slot, so it would give changes that the standbys in `synchronized_standby_slots` lack. */
const COPY_SLOT = `
  SELECT (pg_copy_logical_replication_slot($1, 'reading_ahead_for_walhouse_' || pg_backend_pid(), true)).slot_name AS name
  WHERE (SELECT count(*) FROM pg_replication_slots) + $2 < current_setting('max_replication_slots')::int
    AND coalesce(current_setting('synchronized_standby_slots', true), '') = ''`;

/** Undefined if the server has no slot to spare, or refuses. */
async function copySlot(session: Session, pipe: string): Promise<string | undefined> {
  try {
    return (await session.query<{ name: string }>(COPY_SLOT, [slotName(pipe), SPARE_SLOTS]))[0]?.name;
  } catch (error) {
    if (!(error instanceof PostgresError)) throw error;
    return undefined;
  }
}

async function readSteps(session: Session, call: ReadAhead & { copy: string }, buffer: RowBuffer): Promise<bigint> {
  const freeOnceHandled = (chunks: Buffer[]): void =>
    void buffer.afterRows().then(
      () => free(chunks),
      () => {},
    );
  let at = call.fromLsn;
  do {
    const { restart } = await session.one<{ restart: string }>(
      "SELECT restart_lsn AS restart FROM pg_replication_slots WHERE slot_name = $1",
      [call.copy],
    );
    at += BigInt(nextStepBytes(Number(call.uptoLsn - at), Number(at - parseLsn(restart)), call.stepBytes));
    await session.copyOut(messagesSql({ ...call, uptoLsn: at }), messageRows(buffer.add), freeOnceHandled);
  } while (at < call.uptoLsn && call.goesOn());
  await session.query("SELECT pg_drop_replication_slot($1)", [call.copy]);
  return at;
}

/**
 * Gives the same messages as `peek`, and leaves the slot where it is too. It returns the LSN that it has read up to, or
 * undefined if the slot cannot be copied. Postgres drops the copy by itself at any error, and when the connection ends.
 */
export async function readAhead(source: Source, call: ReadAhead, onMessage: RowHandler): Promise<bigint | undefined> {
  const buffer = new RowBuffer(onMessage, call.bufferBytes);
  try {
    return await decode(source, call.timeoutMs, false, (session) =>
      session.with({ idle_session_timeout: IDLE_MS }, async () => {
        const copy = await copySlot(session, call.pipe);
        return copy ? readSteps(session, { ...call, copy }, buffer) : undefined;
      }),
    );
  } finally {
    await buffer.afterRows();
  }
}
