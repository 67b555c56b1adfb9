import { concurrently } from "../../common/concurrently.ts";
import { hasCode } from "../../common/errors.ts";
import { discardSegments, unpackSegment } from "../../state/segments.ts";
import type { Message } from "../../state/stores.ts";
import { reportGap } from "../services.ts";
import type { PollerCheckpoint } from "../stream/checkpoints.ts";
import { epochOf, latest } from "../stream/position.ts";
import { freeSegment, type Segment, segmentBytes } from "../stream/segment.ts";
import { reconcileTables } from "./reconcile.ts";
import type { SyncRun } from "./run.ts";
import { applyChanges, checkLastWrites, park } from "./write.ts";

const hideSeconds = (leaseMs: number): number => Math.ceil(leaseMs / 1000);

/** A segment that cannot be read is passed over. If it held anything new, the next one does not chain. */
async function load({ services, checkpoint }: SyncRun, message: Message): Promise<Segment | undefined> {
  try {
    return await unpackSegment(message.body, services.stores.blobs, checkpoint.cursor);
  } catch (error) {
    if (!hasCode(error, "SEGMENT_DAMAGED")) throw error;
    services.telemetry.log("warn", error.message, { code: error.code });
    return undefined;
  }
}

async function bridgeGap(run: SyncRun, segment: Segment, polled: PollerCheckpoint): Promise<void> {
  // To a worker that has lost its lease, all that its successor has applied looks like a gap.
  await run.lease.confirm();
  const newEpoch = epochOf(segment.from) > epochOf(run.checkpoint.cursor);
  const cause = (newEpoch && polled.gap) || "a queued segment expired, was lost or was damaged";
  reportGap(run.services, cause);
  await run.loadAll();
  for (const { oid } of run.replicas) run.apply(oid, { kind: "changes-missed", cause });
  run.checkpoint.cursor = segment.from;
}

/** Applies segments that chain: DDL first, then one insert for each table. */
async function applyBatch(run: SyncRun, segments: Segment[]): Promise<void> {
  const last = segments.at(-1);
  if (!last) return;
  const byTable = Map.groupBy(
    segments.flatMap((segment) => segment.sections),
    (section) => section.oid,
  );
  await run.load(byTable.keys());
  await reconcileTables(run, segments.map((segment) => segment.revision).reduce(latest), byTable.size > 0);
  await checkLastWrites(run, [...byTable.keys()]);
  await concurrently(byTable, run.services.tuning.parallelTables, async ([oid, sections]) => {
    if (!run.targetOf(oid)) return;
    const applied =
      !run.get(oid)?.parked &&
      (await run.attempt(oid, (replica) => applyChanges(run, replica, sections, run.checkpoint.cursor)));
    if (!applied) await park(run, oid, sections, last.to);
  });
  run.checkpoint.cursor = last.to;
  run.checkpoint.timeMs = last.timeMs;
  await run.save();
}

async function applyMessages(run: SyncRun, messages: Message[], polled: PollerCheckpoint): Promise<boolean> {
  let batch: Segment[] = [];
  const flush = async (): Promise<void> => {
    await applyBatch(run, batch);
    batch.forEach(freeSegment);
    batch = [];
  };
  for (const message of messages) {
    const segment = await load(run, message);
    const end = batch.at(-1)?.to ?? run.checkpoint.cursor;
    if (!segment || segment.to <= end) continue;
    // A segment that overlaps the batch starts a new one, so that what it repeats is skipped by the cursor.
    if (segment.from !== end) await flush();
    if (segment.from > end) await bridgeGap(run, segment, polled);
    batch.push(segment);
    if (batch.reduce((sum, each) => sum + segmentBytes(each), 0) < run.services.tuning.insertBytes) continue;
    await flush();
    if (run.timeLeftMs() < 0) return false;
  }
  await flush();
  return true;
}

/**
 * SQS refuses to delete a message whose time in hiding has run out, so that time is extended while `work` runs. A worker
 * that has lost its lease stops that, or its successor would get no message.
 */
async function whileHidden<T>({ services, lease }: SyncRun, messages: Message[], work: () => Promise<T>): Promise<T> {
  const { stores, tuning } = services;
  const extend = (): Promise<void> =>
    lease.confirm().then(() => stores.queue.hide(messages, hideSeconds(tuning.leaseMs)));
  const heartbeat = setInterval(() => void extend().catch(() => {}), tuning.leaseMs / 3);
  try {
    return await work();
  } finally {
    clearInterval(heartbeat);
  }
}

/** Applies the queue in order, until it has all that the poller has sent. A message goes only once the cursor is past it. */
export async function drain(run: SyncRun): Promise<void> {
  const { state, stores, tuning } = run.services;
  for (let first = true; run.timeLeftMs() > 0; first = false) {
    const [polled, control] = await Promise.all([state.poller.head(), state.control.head()]);
    if (!polled || control?.paused || control?.tornDown) return;
    // A run that crashed may have left messages that it had applied. On a quiet source, they would raise an alarm.
    if (polled.sent <= run.checkpoint.cursor && !(first && (await stores.queue.depth()) > 0)) return;
    const messages = await stores.queue.receive(hideSeconds(tuning.leaseMs));
    if (messages.length === 0) return;
    let done = false;
    try {
      done = await whileHidden(run, messages, () => applyMessages(run, messages, polled));
    } finally {
      // Giving them back only saves the next run a wait.
      await (done ? stores.queue.delete(messages) : stores.queue.hide(messages, 0).catch(() => {}));
    }
    await discardSegments(stores.blobs, run.checkpoint.cursor);
  }
}
