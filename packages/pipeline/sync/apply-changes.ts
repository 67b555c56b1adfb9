import { latest, type Position } from "../../core/stream/position.ts";
import type { Section } from "../../core/stream/section.ts";
import {
  countUnfit,
  needRefresh,
  queueSweep,
  queueWholeCopy,
  type Replica,
  type TargetTable,
} from "../../core/table/replica.ts";
import { writeChanges } from "./rows/write-changes.ts";
import type { SyncRun } from "./run.ts";

/** Rows from before a TRUNCATE have lower versions than all after it, so a sweep applies it at its place. */
function truncate(run: SyncRun, replica: Replica, table: TargetTable, version: Position): void {
  if (run.runtime.settings.truncate === "ignore") {
    replica.keptRows = [...new Set([...replica.keptRows, "a TRUNCATE was ignored"])];
    return;
  }
  Object.assign(replica, { floor: version, keptRows: [] });
  queueSweep(table, version);
  // A running copy may still be holding rows that it read before.
  if (replica.copies.some((job) => job.version)) queueWholeCopy(replica);
  run.log(replica, "Truncated");
}

/** Writes a table's changes that come after `after`, and notes what they call for. */
export async function applyChanges(
  run: SyncRun,
  replica: Replica,
  sections: Section[],
  after: Position,
): Promise<void> {
  const { oid, table, floor, copies } = replica;
  const { telemetry } = run.runtime;
  if (!table || replica.refreshNeeded?.rebuild) return;
  const covered = copies.some((job) => !job.leaves && !job.version);
  const written = await writeChanges(run.runtime, { oid, table, sections, after: latest(after, floor), covered });
  telemetry.metric("Rows", written.rows);
  const unfit = countUnfit(replica.unfit, written.unfit);
  if (unfit > 0) telemetry.metric("UnfitValues", unfit);
  if (written.truncatedAt) truncate(run, replica, table, written.truncatedAt);
  if (written.keyless && !replica.absent) needRefresh(replica, "some changes came without the table's key");
}
