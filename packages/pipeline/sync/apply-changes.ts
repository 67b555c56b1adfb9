import { deleteExposedRows, expirySql } from "../../clickhouse/rows/expiry.ts";
import { markMoves } from "../../clickhouse/rows/moves.ts";
import { lastTruncate } from "../../core/stream/change-reader.ts";
import { justAfter, latest, type Position } from "../../core/stream/position.ts";
import type { Section } from "../../core/stream/section.ts";
import { awaitsWholeCopy, changeTargetOf } from "../../core/table/condition.ts";
import { isKeyless, rowsCanMove } from "../../core/table/layout.ts";
import type { WriteOutcome } from "../../core/table/lifecycle/events.ts";
import type { Replica } from "../../core/table/replica.ts";
import type { TargetTable } from "../../core/table/target-table.ts";
import { publishedOf } from "../published.ts";
import { appendChanges } from "./rows/append-changes.ts";
import { writeChanges } from "./rows/write-changes.ts";
import type { SyncRun } from "./run.ts";

/** With the key of a row that was written, if there is one that can be looked up. */
type Applied = WriteOutcome & { lastKey?: string[] };

async function applyByKey(
  run: SyncRun,
  replica: Replica,
  table: TargetTable,
  sections: Section[],
  after: Position,
): Promise<Applied> {
  const { settings, target } = run.runtime;
  const expiry = expirySql(run.ttls.get(table.uuid ?? "") ?? "");
  const { rows, onlyInserts, changedKeys, ...applied } = await writeChanges(run.runtime, {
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
  { runtime }: SyncRun,
  _: Replica,
  table: TargetTable,
  sections: Section[],
  after: Position,
): Promise<Applied> {
  const { rows, ...outcome } = await appendChanges(runtime, table, sections, after);
  return { ...outcome, lastKey: rows > 0 ? [] : undefined };
}

/** Writes a table's changes that come after `position`. */
export async function applyChanges(
  run: SyncRun,
  replica: Replica,
  sections: Section[],
  position: Position,
): Promise<void> {
  const [{ oid, floor }, table] = [replica, changeTargetOf(replica)];
  const { settings, state } = run.runtime;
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
