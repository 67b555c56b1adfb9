// Notices a ClickHouse table that has gone back in time, as after a restore that keeps its UUID and its fence.
import { lacksRow } from "../../clickhouse/rows/last-write.ts";
import { changeTargetOf } from "../../core/table/condition.ts";
import { concurrently } from "../../system/concurrently.ts";
import type { SyncRun } from "./run.ts";

/** Looks up the row that was last written to each table. It must come before the next write, which takes its place. */
export async function checkLastWrites(run: SyncRun, oids: number[]): Promise<void> {
  const { state, target, tuning } = run.runtime;
  const unchecked = oids.filter((oid) => !run.checked.has(oid));
  for (const oid of unchecked) run.checked.add(oid);
  await concurrently(await state.lastWrites.read(unchecked), tuning.parallelTables, ([oid, write]) =>
    run.attempt(oid, async (replica) => {
      const table = replica.phase.kind === "streaming" ? changeTargetOf(replica) : undefined;
      if (table?.fence === write.fence && (await lacksRow(target, table, write))) run.apply(oid, { kind: "rows-lost" });
    }),
  );
}
