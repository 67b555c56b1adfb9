// A session cannot look at itself while it waits for an answer. These watch it through another connection.
import { setTimeout as sleep } from "node:timers/promises";
import { WalhouseError } from "../../common/errors.ts";
import type { Session } from "./session.ts";

/** Runs a short query on another connection. It gives "unknown" if the server is there, but refused or was too slow. */
export type Look = <Row>(sql: string, values: unknown[]) => Promise<Row[] | "unknown" | "unreachable">;

const LOCK_LOOK_MS = 500;
const BLIND_LOOKS = 3;
const END_IF_BLOCKING = `SELECT pg_terminate_backend($1)
  WHERE EXISTS (SELECT FROM pg_locks WHERE NOT granted AND $1 = ANY(pg_blocking_pids(pid)))`;

/**
 * Ends the session if another comes to wait for its lock, and returns whether it did. A cancel would not do: it cannot
 * interrupt a write to a slow client. If it cannot look, as when it gets no connection, it takes it that someone waits.
 */
export async function watchLocks(session: Session, look: Look, done: AbortSignal): Promise<boolean> {
  for (let blind = 0; await sleep(LOCK_LOOK_MS, true, { signal: done }).catch(() => false); ) {
    const ended = await look(END_IF_BLOCKING, [session.backend.pid]);
    if (Array.isArray(ended) && ended.length > 0) return true;
    blind = Array.isArray(ended) ? 0 : blind + 1;
    if (blind < BLIND_LOOKS || done.aborted) continue;
    session.abandon();
    return true;
  }
  return false;
}

/** After a failover, the same process id may be someone else's. */
const OWN_BACKEND =
  "pg_stat_activity WHERE pid = $1 AND usename = session_user AND coalesce(backend_start <= $2, true)";
const ACTIVITY = `SELECT wait_event AS event, current_setting('synchronized_standby_slots', true) AS standbys FROM ${OWN_BACKEND}`;

/** One look may fall just between the server's answer and its arrival, or on a standby's short delay. */
const LOOKS_TO_BE_SURE = 2;

const silent = (why: string): WalhouseError =>
  new WalhouseError("POSTGRES_UNAVAILABLE", `A connection to Postgres went silent: ${why}`);

/** Why no answer is to be expected, unless the server is at work on one, or does not say. */
async function whyStuck({ backend }: Session, look: Look): Promise<WalhouseError | undefined> {
  const rows = await look<{ event: string | null; standbys: string | null }>(ACTIVITY, [backend.pid, backend.setUpAt]);
  if (rows === "unknown") return undefined;
  if (rows === "unreachable") return silent("the server takes no other either");
  const [row] = rows;
  if (!row) return silent("the server has closed its end");
  if (row.event === "ClientRead" || row.event === "ClientWrite") return silent("each end waits for the other");
  if (row.event !== "WaitForStandbyConfirmation") return undefined;
  const message = `Postgres holds changes back until each standby in synchronized_standby_slots (${row.standbys}) has them`;
  return new WalhouseError("POSTGRES_STANDBY_BEHIND", message);
}

/**
 * The server's own timeouts are no use if its answer cannot get here, and TCP notices nothing if a proxy or a firewall
 * keeps our end open. Nor can silence alone count as failure, since a slot call sends nothing for minutes. So for each
 * `silenceMs` that a call lasts, the server is asked what it is doing. Whatever it says, a call is ended once it has
 * been silent for longer than its `statement_timeout`. Time is counted in ticks, so a frozen process blames nobody.
 */
export function watchSilence(session: Session, look: Look, silenceMs: number): Disposable {
  let call = session.waitingCall;
  let bytesRead = session.bytesRead;
  let silentMs = 0;
  let doubts = 0;
  let watching = true;
  const callLasts = (): boolean => watching && call !== undefined && session.waitingCall === call;

  async function tick(): Promise<void> {
    const stuck = callLasts() ? await whyStuck(session, look) : undefined;
    const isSilent = callLasts() && session.bytesRead === bytesRead;
    // While it waits for a standby that is down, the server is not silent: it sends a warning each second.
    doubts = stuck && (isSilent || (callLasts() && stuck.code === "POSTGRES_STANDBY_BEHIND")) ? doubts + 1 : 0;
    silentMs = isSilent ? silentMs + silenceMs : 0;
    [call, bytesRead] = [session.waitingCall, session.bytesRead];
    if (doubts < LOOKS_TO_BE_SURE && silentMs < session.timeoutMs + LOOKS_TO_BE_SURE * silenceMs) return;
    watching = false;
    session.abandon(stuck ?? silent("the statement's time is up"));
    // The server may not hear that we have left, and its process would keep the slot or a lock.
    await look(`SELECT pg_terminate_backend(pid) FROM ${OWN_BACKEND}`, [session.backend.pid, session.backend.setUpAt]);
  }

  const timer = setTimeout(() => void tick().then(() => watching && timer.refresh()), silenceMs).unref();
  return {
    [Symbol.dispose]() {
      watching = false;
      clearTimeout(timer);
    },
  };
}
