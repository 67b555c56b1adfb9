import type { CopyParts } from "../../core/stored/documents.ts";
import { NO_PROGRESS } from "../../core/table/copy-progress.ts";
import type { Lease } from "../../stores/lease.ts";
import { keepingLastError, untilNoNewDemand } from "../invocation.ts";
import type { Invocation } from "../runtime.ts";
import { openJobs } from "./jobs.ts";
import { Turn } from "./turn.ts";

export interface CopyEvent {
  /** Try every failed copy at once. */
  retry?: boolean;
}

export interface CopyResult {
  outcome: "done" | "idle" | "busy";
}

async function work(invocation: Invocation, lease: Lease<CopyParts>, retry: boolean): Promise<"done"> {
  const { runtime } = invocation;
  // Jobs that have had their turn, and can get no further for now.
  const resting = new Set<string>();
  while (invocation.timeLeftMs() > 0) {
    const [jobs, control] = await Promise.all([openJobs(runtime), runtime.state.control.head()]);
    const awake = jobs.filter(({ job }) => !resting.has(job.id));
    const reports = await runtime.state.readProgress(awake.map(({ job }) => job.id));
    const ready = awake
      .map((open) => ({ open, progress: reports.get(open.job.id) ?? NO_PROGRESS }))
      .filter(({ progress }) => !progress.endedAt && (retry || (progress.retry?.retryAtMs ?? 0) <= Date.now()));
    if (ready.length === 0 || control?.paused || control?.tornDown) break;
    for (const { open, progress } of ready) {
      if (invocation.timeLeftMs() < 0) break;
      await lease.confirm();
      if ((await new Turn(invocation, open, progress).take()) === "rest") resting.add(open.job.id);
    }
  }
  return "done";
}

/** The copy function: first loads, refreshes and healing. Each finished chunk is saved, so a later run carries on. */
export function copy(invocation: Invocation, { retry = false }: CopyEvent): Promise<CopyResult> {
  const { runtime } = invocation;
  const jobIds = async (): Promise<string[]> => (await openJobs(runtime)).map(({ job }) => job.id).sort();
  return keepingLastError(invocation, "copy", async () => {
    if (!(await runtime.state.sync.head())?.copying) return { outcome: "idle" };
    return untilNoNewDemand(invocation, jobIds, async (first) => ({
      outcome: await runtime.state.copy.hold((lease) => work(invocation, lease, first && retry)),
    }));
  });
}
