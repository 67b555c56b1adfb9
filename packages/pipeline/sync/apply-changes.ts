import { deleteOutlivers, expirySql } from "../../clickhouse/rows/expiry.ts";
import { markMoves } from "../../clickhouse/rows/moves.ts";
import { justAfter, latest, type Position } from "../../core/stream/position.ts";
import type { Section } from "../../core/stream/section.ts";
import { awaitsWholeCopy, changeTargetOf } from "../../core/table/condition.ts";
import { rowsCanMove } from "../../core/table/layout.ts";
import type { Replica } from "../../core/table/replica.ts";
import { lastTruncate, writeChanges } from "./rows/write-changes.ts";
import type { SyncRun } from "./run.ts";

/** Writes a table's changes that come after `after`. */
export async function applyChanges(
  run: SyncRun,
  replica: Replica,
  sections: Section[],
  after: Position,
): Promise<void> {
  const [{ oid, floor }, table] = [replica, changeTargetOf(replica)];
  const { settings, state, target } = run.runtime;
  if (!table) {
    // Its rows will be copied again, but an ignored TRUNCATE decides which of those that it has now are retained.
    const truncatedAt = settings.truncate === "ignore" ? lastTruncate(sections) : undefined;
    return run.apply(oid, { kind: "changes-written", outcome: { unfit: {}, truncatedAt, lackedKey: false } });
  }
  const expiry = expirySql(run.ttls.get(table.uuid ?? "") ?? "");
  const published = { pipe: settings.name, oid, identity: run.followed.identity };
  const changes = { published, table, sections, after: latest(after, floor), covered: awaitsWholeCopy(replica) };
  const written = await writeChanges(run.runtime, { ...changes, listsKeys: expiry !== undefined });
  const { lastKey, rows, onlyInserts, changedKeys, ...outcome } = written;
  const since = justAfter(changes.after);
  // An insert has no earlier place, unless a retained row has its key.
  if (rowsCanMove(table.layout) && (!onlyInserts || replica.retained.length > 0))
    await markMoves(target, table, since, rows);
  if (expiry) await deleteOutlivers(target, table, { expiry, keys: changedKeys, since });
  if (lastKey) await state.lastWrites.write([[oid, { fence: table.fence, key: lastKey, after: changes.after }]]);
  run.apply(oid, { kind: "changes-written", outcome });
}
