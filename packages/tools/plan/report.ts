import type { Problem } from "../../common/errors.ts";
import type { BrokenView } from "../../features/views/dependents.ts";

/** What a migration would do to one table. Fields may be added; none is renamed or removed. */
export interface TablePlan {
  /** Its name after the migration, and its name in ClickHouse then. */
  table: string;
  target: string;
  effect: "alter" | "copy" | "pause" | "stop";
  changes: string[];
  /** What ClickHouse would get. */
  ddl: string[];
  /** Why it would be copied, paused or stopped. */
  reason: string | null;
  /** What would be copied, by the source's statistics. `bytes` is 0 if there is nothing yet. */
  rows: number;
  bytes: number;
  /** The columns that would start to be replicated, with their types in Postgres. */
  newColumns: { name: string; type: string }[];
  /** What only ClickHouse holds, and what would become of it. */
  atStake: string[];
  /** Why it would be paused. */
  problem: Problem | null;
  /** Whether it would be stopped though it still exists. */
  leftOut: boolean;
  saferWay: string | null;
}

/** What `walhouse plan --json` prints. Fields may be added; none is renamed or removed. */
export interface Plan {
  /** Postgres's error, if the migration would fail. No table is planned then. */
  refusal: string | null;
  refusedAt: { file: string; line: number; sqlState: string; saferWay: string | null } | null;
  /** The tables on which Postgres would refuse the application's updates and deletes, from that line on or for a time. */
  refusedWrites: { table: string; reason: string; file: string; line: number }[];
  /** The views and dictionaries in ClickHouse that work now, and would then fail. */
  brokenViews: BrokenView[];
  /** False if the shadow cannot show what some statement does on the source. A warning says which. */
  complete: boolean;
  /** Tables that are not affected are omitted. */
  tables: TablePlan[];
  /** Risks that change no table's effect, and all that could not be rehearsed or checked. */
  warnings: string[];
}

export function planFails({ refusal, refusedWrites, brokenViews, tables }: Plan, failOn?: "copy"): boolean {
  const fails = ({ effect, leftOut, bytes }: TablePlan): boolean =>
    effect === "pause" || leftOut || (failOn === "copy" && effect === "copy" && bytes > 0);
  return refusal !== null || refusedWrites.length + brokenViews.length > 0 || tables.some(fails);
}
