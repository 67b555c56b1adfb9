import { setTimeout as sleep } from "node:timers/promises";
import type { CopyParts } from "../../core/stored/documents.ts";
import { type CopyProgress, NO_PROGRESS } from "../../core/table/copy-progress.ts";
import type { Lease } from "../../stores/lease.ts";
import { keepingLastError, untilNoNewDemand } from "../invocation.ts";
import type { Invocation, Runtime } from "../runtime.ts";
import { type ChunkOrder, type ChunkReport, copyOrderedChunk } from "./copy-chunk.ts";
import { type OpenJob, openJobs } from "./jobs.ts";
import { Lanes } from "./lanes.ts";
import { Turn } from "./turn.ts";

export interface CopyEvent {
  /** Try every failed copy at once. */
  retry?: boolean;
  /** From the invocation that holds the lease: copy this one chunk. */
  order?: ChunkOrder;
  /** From that invocation too: do nothing, which shows that Lambda has room. */
  probe?: boolean;
}

export type CopyResult = { outcome: "done" | "idle" | "busy" } | ChunkReport;

/** Beside long turns, it looks this often for jobs that have come since. */
const LOOK_AGAIN_MS = 10_000;

type Ready = { open: OpenJob; progress: CopyProgress };

async function readyJobs(runtime: Runtime, isTaken: (jobId: string) => boolean, retry: boolean): Promise<Ready[]> {
  const [jobs, control] = await Promise.all([openJobs(runtime), runtime.state.control.head()]);
  const free = control?.paused || control?.tornDown ? [] : jobs.filter(({ job }) => !isTaken(job.id));
  const reports = await runtime.state.readProgress(free.map(({ job }) => job.id));
  return free
    .map((open) => ({ open, progress: reports.get(open.job.id) ?? NO_PROGRESS }))
    .filter(({ progress }) => !progress.endedAt && (retry || (progress.retry?.retryAtMs ?? 0) <= Date.now()));
}

/** Gives the jobs their turns, several at a time, until none can get any further. */
async function coordinate(invocation: Invocation, lease: Lease<CopyParts>, retry: boolean): Promise<"done"> {
  const { runtime } = invocation;
  const [lanes, running] = [new Lanes(runtime), new Map<string, Promise<void>>()];
  /** Jobs that have had their turn, and can get no further for now. */
  const resting = new Set<string>();
  const failures: unknown[] = [];
  const takeTurn = async ({ open, progress }: Ready): Promise<void> => {
    try {
      if ((await new Turn(invocation, lanes, open, progress).take()) === "rest") resting.add(open.job.id);
    } catch (error) {
      failures.push(error);
    }
    running.delete(open.job.id);
  };
  try {
    for (let queue: Ready[] = []; invocation.timeLeftMs() > 0 && failures.length === 0; ) {
      const hasRoom = running.size < runtime.settings.copyConnections;
      const taken = resting.union(running);
      if (hasRoom && queue.length === 0) queue = await readyJobs(runtime, (jobId) => taken.has(jobId), retry);
      const next = hasRoom ? queue.shift() : undefined;
      if (next) {
        await lease.confirm();
        running.set(next.open.job.id, takeTurn(next));
      } else if (running.size > 0)
        await Promise.race([...running.values(), sleep(LOOK_AGAIN_MS, null, { ref: false })]);
      else if (taken.isSubsetOf(resting)) break;
    }
  } finally {
    await Promise.all(running.values());
  }
  if (failures.length > 0) throw failures[0];
  return "done";
}

/**
 * The copy function: first loads, refreshes and healing. The invocation that holds the lease hands chunks to others,
 * and saves each that is finished, so a later run carries on.
 */
export async function copy(invocation: Invocation, { retry = false, order, probe }: CopyEvent): Promise<CopyResult> {
  const { runtime } = invocation;
  if (probe) return { outcome: "idle" };
  if (order) return copyOrderedChunk(runtime, order);
  const jobIds = async (): Promise<string[]> => (await openJobs(runtime)).map(({ job }) => job.id).sort();
  return keepingLastError(invocation, "copy", async () => {
    if (!(await runtime.state.sync.head())?.copying) return { outcome: "idle" };
    return untilNoNewDemand(invocation, jobIds, async (first) => ({
      outcome: await runtime.state.copy.hold((lease) => coordinate(invocation, lease, first && retry)),
    }));
  });
}
