import { hasCode } from "../../core/errors.ts";
import type { Position } from "../../core/stream/position.ts";
import type { Section } from "../../core/stream/section.ts";
import { decodeSegment, encodeSegment, type Segment } from "../../core/stream/segment.ts";
import { needRefresh, type Replica } from "../../core/table/replica.ts";
import { applyChanges } from "./apply-changes.ts";
import type { SyncRun } from "./run.ts";
import { runAlters } from "./run-alters.ts";

/** How long one table may keep the others waiting while it catches up. */
const TURN_MS = 30_000;

const folderOf = (replica: Replica): string => `parked/${replica.oid}/`;

/** Sets a paused table's changes aside in the bucket, so that the queue can move on. They chain like any segments. */
export async function park(run: SyncRun, replica: Replica, sections: Section[], to: Position): Promise<void> {
  const { from, to: end } = replica.parked ?? { from: run.cursor, to: run.cursor };
  const bytes = await encodeSegment({ from: end, to, revision: run.revision, timeMs: run.timeMs, sections });
  await run.runtime.aws.bucket.put(folderOf(replica) + to, bytes);
  replica.parked = { from, to };
}

async function load(run: SyncRun, key: string): Promise<Segment | undefined> {
  try {
    return await decodeSegment(await run.runtime.aws.bucket.get(key));
  } catch (error) {
    if (hasCode(error, "SEGMENT_DAMAGED")) return undefined;
    throw error;
  }
}

/** Applies the parked changes in order. Objects left by a crashed run overlap the others, and do no harm. */
export async function catchUp(run: SyncRun, replica: Replica): Promise<void> {
  const { parked } = replica;
  if (!parked) return;
  const endMs = Date.now() + TURN_MS;
  for (const key of await run.runtime.aws.bucket.list(folderOf(replica), folderOf(replica) + parked.from)) {
    if (run.timeLeftMs() < 0 || Date.now() > endMs) return;
    const segment = await load(run, key);
    if (!segment || segment.from > parked.from || segment.to <= parked.from || segment.to > parked.to) continue;
    await applyChanges(run, replica, segment.sections, parked.from);
    parked.from = segment.to;
    await run.save();
    await runAlters(run, replica);
  }
  replica.parked = undefined;
  if (parked.from >= parked.to || replica.absent) return;
  run.runtime.telemetry.metric("Gaps", 1);
  needRefresh(replica, "changes that were set aside while it was paused are no longer in the bucket");
}
