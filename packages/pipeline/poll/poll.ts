import { setTimeout as sleep } from "node:timers/promises";
import { epochOf, type Position } from "../../core/stream/position.ts";
import { emitMarker, readSlot } from "../../postgres/replication/slot.ts";
import type { Invocation, Runtime } from "../runtime.ts";
import { openStream } from "./open-stream.ts";
import type { PollerLease } from "./progress.ts";
import { readToMarker } from "./read-slot.ts";
import { SegmentPublisher } from "./segment-publisher.ts";
import { catalogLookup, trackCatalog } from "./track-catalog.ts";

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
    const progress = await openStream(runtime, session, lease);
    const publisher = new SegmentPublisher(runtime, progress);
    const read = async (): Promise<boolean> => {
      const marker = await emitMarker(session);
      const snapshot = await trackCatalog(runtime, session, progress, event.flush === true);
      return readToMarker({
        ...invocation,
        session,
        progress,
        publisher,
        tableOf: catalogLookup(progress),
        snapshot,
        marker,
      });
    };
    let reached = await read();
    // A new revision lies just past the marker. Going past it lets the copies that it calls for start in this batch.
    if (reached && progress.checkpoint.position <= progress.checkpoint.revision) reached = await read();
    if (await shouldEndBatch(runtime, progress.checkpoint.releasedAtMs, event)) await publisher.endBatch();
    return { outcome: reached ? "reached" : "behind", position: progress.checkpoint.position };
  });
}

/** The slot matters most when passes fail, so it is measured whatever became of them. */
async function reportSlot({ source, settings, telemetry }: Runtime): Promise<void> {
  const slot = await source.session((session) => readSlot(session, settings.name));
  telemetry.metric("SlotBytes", slot?.heldBytes ?? 0);
}

async function reportProgress({ state, telemetry }: Runtime): Promise<void> {
  const [polled, applied] = await Promise.all([state.poller.head(), state.sync.head()]);
  // Before batch-sync has ever run, the lag counts from the start of the epoch.
  const appliedMs = applied?.timeMs || (polled ? epochOf(polled.origin) * 1000 : Date.now());
  telemetry.metric("LagSeconds", Math.max(0, (Date.now() - appliedMs) / 1000));
  telemetry.metric("PausedTables", applied?.pausedTables ?? 0);
  telemetry.metric("RefreshesNeeded", applied?.refreshesNeeded ?? 0);
}

async function leasedPass(invocation: Invocation, event: PollEvent): Promise<PollResult> {
  const { state } = invocation.runtime;
  const result = await state.poller.hold(async (lease): Promise<PollResult> => {
    if ((await state.control.head())?.tornDown) return { outcome: "torn-down" };
    return pass(invocation, lease, event);
  });
  return result === "busy" ? { outcome: "busy" } : result;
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
  const result = await passUntilNextRun(invocation, event).finally(() => reportSlot(runtime).catch(() => {}));
  if (result.outcome !== "torn-down") await reportProgress(runtime);
  return result;
}
