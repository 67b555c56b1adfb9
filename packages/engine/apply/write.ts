// Hands each table's changes to its mode. Those of a paused table are parked in the blob store, so that the queue can
// move on, and are written in order once it is well again. So are changes that must wait for a column to be widened.

import { holdsFarYears } from "../../clickhouse/far-years.ts";
import type { Target } from "../../clickhouse/target.ts";
import { concurrently } from "../../common/concurrently.ts";
import { ParkedSegments } from "../../state/segments.ts";
import type { TableWork, Written } from "../extensions.ts";
import { justAfter, latest, type Position } from "../stream/position.ts";
import { lastTruncate, type Section } from "../stream/segment.ts";
import { modeOf } from "../table/hooks.ts";
import { changeTargetOf } from "../table/table-state.ts";
import { isOwed } from "../table/target-table.ts";
import { type ColumnNeeds, ColumnsTooNarrow, withinReach } from "../table/widening.ts";
import type { Batch } from "./batches.ts";
import { runAlters } from "./operations.ts";
import { type SyncRun, TABLE_SLICE_MS } from "./run.ts";

/** Has the mode write a table's changes that come after `position`. */
async function writeRows(run: SyncRun, work: TableWork, sections: Section[], position: Position): Promise<Written> {
  const { table } = work;
  const { extensions } = run.services;
  const target = changeTargetOf(table);
  // Its rows will all be copied again, but a TRUNCATE may bear on those that only ClickHouse holds.
  if (!target) return { unfit: {}, truncatedAt: lastTruncate(sections) };
  const after = latest(position, table.minVersion);
  const followUps = extensions.features.flatMap((feature) => feature.followUpFor?.(work) ?? []);
  const written = await modeOf(extensions, table).write(work, { sections, after, listsKeys: followUps.length > 0 });
  for (const followUp of followUps) await followUp(written, justAfter(after));
  run.checkpoint.wroteAtMs = Date.now();
  return written;
}

/** Returns false if they must be written again, as once the table's columns have been widened. */
async function writeOrWiden(run: SyncRun, work: TableWork, sections: Section[], position: Position): Promise<boolean> {
  const { oid } = work.table;
  const writing = writeRows(run, work, sections, position);
  const recording = run.services.extensions.features.flatMap((each) => each.record?.(work, sections, position) ?? []);
  // Even after a failure, nothing may be left running.
  await Promise.allSettled([writing, ...recording]);
  try {
    const { unfit, truncatedAt } = await writing;
    if ((await Promise.all(recording)).includes(false)) return false;
    run.apply(oid, { kind: "changes-written", unfit, truncatedAt });
    return true;
  } catch (error) {
    if (!(error instanceof ColumnsTooNarrow)) throw error;
    await widenColumns(run, oid, error.needs, "stream");
    return false;
  }
}

/** Each parked segment starts where the last one ended, as on the queue, so that a lost one shows. */
async function park(run: SyncRun, oid: number, sections: Section[], to: Position): Promise<void> {
  const { cursor, timeMs } = run.checkpoint;
  const { revision } = run.followed;
  const from = run.get(oid)?.parked?.to ?? cursor;
  await new ParkedSegments(run.services.stores.blobs, oid).add({ from, to, revision, timeMs, sections });
  run.apply(oid, { kind: "changes-parked", from, to });
}

/** Returns whether it has stopped at a TRUNCATE or a widening, whose fence must be saved before more can be written. */
async function applyParkedOf(run: SyncRun, work: TableWork, start: Position): Promise<boolean> {
  const { oid } = work.table;
  const endMs = Date.now() + TABLE_SLICE_MS;
  await runAlters(run, work);
  for await (const { from, to, sections } of new ParkedSegments(run.services.stores.blobs, oid).from(start)) {
    const { parked } = work.table;
    if (!parked || run.timeLeftMs() < 0 || Date.now() > endMs) return false;
    // Segments left by a crashed run overlap the others, and do no harm.
    if (from > parked.from || to <= parked.from || to > parked.to) continue;
    if (!(await writeOrWiden(run, work, sections, parked.from))) return isOwed(work.target, "alter");
    run.apply(oid, { kind: "parked-applied", to });
    if (isOwed(work.target, "alter")) return true;
  }
  run.apply(oid, { kind: "parked-exhausted" });
  return false;
}

export async function applyParked(run: SyncRun): Promise<"again" | undefined> {
  let waits = false;
  for (const { oid, parked } of run.tables) {
    if (!parked) continue;
    await run.attempt(oid, async (work) => {
      if (await applyParkedOf(run, work, parked.from)) waits = true;
    });
  }
  return waits ? "again" : undefined;
}

/** One insert for each table, and then the cursor moves. */
export async function writeBatch(run: SyncRun, { changes, to, timeMs }: Batch): Promise<void> {
  await concurrently(changes, run.services.tuning.parallelTables, async ([oid, sections]) => {
    const table = run.get(oid);
    if (!table?.target) return;
    let written = false;
    if (!table.parked)
      await run.attempt(oid, async (work) => {
        written = await writeOrWiden(run, work, sections, run.checkpoint.cursor);
      });
    if (!written) await park(run, oid, sections, to);
  });
  Object.assign(run.checkpoint, { cursor: to, timeMs });
}

/** What stands in for the needs that this server cannot meet. */
export async function reachableNeeds(target: Target, asked: ColumnNeeds): Promise<ColumnNeeds> {
  const farYears = Object.values(asked).flat().includes("far-years") && (await holdsFarYears(target));
  return Object.fromEntries(Object.entries(asked).map(([attnum, each]) => [attnum, withinReach(each, farYears)]));
}

/** Queues the ALTERs that make room for values that did not fit. The next round runs them. */
export async function widenColumns(
  run: SyncRun,
  oid: number,
  asked: ColumnNeeds,
  metBy: "stream" | "backfill",
): Promise<void> {
  run.apply(oid, { kind: "columns-too-narrow", needs: await reachableNeeds(run.services.target, asked), metBy });
}
