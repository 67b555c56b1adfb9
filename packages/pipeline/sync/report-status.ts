import { writeStatusTable } from "../../clickhouse/status-table.ts";
import { explain, toProblem } from "../../core/errors.ts";
import { qualified } from "../../core/settings/table-names.ts";
import { stateOf } from "../../core/table/condition.ts";
import { syncedToMs } from "../../core/table/freshness.ts";
import { waitsFor } from "../../core/table/waits-for.ts";
import type { SyncRun } from "./run.ts";

/** Writes the `statusTable`, if there is one. A failure leaves its times old, and holds up nothing. */
export async function reportStatus(run: SyncRun): Promise<void> {
  const { settings, state, target, owner, telemetry } = run.runtime;
  if (!settings.statusTable) return;
  await run.loadAll();
  const copies = await state.progressOf(run.replicas);
  // A table that was dropped gives way to a new one of its name.
  const replicas = run.replicas.toSorted(
    (a, b) => Number(b.phase.kind === "stopped") - Number(a.phase.kind === "stopped"),
  );
  const rows = [...new Map(replicas.map((replica) => [qualified(replica.source), replica]))].map(
    ([table, replica]) => ({
      table,
      target: replica.targetName,
      state: stateOf(replica, copies),
      syncedToMs: syncedToMs(replica, run.checkpoint.timeMs),
      waitsFor: waitsFor(replica, copies) ?? null,
    }),
  );
  await writeStatusTable(target, settings.statusTable, owner, rows).catch((error: unknown) =>
    telemetry.log("warn", `The status table could not be written: ${explain(toProblem(error))}`),
  );
}
