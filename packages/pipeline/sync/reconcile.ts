import type { Position } from "../../core/stream/position.ts";
import { countUnfit, queueSweep, type Replica } from "../../core/table/replica.ts";
import { concurrently } from "../concurrently.ts";
import { followCatalog } from "./follow-catalog.ts";
import { catchUp } from "./parking.ts";
import { placeTables } from "./place-tables.ts";
import type { SyncRun } from "./run.ts";
import { runAlters, sweep } from "./run-alters.ts";

export const PARALLEL_TABLES = 4;

/**
 * A copy takes the cursor as its version: the poller has seen every transaction up to there become visible, so the
 * copy's reads include them all, and every later change outranks its rows.
 */
function startCopies(run: SyncRun, replica: Replica): boolean {
  const due = replica.copies.filter((job) => !job.version && job.notBefore <= run.cursor);
  for (const job of due) {
    job.version = run.cursor;
    if (!job.leaves) Object.assign(replica, { floor: run.cursor, parked: undefined });
  }
  return due.length > 0;
}

/** The sweep waits for the stream to pass the copy's end, by when it has brought any row that the copy missed. */
function endCopies(run: SyncRun, replica: Replica): void {
  const { table } = replica;
  replica.copies = replica.copies.filter(({ id, version, leaves }) => {
    const progress = run.copies[id];
    if (!table || !version || !progress?.endedAt || run.cursor < progress.endedAt || replica.parked) return true;
    countUnfit(replica.unfit, progress.unfit);
    if (!leaves) queueSweep(table, version);
    run.log(replica, `Copied ${progress.rows} rows`);
    return false;
  });
}

/** Does what the saved state calls for in ClickHouse: names, then ALTERs, then sweeps. */
async function reconcile(run: SyncRun, checkNames: boolean): Promise<void> {
  const active = (): Replica[] => run.replicas.filter((replica) => replica.table && !run.isHeld(replica));
  const moving = (): boolean => active().some(({ table }) => table?.headedFor.length);
  const altering = active().filter(({ table }) => table?.pending.length || table?.sweep);
  if (altering.length > 0 || moving()) await run.save();
  if (moving() || (!run.placed && (checkNames || altering.length > 0))) await placeTables(run);
  await concurrently(altering, PARALLEL_TABLES, (replica) =>
    run.attempt(replica, async () => {
      await runAlters(run, replica);
      await sweep(run, replica);
    }),
  );
  const filled = active().filter(
    ({ table, copies, absent }) => !table?.filled && !table?.sweep && !absent && copies.every((job) => job.leaves),
  );
  for (const { table } of filled) if (table) table.filled = true;
  if (filled.length > 0 && moving()) await reconcile(run, false);
}

/** All that batch-sync does apart from applying new changes. After it, each table that is not paused can take rows. */
export async function tend(run: SyncRun, revision: Position, checkNames: boolean): Promise<void> {
  const { aws, invoker } = run.runtime;
  await followCatalog(run, revision);
  if (run.replicas.some((replica) => replica.copies.some((job) => job.version)))
    run.copies = (await aws.copy.read()).body ?? {};
  for (const replica of run.replicas) if (!run.isHeld(replica)) endCopies(run, replica);
  await reconcile(run, checkNames || run.retrying.size > 0);

  const started = run.replicas.filter((replica) => !run.isHeld(replica) && startCopies(run, replica));
  for (const replica of run.replicas.filter(({ parked }) => parked))
    await run.attempt(replica, () => catchUp(run, replica));
  for (const replica of run.retrying) {
    if (replica.paused) run.log(replica, "Resumed");
    replica.paused = undefined;
  }
  run.retrying.clear();
  // Nothing follows a table that is gone, so nothing is owed to it.
  for (const replica of run.replicas.filter(({ absent, paused }) => absent && paused)) forsake(replica);
  if (started.length === 0) return;
  await run.save();
  await invoker.start("copy", {});
}

function forsake(replica: Replica): void {
  Object.assign(replica, { paused: undefined, parked: undefined });
  if (replica.table) Object.assign(replica.table, { pending: [], sweep: undefined, headedFor: [] });
}
