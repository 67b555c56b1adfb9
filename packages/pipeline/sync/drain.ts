import { hasCode } from "../../core/errors.ts";
import type { Stream } from "../../core/state.ts";
import { epochOf } from "../../core/stream/position.ts";
import { freeSegment, type Segment, segmentBytes } from "../../core/stream/segment.ts";
import { needRefresh } from "../../core/table/replica.ts";
import type { Message } from "../../stores/aws/queue.ts";
import { unpackSegment } from "../../stores/segment-queue.ts";
import { concurrently } from "../concurrently.ts";
import { reportGap } from "../gap.ts";
import { applyChanges } from "./apply-changes.ts";
import { park } from "./parking.ts";
import { PARALLEL_TABLES, tend } from "./reconcile.ts";
import type { SyncRun } from "./run.ts";

/** A segment that cannot be read is passed over. If it held anything new, the next one does not chain. */
async function load({ runtime, cursor }: SyncRun, message: Message): Promise<Segment | undefined> {
  try {
    return await unpackSegment(message.body, runtime.aws.bucket, cursor);
  } catch (error) {
    if (!hasCode(error, "SEGMENT_DAMAGED")) throw error;
    runtime.telemetry.log("warn", error.message, { code: error.code });
    return undefined;
  }
}

async function bridgeGap(run: SyncRun, segment: Segment, stream: Stream): Promise<void> {
  // To a worker that has lost its lease, all that its successor has applied looks like a gap.
  await run.lease.confirm();
  const newEpoch = epochOf(segment.from) > epochOf(run.cursor);
  const cause = (newEpoch && stream.gap) || "a queued segment expired, was lost or was damaged";
  reportGap(run.runtime, cause);
  for (const replica of run.replicas) if (!replica.absent) needRefresh(replica, `changes were missed: ${cause}`);
  run.cursor = segment.from;
}

/** Applies segments that chain: DDL first, then one insert for each table. */
async function applyBatch(run: SyncRun, segments: Segment[]): Promise<void> {
  const last = segments.at(-1);
  if (!last) return;
  const byTable = Map.groupBy(
    segments.flatMap((segment) => segment.sections),
    (section) => section.oid,
  );
  await tend(
    run,
    segments
      .map((segment) => segment.revision)
      .sort()
      .at(-1) ?? last.revision,
    byTable.size > 0,
  );
  await concurrently(run.replicas, PARALLEL_TABLES, async (replica) => {
    const sections = byTable.get(replica.oid);
    if (!sections || !replica.table) return;
    const applied =
      !replica.parked && (await run.attempt(replica, () => applyChanges(run, replica, sections, run.cursor)));
    if (!applied) await park(run, replica, sections, last.to);
  });
  run.cursor = last.to;
  run.timeMs = last.timeMs;
  await run.save();
}

async function applyMessages(run: SyncRun, messages: Message[], stream: Stream): Promise<boolean> {
  let batch: Segment[] = [];
  const flush = async (): Promise<void> => {
    await applyBatch(run, batch);
    batch.forEach(freeSegment);
    batch = [];
  };
  for (const message of messages) {
    const segment = await load(run, message);
    const end = batch.at(-1)?.to ?? run.cursor;
    if (!segment || segment.to <= end) continue;
    // A segment that overlaps the batch starts a new one, so that what it repeats is skipped by the cursor.
    if (segment.from !== end) await flush();
    if (segment.from > end) await bridgeGap(run, segment, stream);
    batch.push(segment);
    if (batch.reduce((sum, each) => sum + segmentBytes(each), 0) < run.runtime.tuning.insertBytes) continue;
    await flush();
    if (run.timeLeftMs() < 0) return false;
  }
  await flush();
  return true;
}

/** Applies the queue in order, until it has all that the poller has sent. A message goes only once the cursor is past it. */
export async function drain(run: SyncRun): Promise<void> {
  const { aws, tuning } = run.runtime;
  while (run.timeLeftMs() > 0) {
    const [stream, control] = await Promise.all([aws.poller.head(), aws.control.head()]);
    if (!stream || stream.sent <= run.cursor || control?.paused || control?.tornDown) return;
    const messages = await aws.queue.receive(Math.ceil(tuning.leaseMs / 1000));
    if (messages.length === 0) return;
    let done = false;
    try {
      done = await applyMessages(run, messages, stream);
    } finally {
      // Giving them back only saves the next run a wait.
      await (done ? aws.queue.delete(messages) : aws.queue.giveBack(messages).catch(() => {}));
    }
  }
}
