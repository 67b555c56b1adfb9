// Batch-sync owns the jobs. The copy function only reads them, and reports its progress.
import { withActivity } from "../../core/table/condition.ts";
import { type Replica, type RunningCopy, runningCopiesOf, targetOf } from "../../core/table/replica.ts";
import type { TargetTable } from "../../core/table/target-table.ts";
import type { Runtime } from "../runtime.ts";

/** A copy that has started, and whose table can take rows. */
export interface OpenJob {
  replica: Replica;
  table: TargetTable;
  job: RunningCopy;
  /** The database that the replica's OID and attnums belong to. */
  identity?: string;
}

function jobsOf(replica: Replica): OpenJob[] {
  const table = targetOf(replica);
  return table?.pendingAlters.length === 0 ? runningCopiesOf(replica).map((job) => ({ replica, table, job })) : [];
}

export async function openJobs({ state }: Runtime): Promise<OpenJob[]> {
  const { entries, overview } = await state.sync.read((summaries) => withActivity(summaries, "active"));
  return [...entries.values()].flatMap(jobsOf).map((job) => ({ ...job, identity: overview?.identity }));
}

/** Whether batch-sync still wants this job, in this very table with these very columns. */
export async function isStillOpen({ state }: Runtime, { replica, table, job }: OpenJob): Promise<boolean> {
  const { entries } = await state.sync.read(() => [replica.oid]);
  return [...entries.values()]
    .flatMap(jobsOf)
    .some(
      (now) => now.job.id === job.id && now.table.fence === table.fence && now.table.currentName === table.currentName,
    );
}
