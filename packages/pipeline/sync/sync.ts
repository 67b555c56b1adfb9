import { type Applied, type Control, hasRequest, type Stream } from "../../core/state.ts";
import { reportGap } from "../gap.ts";
import type { Invocation } from "../runtime.ts";
import { drain } from "./drain.ts";
import { takeRequests } from "./follow-catalog.ts";
import { tend } from "./reconcile.ts";
import { SyncRun } from "./run.ts";

export interface SyncEvent {
  /** Try every paused table at once, and check that every table is still in ClickHouse. */
  retry?: boolean;
}

export interface SyncResult {
  outcome: "done" | "idle" | "busy" | "paused";
}

/** Whether a batch has ended, or should have: the poller that would have ended it may be down. */
function batchIsDue(stream: Stream, applied: Applied | undefined, intervalMs: number): boolean {
  const overdue = Date.now() - stream.releasedAtMs > intervalMs;
  return !applied || applied.cursor < (overdue ? stream.sent : stream.released);
}

const hasChores = (applied: Applied | undefined, control: Control): boolean =>
  !applied ||
  applied.busy ||
  applied.copying ||
  applied.watchUntilMs !== undefined ||
  (applied.retryAtMs ?? Infinity) <= Date.now() ||
  hasRequest(control, applied);

/** Batch-sync. With nothing to do it reads three items and leaves ClickHouse alone, so that a Cloud service can idle. */
export async function sync(invocation: Invocation, { retry = false }: SyncEvent): Promise<SyncResult> {
  const { aws, settings } = invocation.runtime;
  const [control = {}, stream, applied] = await Promise.all([aws.control.head(), aws.poller.head(), aws.sync.head()]);
  if (control.paused) return { outcome: "paused" };
  const due = stream && batchIsDue(stream, applied, settings.syncInterval * 1000);
  if (!stream || control.tornDown || !(due || retry || hasChores(applied, control))) return { outcome: "idle" };

  const outcome = await aws.sync.hold(async (lease) => {
    const run = new SyncRun(invocation, lease, stream);
    if (lease.head && !lease.body) reportGap(run.runtime, "the saved schemas were lost");
    for (const replica of run.replicas)
      if (replica.paused && (retry || replica.paused.retryAtMs <= Date.now())) run.retrying.add(replica);
    await takeRequests(run, control);
    if (due) await drain(run);
    await tend(run, run.revision, retry || run.watchUntilMs !== undefined);
    await run.save();
    return "done" as const;
  });
  return { outcome };
}
