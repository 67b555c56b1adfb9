import { explain, toProblem } from "../../core/errors.ts";
import { qualified } from "../../core/settings/table-names.ts";
import type { Copies } from "../../core/state.ts";
import { setback } from "../../core/table/replica.ts";
import type { Lease } from "../../stores/document.ts";
import type { Invocation, Runtime } from "../runtime.ts";
import { staysWithTable } from "../sync/run.ts";
import { type Turn, takeTurn } from "./turn.ts";

export interface CopyEvent {
  /** Try every failed copy at once. */
  retry?: boolean;
}

export interface CopyResult {
  outcome: "done" | "idle" | "busy";
}

type OpenJob = Pick<Turn, "replica" | "table" | "job">;

/** Batch-sync owns the jobs. This function only reports progress on them. */
async function openJobs({ aws }: Runtime): Promise<OpenJob[]> {
  const { body } = await aws.sync.read();
  return (body?.replicas ?? []).flatMap(({ table, ...replica }) =>
    replica.copies.flatMap(({ version, ...job }) =>
      table && version ? [{ replica, table, job: { ...job, version } }] : [],
    ),
  );
}

const canTakeRows = ({ table, replica }: OpenJob): boolean =>
  table.pending.length === 0 && !replica.refreshNeeded?.rebuild;

async function attempt(turn: Turn): Promise<boolean> {
  try {
    return await takeTurn(turn);
  } catch (error) {
    const problem = toProblem(error);
    if (!staysWithTable(problem)) throw error;
    if (!(await turn.stillCurrent())) return true;
    turn.progress.setback = setback(problem, turn.progress.setback);
    turn.runtime.telemetry.log("warn", `The copy failed: ${explain(problem)}`, {
      table: qualified(turn.replica.source),
    });
    return false;
  }
}

async function work(invocation: Invocation, lease: Lease<object, Copies>, retry: boolean): Promise<void> {
  const { runtime } = invocation;
  let copies = lease.body ?? {};
  const save = (): Promise<void> => lease.save({}, copies);
  // Jobs that have had their turn, and can get no further for now.
  const resting = new Set<string>();
  while (invocation.timeLeftMs() > 0) {
    const [jobs, control] = await Promise.all([openJobs(runtime), runtime.aws.control.head()]);
    copies = Object.fromEntries(jobs.map(({ job }) => [job.id, copies[job.id] ?? { rows: 0, unfit: {} }]));
    const ready = jobs.filter((open) => {
      const { endedAt, setback: failed } = copies[open.job.id] ?? {};
      return (
        !endedAt && !resting.has(open.job.id) && canTakeRows(open) && (retry || (failed?.retryAtMs ?? 0) <= Date.now())
      );
    });
    if (ready.length === 0 || control?.paused || control?.tornDown) return;
    for (const open of ready) {
      const { job, table } = open;
      const stillCurrent = async (): Promise<boolean> => {
        const now = (await openJobs(runtime)).find((other) => other.job.id === job.id);
        return now !== undefined && canTakeRows(now) && now.table.fence === table.fence && now.table.at === table.at;
      };
      const progress = copies[job.id] as Copies[string];
      if (!(await attempt({ ...invocation, ...open, progress, save, stillCurrent }))) resting.add(job.id);
      await save();
      if (invocation.timeLeftMs() < 0) return;
    }
  }
}

/** The copy function: first loads, refreshes and healing. Each finished chunk is saved, so a later run carries on. */
export async function copy(invocation: Invocation, { retry = false }: CopyEvent): Promise<CopyResult> {
  const { aws } = invocation.runtime;
  if (!(await aws.sync.head())?.copying) return { outcome: "idle" };
  return { outcome: (await aws.copy.hold((lease) => work(invocation, lease, retry))) ?? "done" };
}
