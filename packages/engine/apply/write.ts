import { lacksRow } from "../../clickhouse/rows/last-write.ts";
import { concurrently } from "../../common/concurrently.ts";
import { deleteExposedRows, expirySql } from "../../features/additions/expiry.ts";
import { appendChanges } from "../../modes/append/append.ts";
import { markMoves } from "../../modes/keyed/moves.ts";
import { writeChanges } from "../../modes/keyed/write.ts";
import { ParkedSegments } from "../../state/segments.ts";
import { publishedOf } from "../services.ts";
import { justAfter, latest, type Position } from "../stream/position.ts";
import { lastTruncate, type Section } from "../stream/segment.ts";
import { awaitsWholeCopy, changeTargetOf } from "../table/blockers.ts";
import { isKeyless, rowsCanMove } from "../table/layout.ts";
import type { WriteOutcome } from "../table/lifecycle/events.ts";
import type { TableState } from "../table/table-state.ts";
import type { TargetTable } from "../table/target-table.ts";
import { runAlters } from "./operations.ts";
import { type SyncRun, TURN_MS } from "./run.ts";

/** With the key of a row that was written, if there is one that can be looked up. */
type Applied = WriteOutcome & { lastKey?: string[] };

async function applyByKey(
  run: SyncRun,
  replica: TableState,
  table: TargetTable,
  sections: Section[],
  after: Position,
): Promise<Applied> {
  const { settings, target } = run.services;
  const expiry = expirySql(run.ttls.get(table.uuid ?? "") ?? "");
  const { rows, onlyInserts, changedKeys, ...applied } = await writeChanges(run.services, {
    published: publishedOf(settings, replica, run.followed.identity),
    table,
    sections,
    after,
    covered: awaitsWholeCopy(replica),
    listsKeys: expiry !== undefined,
  });
  const since = justAfter(after);
  // An insert has no earlier place, unless a retained row has its key.
  if (rowsCanMove(table.layout) && (!onlyInserts || replica.retained.length > 0))
    await markMoves(target, table, since, rows);
  if (expiry) await deleteExposedRows(target, table, { expiry, keys: changedKeys, since });
  return applied;
}

async function applyAppends(
  { services }: SyncRun,
  _: TableState,
  table: TargetTable,
  sections: Section[],
  after: Position,
): Promise<Applied> {
  const { rows, ...outcome } = await appendChanges(services, table, sections, after);
  return { ...outcome, lastKey: rows > 0 ? [] : undefined };
}

/** Writes a table's changes that come after `position`. */
export async function applyChanges(
  run: SyncRun,
  replica: TableState,
  sections: Section[],
  position: Position,
): Promise<void> {
  const [{ oid, floor }, table] = [replica, changeTargetOf(replica)];
  const { settings, state } = run.services;
  if (!table) {
    // Its rows will be copied again, but an ignored TRUNCATE decides which of those that it has now are retained.
    const truncatedAt = settings.truncate === "ignore" ? lastTruncate(sections) : undefined;
    return run.apply(oid, { kind: "changes-written", outcome: { unfit: {}, truncatedAt, lackedKey: false } });
  }
  const [write, after] = [isKeyless(table.layout) ? applyAppends : applyByKey, latest(position, floor)];
  const { lastKey, ...outcome } = await write(run, replica, table, sections, after);
  if (lastKey) await state.lastWrites.write([[oid, { fence: table.fence, key: lastKey, after }]]);
  run.apply(oid, { kind: "changes-written", outcome });
}

/** Sets a paused table's changes aside, so that the queue can move on. They chain like any segments. */
export async function park(run: SyncRun, oid: number, sections: Section[], to: Position): Promise<void> {
  const { cursor, timeMs } = run.checkpoint;
  const from = run.get(oid)?.parked?.to ?? cursor;
  await new ParkedSegments(run.services.stores.blobs, oid).add({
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
  for await (const { from, to, sections } of new ParkedSegments(run.services.stores.blobs, oid).from(start)) {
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

// Notices a ClickHouse table that has gone back in time, as after a restore that keeps its UUID and its fence.

/** Looks up the row that was last written to each table. It must come before the next write, which takes its place. */
export async function checkLastWrites(run: SyncRun, oids: number[]): Promise<void> {
  const { state, target, tuning } = run.services;
  const unchecked = oids.filter((oid) => !run.checked.has(oid));
  for (const oid of unchecked) run.checked.add(oid);
  await concurrently(await state.lastWrites.read(unchecked), tuning.parallelTables, ([oid, write]) =>
    run.attempt(oid, async (replica) => {
      const table = replica.phase.kind === "streaming" ? changeTargetOf(replica) : undefined;
      if (table?.fence === write.fence && (await lacksRow(target, table, write))) run.apply(oid, { kind: "rows-lost" });
    }),
  );
}
