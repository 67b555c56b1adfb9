import { setTimeout as sleep } from "node:timers/promises";
import { type ChunkOrder, type ChunkReport, copyOrderedChunk } from "../../modes/keyed/chunked-copy.ts";
import type { Lease } from "../../state/document.ts";
import type { CopyParts } from "../../state/formats/documents.ts";
import { keepingLastError, untilNoNewDemand } from "../schedule/invocation.ts";
import type { Invocation, Services } from "../services.ts";
import { type CopyProgress, NO_PROGRESS } from "../table/backfill.ts";
import { type OpenJob, openJobs } from "./jobs.ts";
import { TimeSlice } from "./time-slice.ts";
import { Workers } from "./workers.ts";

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

async function readyJobs(services: Services, isTaken: (jobId: string) => boolean, retry: boolean): Promise<Ready[]> {
  const [jobs, control] = await Promise.all([openJobs(services), services.state.control.head()]);
  const free = control?.paused || control?.tornDown ? [] : jobs.filter(({ job }) => !isTaken(job.id));
  const reports = await services.state.readProgress(free.map(({ job }) => job.id));
  return free
    .map((open) => ({ open, progress: reports.get(open.job.id) ?? NO_PROGRESS }))
    .filter(({ progress }) => !progress.endedAt && (retry || (progress.retry?.retryAtMs ?? 0) <= Date.now()));
}

/** Gives the jobs their turns, several at a time, until none can get any further. */
async function coordinate(invocation: Invocation, lease: Lease<CopyParts>, retry: boolean): Promise<"done"> {
  const { services } = invocation;
  const [lanes, running] = [new Workers(services), new Map<string, Promise<void>>()];
  /** Jobs that have had their turn, and can get no further for now. */
  const resting = new Set<string>();
  const failures: unknown[] = [];
  const takeTurn = async ({ open, progress }: Ready): Promise<void> => {
    try {
      if ((await new TimeSlice(invocation, lanes, open, progress).take()) === "rest") resting.add(open.job.id);
    } catch (error) {
      failures.push(error);
    }
    running.delete(open.job.id);
  };
  try {
    for (let queue: Ready[] = []; invocation.timeLeftMs() > 0 && failures.length === 0; ) {
      const hasRoom = running.size < services.settings.copyConnections;
      const taken = resting.union(running);
      if (hasRoom && queue.length === 0) queue = await readyJobs(services, (jobId) => taken.has(jobId), retry);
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
  const { services } = invocation;
  if (probe) return { outcome: "idle" };
  if (order) return copyOrderedChunk(services, order);
  const jobIds = async (): Promise<string[]> => (await openJobs(services)).map(({ job }) => job.id).sort();
  return keepingLastError(invocation, "copy", async () => {
    if (!(await services.state.sync.head())?.copying) return { outcome: "idle" };
    return untilNoNewDemand(invocation, jobIds, async (first) => ({
      outcome: await services.state.copy.hold((lease) => coordinate(invocation, lease, first && retry)),
    }));
  });
}
