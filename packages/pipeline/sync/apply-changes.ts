import { latest, type Position } from "../../core/stream/position.ts";
import type { Section } from "../../core/stream/section.ts";
import { awaitsWholeCopy, changeTargetOf } from "../../core/table/condition.ts";
import type { Replica } from "../../core/table/replica.ts";
import { writeChanges } from "./rows/write-changes.ts";
import type { SyncRun } from "./run.ts";

/** Writes a table's changes that come after `after`. */
export async function applyChanges(
  run: SyncRun,
  replica: Replica,
  sections: Section[],
  after: Position,
): Promise<void> {
  const [{ oid, floor }, table] = [replica, changeTargetOf(replica)];
  if (!table) return;
  const changes = { oid, table, sections, after: latest(after, floor), covered: awaitsWholeCopy(replica) };
  const { lastKey, ...outcome } = await writeChanges(run.runtime, changes);
  if (lastKey)
    await run.runtime.state.lastWrites.write([[oid, { fence: table.fence, key: lastKey, after: changes.after }]]);
  run.apply(oid, { kind: "changes-written", outcome });
}
