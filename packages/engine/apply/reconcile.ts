import { concurrently } from "../../common/concurrently.ts";
import { finishRebuild } from "../../features/retention/take-over.ts";
import { isStale } from "../../modes/reload/state.ts";
import type { Position } from "../stream/position.ts";
import { isPaused } from "../table/blockers.ts";
import type { TableState } from "../table/table-state.ts";
import { runningCopiesOf, targetOf } from "../table/table-state.ts";
import type { TargetTable } from "../table/target-table.ts";
import { needsAltering, needsPlacing } from "../table/target-table.ts";
import { followCatalog } from "./follow-catalog.ts";
import { markOldPlaces, runAlters, sweep } from "./operations.ts";
import { placeTables, survey } from "./place-tables.ts";
import type { SyncRun } from "./run.ts";
import { applyParked } from "./write.ts";

const runningJobs = (run: SyncRun): { oid: number; jobId: string }[] =>
  run.replicas.flatMap((replica) => runningCopiesOf(replica).map(({ id }) => ({ oid: replica.oid, jobId: id })));

async function takeCopyReports(run: SyncRun): Promise<void> {
  const jobs = runningJobs(run);
  const reports = await run.services.state.readProgress(jobs.map(({ jobId }) => jobId));
  const reloading = run.replicas.filter(
    (replica) => replica.keyless && (isStale(replica) || replica.phase.kind === "copying"),
  ).length;
  for (const { oid, jobId } of jobs) {
    const progress = reports.get(jobId);
    if (progress) run.apply(oid, { kind: "copy-reported", jobId, progress, otherReloads: Math.max(reloading - 1, 0) });
  }
}

/** The loaded tables that are not paused, and whose ClickHouse table passes the test. */
const whoseTarget = (run: SyncRun, test: (target: TargetTable, replica: TableState) => boolean): TableState[] =>
  run.replicas.filter((replica) => {
    const target = targetOf(replica);
    return target && !isPaused(replica) && test(target, replica);
  });

/** Does the work that the tables are owed in ClickHouse: names, then ALTERs, then rows. It is saved first. */
async function reconcileClickHouse(run: SyncRun, willWrite: boolean): Promise<void> {
  const [moving, altering] = [whoseTarget(run, needsPlacing), whoseTarget(run, needsAltering)];
  if (moving.length + altering.length > 0) await run.save();
  const unlocated = run.replicas.some((replica) => targetOf(replica) && !run.located.has(replica.oid));
  if (moving.length > 0 || (unlocated && (willWrite || altering.length > 0))) await placeTables(run);

  const successors = whoseTarget(
    run,
    (target, { phase }) => phase.kind === "streaming" && !target.filled && needsAltering(target),
  );
  const placement = successors.length > 0 ? await survey(run, successors) : undefined;
  await concurrently(altering, run.services.tuning.parallelTables, ({ oid }) =>
    run.attempt(oid, async () => {
      await runAlters(run, oid);
      if (placement && !(await finishRebuild(run, oid, placement))) return;
      await markOldPlaces(run, oid);
      await sweep(run, oid);
    }),
  );
  // A table that has just been filled can take its name.
  const unfilled = new Set(altering.flatMap((replica) => (targetOf(replica)?.filled ? [] : [replica.oid])));
  if (whoseTarget(run, (target, { oid }) => target.filled && unfilled.has(oid) && needsPlacing(target)).length === 0)
    return;
  await run.save();
  await placeTables(run);
}

/**
 * All that batch-sync does apart from applying new changes. After it, each loaded table that is not paused can take
 * rows. `checkNames` has it make sure that they are where walhouse left them.
 */
export async function reconcileTables(run: SyncRun, revision: Position, checkNames: boolean): Promise<void> {
  await followCatalog(run, revision);
  await takeCopyReports(run);
  await reconcileClickHouse(run, checkNames || run.replicas.some(({ health }) => health.kind === "retrying"));

  const running = runningJobs(run).length;
  for (const { oid } of run.replicas) run.apply(oid, { kind: "stream-reached" });
  const started = runningJobs(run).length > running;
  for (const { oid, parked } of run.replicas) if (parked) await run.attempt(oid, () => applyParked(run, oid));
  for (const { oid } of run.replicas) run.apply(oid, { kind: "work-done" });
  // The save wakes the copy function, which should not wait for the batch.
  if (started) await run.save();
}
