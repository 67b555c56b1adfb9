// Batch-sync. It takes each batch through the stages below, and saves between any two. So whatever one stage decides is
// in the state before the next one acts on it, and a run after a crash carries on from there.

import { isIntact } from "../../clickhouse/ddl/fence.ts";
import { highestVersion } from "../../clickhouse/rows/highest-version.ts";
import type { Invocation, TableReport } from "../extensions.ts";
import { reportGap } from "../resources.ts";
import { syncSeconds } from "../schedule/cadence.ts";
import { keepingLastError, untilNoNewDemand } from "../schedule/invocation.ts";
import {
  allIdleSinceMs,
  type Control,
  hasRequest,
  type PollerCheckpoint,
  type SyncCheckpoint,
} from "../stream/checkpoints.ts";
import { END } from "../stream/position.ts";
import { conditionOf, syncedToMs } from "../table/blockers.ts";
import type { TableEvent } from "../table/lifecycle/step.ts";
import { backfillsIn, withActivity } from "../table/table-state.ts";
import type { TargetTable } from "../table/target-table.ts";
import { type Batch, queuedBatches } from "./batches.ts";
import { createTables } from "./create-tables.ts";
import { followCatalog } from "./follow-catalog.ts";
import { showGroups } from "./groups.ts";
import { keepFeatureTables, publishTables, runOperations } from "./operations.ts";
import { adoptRestored, findNewTables, placeTables, swapInFilledTables, watchForLateMoves } from "./place-tables.ts";
import { SyncRun } from "./run.ts";
import { applyParked, widenColumns, writeBatch } from "./write.ts";

export interface SyncEvent {
  /** Apply all that is queued, try every paused table at once, and check that every table is still in ClickHouse. */
  retry?: boolean;
}

export interface SyncResult {
  outcome: "done" | "idle" | "busy" | "paused";
}

/** With `checksAll`, every loaded table is looked for in ClickHouse, whether or not it has changes. */
type Round = Batch & { checksAll?: boolean };

/** A stage that returns "again" has more to do once its decisions so far are saved. */
type LoopStage = (run: SyncRun, round: Round) => Promise<"again" | void> | void;

async function takeBackfillReports(run: SyncRun): Promise<void> {
  const others = run.tables;
  const reports = await run.services.state.progressOf(others);
  for (const table of others) {
    for (const { id } of backfillsIn(table, "running")) {
      const progress = reports.get(id);
      if (progress) run.apply(table.oid, { kind: "backfill-reported", id, progress, others });
      if (progress?.endedAt) run.checkpoint.wroteAtMs = Date.now();
      const { fence, needs } = progress?.tooNarrow ?? {};
      if (needs && fence === run.get(table.oid)?.target?.fence)
        await run.attempt(table.oid, () => widenColumns(run, table.oid, needs, "backfill"));
    }
  }
}

const tellAll =
  (event: TableEvent): LoopStage =>
  (run) => {
    for (const { oid } of run.tables) run.apply(oid, event);
  };

const STAGES: LoopStage[] = [
  findNewTables,
  async (run, { changes, revision }) => {
    await run.load(changes.keys());
    await followCatalog(run, revision);
    await takeBackfillReports(run);
  },
  createTables,
  (run, { changes, checksAll = false }) => placeTables(run, checksAll || changes.size > 0),
  runOperations,
  swapInFilledTables,
  publishTables,
  keepFeatureTables,
  tellAll({ kind: "stream-reached" }),
  applyParked,
  tellAll({ kind: "work-done" }),
  writeBatch,
];

/**
 * Whether ClickHouse holds versions beyond the stream, as after a restore of the state. The rows of a refresh would lose
 * to those. The poller's position is read last, as the stream may be moving.
 */
async function isAheadOfStream({ services }: SyncRun, target: TargetTable): Promise<boolean> {
  return (await highestVersion(services.target, target)) > ((await services.state.poller.head())?.position ?? END);
}

/** A request also rebuilds a table that someone has dropped or altered in ClickHouse. */
async function takeRequests(run: SyncRun, { refresh }: Control): Promise<void> {
  if (!refresh || refresh.id === run.checkpoint.request) return;
  await run.load(Object.keys(refresh.tables).map(Number));
  const asked = run.tables.filter(({ oid }) => refresh.tables[oid]);
  await adoptRestored(run, asked);
  for (const { oid, target } of asked) {
    const intact =
      !target?.uuid || ((await isIntact(run.services.target, target)) && !(await isAheadOfStream(run, target)));
    run.apply(oid, { kind: "refresh-requested", id: refresh.tables[oid] as string, intact });
  }
  run.checkpoint.request = refresh.id;
}

