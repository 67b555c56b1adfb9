import { isIntact } from "../../clickhouse/ddl/fence.ts";
import { listTables, sealSql } from "../../clickhouse/ddl/tables.ts";
import { reportStatus } from "../../features/status-table/status-table.ts";
import { keepingLastError, untilNoNewDemand } from "../schedule/invocation.ts";
import { type Invocation, reportGap } from "../services.ts";
import { type Control, hasRequest, type PollerCheckpoint, type SyncCheckpoint } from "../stream/checkpoints.ts";
import { withActivity } from "../table/blockers.ts";
import { targetOf } from "../table/table-state.ts";
import type { TargetTable } from "../table/target-table.ts";
import { drain } from "./batches.ts";
import { watchForLateMoves } from "./place-tables.ts";
import { reconcileTables } from "./reconcile.ts";
import { SyncRun } from "./run.ts";
import { checkLastWrites } from "./write.ts";

export interface SyncEvent {
  /** Apply all that is queued, try every paused table at once, and check that every table is still in ClickHouse. */
  retry?: boolean;
  /** The OIDs of tables with no key that are to be reloaded now. */
  reload?: number[];
}

export interface SyncResult {
  outcome: "done" | "idle" | "busy" | "paused";
}

/** Whether a batch has ended, or should have: the poller that would have ended it may be down. */
function hasEndedBatch(polled: PollerCheckpoint, applied: SyncCheckpoint | undefined, intervalMs: number): boolean {
  const overdue = Date.now() - polled.releasedAtMs > intervalMs;
  if (!applied || applied.cursor < (overdue ? polled.sent : polled.released)) return true;
  // On a quiet source, a batch has no segment, and only moves the time on.
  return applied.cursor === polled.position && applied.timeMs < polled.timeMs;
}

const hasChores = (applied: SyncCheckpoint | undefined, control: Control): boolean =>
  !applied ||
  applied.busy ||
  applied.copying ||
  applied.watchUntilMs !== undefined ||
  (applied.retryAtMs ?? Infinity) <= Date.now() ||
  hasRequest(control, applied);

/** A restored table is not walhouse's to replace, until someone asks for the refresh that does so. */
async function adoptRestored({ services }: SyncRun, name: string, { layout }: TargetTable): Promise<void> {
  const { target, owner } = services;
  const holder = (await listTables(target, owner)).find((table) => table.name === name);
  if (holder?.restored) await target.command(sealSql(holder, layout, owner));
}

/** A request also rebuilds a table that someone has dropped or altered in ClickHouse. */
async function takeRequests(run: SyncRun, { refresh }: Control): Promise<void> {
  if (!refresh || refresh.id === run.checkpoint.request) return;
  await run.load(Object.keys(refresh.tables).map(Number));
  for (const replica of run.replicas) {
    const [id, target] = [refresh.tables[replica.oid], targetOf(replica)];
    if (!id) continue;
    const intact = !target?.uuid || (await isIntact(run.services.target, target));
    if (target && !intact) await adoptRestored(run, replica.targetName, target);
    run.apply(replica.oid, { kind: "refresh-requested", id, intact });
  }
  run.checkpoint.request = refresh.id;
}

async function begin(run: SyncRun, control: Control, { retry, reload = [] }: SyncEvent): Promise<void> {
  const { lease } = run;
  if (lease.head && !lease.overview) reportGap(run.services, "the saved schemas were lost");
  await run.load(withActivity(lease.summaries, "active"));
  watchForLateMoves(run);
  if (retry || run.checkpoint.watchUntilMs) await run.loadAll();
  for (const { oid, health } of run.replicas)
    if (health.kind === "paused" && (retry || health.retry.retryAtMs <= Date.now()))
      run.apply(oid, { kind: "retry-due" });
  await takeRequests(run, control);
  await run.load(reload);
  for (const oid of reload) run.apply(oid, { kind: "reload-requested" });
}

async function syncOnce(invocation: Invocation, event: SyncEvent): Promise<SyncResult> {
  const { retry = false, reload } = event;
  const { state, settings } = invocation.services;
  const [control = {}, polled, applied] = await Promise.all([
    state.control.head(),
    state.poller.head(),
    state.sync.head(),
  ]);
  if (control.paused) return { outcome: "paused" };
  const due = retry || (polled && hasEndedBatch(polled, applied, settings.syncInterval * 1000));
  if (!polled || control.tornDown || !(due || reload || hasChores(applied, control))) return { outcome: "idle" };

  const outcome = await state.sync.hold(async (lease) => {
    const run = new SyncRun(invocation, lease, polled);
    await begin(run, control, event);
    if (due) await drain(run);
    if (run.checkpoint.cursor === polled.position)
      run.checkpoint.timeMs = Math.max(run.checkpoint.timeMs, polled.timeMs);
    if (retry)
      await checkLastWrites(
        run,
        run.replicas.map(({ oid }) => oid),
      );
    await reconcileTables(run, run.followed.revision, retry || run.checkpoint.watchUntilMs !== undefined);
    await run.save();
    await reportStatus(run);
    return "done" as const;
  });
  return { outcome };
}

/** Batch-sync. With nothing to do it reads a few items and leaves ClickHouse alone, so that a Cloud service can idle. */
export function sync(invocation: Invocation, event: SyncEvent): Promise<SyncResult> {
  const lastBatch = async (): Promise<unknown> => (await invocation.services.state.poller.head())?.released;
  return keepingLastError(invocation, "batch-sync", () =>
    untilNoNewDemand(invocation, lastBatch, (first) => syncOnce(invocation, first ? event : {})),
  );
}
