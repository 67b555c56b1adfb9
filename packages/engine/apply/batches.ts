// Turns the queue's messages into batches of segments that chain. A message is deleted only when the next batch is asked
// for, and by then the cursor past it has been saved.

import { hasCode } from "../../common/errors.ts";
import { discardSegments, unpackSegment } from "../../state/segments.ts";
import type { Message } from "../../state/stores.ts";
import { because } from "../catalog/reasons.ts";
import { reportGap } from "../resources.ts";
import type { PollerCheckpoint } from "../stream/checkpoints.ts";
import { epochOf, latest, type Position } from "../stream/position.ts";
import { freeSegment, type Section, type Segment, segmentBytes } from "../stream/segment.ts";
import type { SyncRun } from "./run.ts";

export interface Batch {
  /** By OID, in order. */
  changes: Map<number, Section[]>;
  /** The catalog that must be followed first, or a newer one. */
  revision: Position;
  /** Where the cursor stands after it, and the source's clock there. */
  to: Position;
  timeMs: number;
}

const hideSeconds = (leaseMs: number): number => Math.ceil(leaseMs / 1000);

/** A segment that cannot be read is passed over. If it held anything new, the next one does not chain. */
async function load({ services, checkpoint }: SyncRun, message: Message): Promise<Segment | undefined> {
  try {
    const { body } = message;
    return services.handover.take(body) ?? (await unpackSegment(body, services.stores.blobs, checkpoint.cursor));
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
  await reportGap(run.services, cause);
  await run.loadAll();
  for (const { oid } of run.tables) run.apply(oid, { kind: "rows-in-doubt", reason: because("changes-missed", cause) });
  run.checkpoint.cursor = segment.from;
}

/** Takes the segments out of the list, and frees them once the batch has been applied. */
function* takeBatch(waiting: Segment[]): Generator<Batch> {
  const segments = waiting.splice(0);
  const last = segments.at(-1);
  if (!last) return;
  yield {
    changes: Map.groupBy(
      segments.flatMap(({ sections }) => sections),
      ({ oid }) => oid,
    ),
    revision: segments.map(({ revision }) => revision).reduce(latest),
    to: last.to,
    timeMs: last.timeMs,
  };
  segments.forEach(freeSegment);
}

/** Returns whether it got through all of them in time. */
async function* batchesIn(run: SyncRun, messages: Message[], polled: PollerCheckpoint): AsyncGenerator<Batch, boolean> {
  const waiting: Segment[] = [];
  for (const message of messages) {
    const segment = await load(run, message);
    const end = waiting.at(-1)?.to ?? run.checkpoint.cursor;
    if (!segment || segment.to <= end) continue;
    // A segment that overlaps the batch starts a new one, so that what it repeats is skipped by the cursor.
    if (segment.from !== end) yield* takeBatch(waiting);
    if (segment.from > end) await bridgeGap(run, segment, polled);
    waiting.push(segment);
    if (waiting.reduce((sum, each) => sum + segmentBytes(each), 0) < run.services.tuning.insertBytes) continue;
    yield* takeBatch(waiting);
    if (run.timeLeftMs() < 0) return false;
  }
  yield* takeBatch(waiting);
  return true;
}

/**
 * SQS refuses to delete a message whose time in hiding has run out, so that time is extended until the result is
 * disposed of. A worker that has lost its lease stops that, or its successor would get no message.
 */
function keepHidden({ services: { stores, tuning }, lease }: SyncRun, messages: Message[]): Disposable {
  const extend = (): Promise<void> =>
    lease.confirm().then(() => stores.queue.hide(messages, hideSeconds(tuning.leaseMs)));
  return setInterval(() => void extend().catch(() => {}), tuning.leaseMs / 3);
}

/** The queue in order, until the cursor has all that the poller has sent. */
export async function* queuedBatches(run: SyncRun): AsyncGenerator<Batch> {
  const { state, stores, tuning } = run.services;
  for (let first = true; run.timeLeftMs() > 0; first = false) {
    const [polled, wanted] = await Promise.all([state.poller.head(), run.services.readControl()]);
    if (!polled || wanted.paused || wanted.tornDown) return;
    // A run that crashed may have left messages that it had applied. On a quiet source, they would raise an alarm.
    if (polled.sent <= run.checkpoint.cursor && !(first && (await stores.queue.depth()) > 0)) return;
    const messages = await stores.queue.receive(hideSeconds(tuning.leaseMs));
    if (messages.length === 0) return;
    let done = false;
    try {
      using _hidden = keepHidden(run, messages);
      done = yield* batchesIn(run, messages, polled);
    } finally {
      // Giving them back only saves the next run a wait.
      await (done ? stores.queue.delete(messages) : stores.queue.hide(messages, 0).catch(() => {}));
    }
    await discardSegments(stores.blobs, run.checkpoint.cursor);
  }
}
