// Batch-sync owns the jobs. The copy function only reads them, and reports its progress.

import type { SyncParts } from "../../core/stored/documents.ts";
import { withActivity } from "../../core/table/condition.ts";
import { type Replica, type RunningCopy, runningCopiesOf, targetOf } from "../../core/table/replica.ts";
import type { TargetTable } from "../../core/table/target-table.ts";
import type { Chooser } from "../../stores/document.ts";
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

async function jobsAmong({ state }: Runtime, pick: Chooser<SyncParts>): Promise<OpenJob[]> {
  const { entries, overview } = await state.sync.read(pick);
  return [...entries.values()].flatMap(jobsOf).map((job) => ({ ...job, identity: overview?.identity }));
}

export const openJobs = (runtime: Runtime): Promise<OpenJob[]> =>
  jobsAmong(runtime, (summaries) => withActivity(summaries, "active"));

export const findJob = async (runtime: Runtime, oid: number, jobId: string): Promise<OpenJob | undefined> =>
  (await jobsAmong(runtime, () => [oid])).find(({ job }) => job.id === jobId);

/** Whether batch-sync still wants this job, in this very table with these very columns. */
export async function isStillOpen(runtime: Runtime, { replica, table, job }: OpenJob): Promise<boolean> {
  const now = await findJob(runtime, replica.oid, job.id);
  return now?.table.fence === table.fence && now.table.currentName === table.currentName;
}
