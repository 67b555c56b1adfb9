import { refusedWrites } from "../../postgres/catalog/refused-writes.ts";
import { readSlot } from "../../postgres/replication/slot.ts";
import type { Resources } from "../resources.ts";
import type { PollerCheckpoint, SyncCheckpoint } from "../stream/checkpoints.ts";
import { epochOf } from "../stream/position.ts";

// The gauges that the poller reports once a minute.

type Gauged = Pick<Resources, "settings" | "source" | "state" | "telemetry">;

const secondsSince = (timeMs: number): number => Math.max(0, (Date.now() - timeMs) / 1000);

/** Before batch-sync has ever run, it counts from the start of the epoch. */
const appliedMs = (polled: PollerCheckpoint | undefined, applied: SyncCheckpoint | undefined): number =>
  applied?.timeMs || (polled ? epochOf(polled.origin) * 1000 : Date.now());

async function reportSlot({ source, settings, telemetry }: Gauged): Promise<void> {
  const slot = await source.session((session) => readSlot(session, settings.name));
  telemetry.metric("SlotBytes", slot?.heldBytes ?? 0);
}

async function reportStalest({ state, telemetry }: Gauged): Promise<void> {
  const [polled, applied] = await Promise.all([state.poller.head(), state.sync.head()]);
  telemetry.metric(
    "StalestTableSeconds",
    secondsSince(Math.min(appliedMs(polled, applied), applied?.staleSinceMs ?? Infinity)),
  );
}

/** These matter most when passes fail, so they are measured whatever became of them. */
export async function reportRisks(services: Gauged): Promise<void> {
  await Promise.allSettled([reportSlot(services), reportStalest(services)]);
}

export async function reportProgress({ state, source, settings, telemetry }: Gauged): Promise<void> {
  const [polled, applied] = await Promise.all([state.poller.head(), state.sync.head()]);
  const refused = await source.session((session) => refusedWrites(session, settings.name));
  for (const { table, reason } of refused)
    telemetry.log("warn", `Postgres refuses updates and deletes: ${reason}`, { table });
  telemetry.metric("LagSeconds", secondsSince(appliedMs(polled, applied)));
  telemetry.metric("PausedTables", (applied?.pausedTables ?? 0) + refused.length);
  telemetry.metric("RefreshesNeeded", applied?.refreshesNeeded ?? 0);
}
