import { setTimeout as sleep } from "node:timers/promises";
import { WalhouseError } from "../../core/errors.ts";
import type { Position } from "../../core/stream/position.ts";
import { emitMarker } from "../../postgres/replication/slot.ts";
import { claimSlot } from "../../postgres/replication/slot-owner.ts";
import { keepingLastError } from "../invocation.ts";
import type { Invocation, Runtime } from "../runtime.ts";
import { admitAppendPublication } from "./append-publication.ts";
import { catalogLookup } from "./catalog-lookup.ts";
import { reportProgress, reportRisks } from "./gauges.ts";
import { openStream } from "./open-stream.ts";
import type { PollerLease } from "./progress.ts";
import { readToMarker } from "./read-slot.ts";
import { SegmentPublisher } from "./segment-publisher.ts";
import { trackCatalog } from "./track-catalog.ts";

export interface PollEvent {
  /** Make one pass, whatever the interval. */
  once?: boolean;
  /** End the batch at once. Someone waits for it, so the saved catalog is checked too. */
  flush?: boolean;
}

export interface PollResult {
  /** "reached" means that all that was committed before the pass is on the queue. */
  outcome: "reached" | "behind" | "busy" | "torn-down";
  position?: Position;
}

/** Schedules are a minute at the finest. */
const SCHEDULE_MS = 60_000;

/** Passes come a little early or late. One that is nearly due ends the batch, or it would wait for a whole pass more. */
async function shouldEndBatch(
  { settings, state }: Runtime,
  releasedAtMs: number,
  { once, flush }: PollEvent,
): Promise<boolean> {
  const intervalMs = settings.syncInterval * 1000;
  const slackMs = (once ? 1000 : Math.min(intervalMs, SCHEDULE_MS)) / 2;
  if (flush || intervalMs - slackMs <= Date.now() - releasedAtMs || (!once && intervalMs <= SCHEDULE_MS)) return true;
  // A copy can neither start nor end until the stream moves on.
  return (await state.sync.head())?.busy ?? true;
}

function pass(invocation: Invocation, lease: PollerLease, event: PollEvent): Promise<PollResult> {
  const { runtime } = invocation;
  return runtime.source.session(async (session) => {
    const progress = await openStream(invocation, session, lease);
    const publisher = new SegmentPublisher(runtime, progress);
    const { xmin: oldestBefore, restUntilMs = 0, deployment = "" } = progress.checkpoint;
    // A transaction that was too large is not decoded again at once, unless someone waits for the answer.
    if (Date.now() < restUntilMs && !event.flush) {
      const [last] = (await runtime.state.lastErrors.read(["poller"])).values();
      if (last?.code === "POSTGRES_LIMIT") throw new WalhouseError(last.code, last.message);
    }
    const read = async (): Promise<boolean> => {
      const { xmin } = progress.checkpoint;
      const marker = await emitMarker(session);
      const snapshot = await trackCatalog(runtime, session, progress, event.flush === true);
      // While the same transaction stays open, each slot call reads the same WAL again.
      const repeating = snapshot.xmin === oldestBefore;
      if (repeating && Date.now() < restUntilMs) return false;
      await claimSlot(session, runtime.settings.name, deployment);
      const tableOf = catalogLookup(progress);
      const { reached, restMs } = await readToMarker({
        ...invocation,
        session,
        progress,
        publisher,
        tableOf,
        snapshot,
        marker,
      });
      const rest =
        repeating && restMs > 0 ? Math.max(Date.now(), progress.checkpoint.restUntilMs ?? 0) + restMs : undefined;
      if (rest !== progress.checkpoint.restUntilMs) await progress.save({ restUntilMs: rest });
      if (reached) await admitAppendPublication(progress, xmin);
      return reached;
    };
    let reached = await read();
    // A new revision lies just past the marker. Going past it lets the copies that it calls for start in this batch.
    if (reached && progress.checkpoint.position <= progress.checkpoint.revision) reached = await read();
    if (await shouldEndBatch(runtime, progress.checkpoint.releasedAtMs, event)) await publisher.endBatch();
    return { outcome: reached ? "reached" : "behind", position: progress.checkpoint.position };
  });
}

function leasedPass(invocation: Invocation, event: PollEvent): Promise<PollResult> {
  const { state } = invocation.runtime;
  return keepingLastError(invocation, "poller", async () => {
    const result = await state.poller.hold(async (lease): Promise<PollResult> => {
      if ((await state.control.head())?.tornDown) return { outcome: "torn-down" };
      return pass(invocation, lease, event);
    });
    return result === "busy" ? { outcome: "busy" } : result;
  });
}

/** One pass, or for an interval under a minute, passes until the next scheduled run. */
async function passUntilNextRun(invocation: Invocation, event: PollEvent): Promise<PollResult> {
  const startMs = Date.now();
  const intervalMs = invocation.runtime.settings.syncInterval * 1000;
  for (let dueMs = startMs; ; ) {
    const result = await leasedPass(invocation, event);
    dueMs = Math.max(dueMs + intervalMs, Date.now());
    const last = dueMs >= startMs + SCHEDULE_MS || dueMs - Date.now() > invocation.timeLeftMs();
    if (last || result.outcome === "torn-down") return result;
    await sleep(Math.max(0, dueMs - Date.now()));
  }
}

/** The poller. A scheduled run also reports the gauges. */
export async function poll(invocation: Invocation, event: PollEvent): Promise<PollResult> {
  const { runtime } = invocation;
  if (event.once) return leasedPass(invocation, event);
  const result = await passUntilNextRun(invocation, event).finally(() => reportRisks(runtime));
  if (result.outcome !== "torn-down") await reportProgress(runtime);
  return result;
}
