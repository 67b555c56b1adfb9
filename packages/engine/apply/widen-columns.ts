import { holdsFarYears } from "../../clickhouse/far-years.ts";
import type { ColumnNeeds } from "../table/widening.ts";
import { withinReach } from "../table/widening.ts";
import type { SyncRun } from "./run.ts";

/** Queues what gives a table's columns their needs, as far as the server can. The next round carries that out. */
export async function widenColumns(
  run: SyncRun,
  oid: number,
  asked: ColumnNeeds,
  metBy: "stream" | "backfill",
): Promise<void> {
  const farYears = Object.values(asked).flat().includes("far-years") && (await holdsFarYears(run.services.target));
  const needs = Object.entries(asked).map(([attnum, each]) => [attnum, withinReach(each, farYears)] as const);
  run.apply(oid, { kind: "columns-too-narrow", needs: Object.fromEntries(needs), metBy });
}
