import type { Position } from "../../core/stream/position.ts";
import type { Section } from "../../core/stream/section.ts";
import { ParkedSegments } from "../../stores/parked-segments.ts";
import { runAlters } from "./alter-tables.ts";
import { applyChanges } from "./apply-changes.ts";
import { type SyncRun, TURN_MS } from "./run.ts";

/** Sets a paused table's changes aside, so that the queue can move on. They chain like any segments. */
export async function park(run: SyncRun, oid: number, sections: Section[], to: Position): Promise<void> {
  const { cursor, timeMs } = run.checkpoint;
  const from = run.get(oid)?.parked?.to ?? cursor;
  await new ParkedSegments(run.runtime.stores.blobs, oid).add({
    from,
    to,
    revision: run.followed.revision,
    timeMs,
    sections,
  });
  run.apply(oid, { kind: "changes-parked", from, to });
}

/** Applies the parked changes in order. Segments left by a crashed run overlap the others, and do no harm. */
export async function applyParked(run: SyncRun, oid: number): Promise<void> {
  const start = run.get(oid)?.parked?.from;
  if (!start) return;
  const endMs = Date.now() + TURN_MS;
  for await (const { from, to, sections } of new ParkedSegments(run.runtime.stores.blobs, oid).from(start)) {
    const replica = run.get(oid);
    if (!replica?.parked || run.timeLeftMs() < 0 || Date.now() > endMs) return;
    if (from > replica.parked.from || to <= replica.parked.from || to > replica.parked.to) continue;
    await applyChanges(run, replica, sections, replica.parked.from);
    run.apply(oid, { kind: "parked-applied", to });
    await run.save();
    await runAlters(run, oid);
  }
  run.apply(oid, { kind: "parked-exhausted" });
}
