// Batch-sync owns the jobs. The copy function only reads them, and reports its progress.

import type { Chooser } from "../../state/document.ts";
import type { SyncParts } from "../../state/formats/documents.ts";
import type { Services } from "../services.ts";
import { withActivity } from "../table/blockers.ts";
import { type RunningCopy, runningCopiesOf, type TableState, targetOf } from "../table/table-state.ts";
import type { TargetTable } from "../table/target-table.ts";

/** A copy that has started, and whose table can take rows. */
export interface OpenJob {
  replica: TableState;
  table: TargetTable;
  job: RunningCopy;
  /** The database that the replica's OID and attnums belong to. */
  identity?: string;
}

function jobsOf(replica: TableState): OpenJob[] {
  const table = targetOf(replica);
  return table?.pendingAlters.length === 0 ? runningCopiesOf(replica).map((job) => ({ replica, table, job })) : [];
}

async function jobsAmong({ state }: Services, pick: Chooser<SyncParts>): Promise<OpenJob[]> {
  const { entries, overview } = await state.sync.read(pick);
  return [...entries.values()].flatMap(jobsOf).map((job) => ({ ...job, identity: overview?.identity }));
}

export const openJobs = (services: Services): Promise<OpenJob[]> =>
  jobsAmong(services, (summaries) => withActivity(summaries, "active"));

export const findJob = async (services: Services, oid: number, jobId: string): Promise<OpenJob | undefined> =>
  (await jobsAmong(services, () => [oid])).find(({ job }) => job.id === jobId);

/** Whether batch-sync still wants this job, in this very table with these very columns. */
export async function isStillOpen(services: Services, { replica, table, job }: OpenJob): Promise<boolean> {
  const now = await findJob(services, replica.oid, job.id);
  return now?.table.fence === table.fence && now.table.currentName === table.currentName;
}