async function begin(run: SyncRun, wanted: Control, { retry }: SyncEvent): Promise<void> {
  const { lease } = run;
  if (lease.head && !lease.overview) await reportGap(run.services, "the saved schemas were lost");
  await run.load(withActivity(lease.summaries, "active"));
  await run.load(lease.summaries.keys().filter((oid) => (run.summaryOf(oid)?.wakeAtMs ?? Infinity) <= Date.now()));
  watchForLateMoves(run);
  if (retry || run.checkpoint.watchUntilMs) await run.loadAll();
  for (const { oid, health } of run.tables)
    if (health.kind === "paused" && (retry || health.retry.retryAtMs <= Date.now()))
      run.apply(oid, { kind: "retry-due" });
  await takeRequests(run, wanted);
}

/** The queued batches if they are due, and then one with no changes, for all that the last has left to do. */
async function* roundsOf(run: SyncRun, polled: PollerCheckpoint, due: boolean, retry: boolean): AsyncGenerator<Round> {
  if (due) yield* queuedBatches(run);
  const { checkpoint } = run;
  // On a quiet source, a batch has no segment, and only moves the time on.
  if (checkpoint.cursor === polled.position) checkpoint.timeMs = Math.max(checkpoint.timeMs, polled.timeMs);
  if (polled.sessions && run.followed.revision >= polled.revision)
    checkpoint.allIdleSinceMs = allIdleSinceMs(polled.sessions);
  const { cursor: to, timeMs } = checkpoint;
  const checksAll = retry || checkpoint.watchUntilMs !== undefined;
  yield { changes: new Map(), revision: run.followed.revision, to, timeMs, checksAll };
}

async function reportTables(run: SyncRun): Promise<TableReport[]> {
  const { services } = run;
  await run.loadAll();
  const progress = await services.state.progressOf(run.tables);
  return run.tables.map((table) => ({
    table,
    condition: conditionOf(table, services, progress),
    syncedToMs: syncedToMs(table, services, run.checkpoint),
  }));
}

/** Whether a batch has ended, or should have: the poller that would have ended it may be down. */
function hasEndedBatch(polled: PollerCheckpoint, applied: SyncCheckpoint | undefined, intervalMs: number): boolean {
  const overdue = Date.now() - polled.releasedAtMs > intervalMs;
  if (!applied || applied.cursor < (overdue ? polled.sent : polled.released)) return true;
  return applied.cursor === polled.position && applied.timeMs < polled.timeMs;
}

const hasChores = (applied: SyncCheckpoint | undefined, wanted: Control): boolean =>
  !applied ||
  applied.busy ||
  applied.copying ||
  applied.watchUntilMs !== undefined ||
  (applied.retryAtMs ?? Infinity) <= Date.now() ||
  hasRequest(wanted, applied);

async function syncOnce(invocation: Invocation, event: SyncEvent): Promise<SyncResult> {
  const { services } = invocation;
  const { retry = false } = event;
  const { state } = services;
  const [wanted, polled, applied] = await Promise.all([services.readControl(), state.poller.head(), state.sync.head()]);
  if (wanted.paused) return { outcome: "paused" };
  if (!polled || wanted.tornDown) return { outcome: "idle" };
  const due = retry || hasEndedBatch(polled, applied, syncSeconds(services.settings, services.driver.pace) * 1000);
  if (!due && !hasChores(applied, wanted)) return { outcome: "idle" };

  const outcome = await state.sync.hold(async (lease) => {
    const run = new SyncRun(invocation, lease, polled);
    await begin(run, wanted, event);
    for await (const round of roundsOf(run, polled, due, retry)) {
      for (const stage of STAGES) {
        for (let again = true; again; await run.save()) {
          await showGroups(run, stage === STAGES.at(-1) && round.checksAll === true);
          again = (await stage(run, round)) === "again";
        }
      }
    }
    for (const feature of services.extensions.features) await feature.afterSync?.(services, () => reportTables(run));
    return "done" as const;
  });
  return { outcome };
}

/** With nothing to do it reads a few items and leaves ClickHouse alone, so that a Cloud service can idle. */
export function batchSync(invocation: Invocation, event: SyncEvent): Promise<SyncResult> {
  const lastBatch = async (): Promise<unknown> => (await invocation.services.state.poller.head())?.released;
  return keepingLastError(invocation.services, "batch-sync", () =>
    untilNoNewDemand(invocation, lastBatch, (first) => syncOnce(invocation, first ? event : {})),
  );
}
