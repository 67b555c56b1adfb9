import type { Problem } from "../../common/errors.ts";
import { sumOf } from "../../common/lists.ts";
import type { BrokenView } from "../../features/views/dependents.ts";
import { matchesName } from "../../settings/table-names.ts";

export interface NewColumn {
  name: string;
  /** In Postgres. */
  type: string;
  /** Whether ClickHouse would get only hashes of its values. */
  hashed: boolean;
  /** Whether `include` has its very name, which shows that someone has decided to let it in. */
  listed: boolean;
  /** What its name suggests that it holds. */
  suggests: "secret" | "personal" | null;
}

export interface UnionPlan {
  union: string;
  changes: string[];
}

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
  /** The columns that would start to be replicated. */
  newColumns: NewColumn[];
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
  /** The unions whose members or columns would change. */
  unions: UnionPlan[];
  /** Risks that change no table's effect, and all that could not be rehearsed or checked. */
  warnings: string[];
}

export type Volume = Pick<TablePlan, "rows" | "bytes">;

export const totalVolume = (all: Volume[]): Volume => ({
  rows: sumOf(all, ({ rows }) => rows),
  bytes: sumOf(all, ({ bytes }) => bytes),
});

/** What `--fail-on` takes. */
export const FAIL_ON = ["copy", "clear", "sensitive"] as const;
export type FailOn = (typeof FAIL_ON)[number];

/**
 * The new columns of a table that fail the plan, as they would be copied in the clear. Those that are `allowed` are named
 * as `column`, `table.column` or `schema.table.column`, with `*` for any text.
 */
export function exposedColumns(plan: TablePlan, failOn: readonly FailOn[], allowed: readonly string[]): NewColumn[] {
  const spellings = (name: string): string[] => [
    name,
    `${plan.table.replace(/^[^.]*\./, "")}.${name}`,
    `${plan.table}.${name}`,
  ];
  const isAllowed = (name: string): boolean =>
    allowed.some((pattern) => matchesName(pattern, spellings(name)[pattern.split(".").length - 1] ?? ""));
  return plan.newColumns.filter(
    ({ name, hashed, listed, suggests }) =>
      (failOn.includes("clear") || (failOn.includes("sensitive") && suggests !== null)) &&
      !(hashed || listed || isAllowed(name)),
  );
}

export function planFails(
  plan: Plan,
  failOn: FailOn | readonly FailOn[] = [],
  allowed: readonly string[] = [],
): boolean {
  const { refusal, refusedWrites, brokenViews, tables } = plan;
  const asked = [failOn].flat();
  const fails = (table: TablePlan): boolean =>
    table.effect === "pause" ||
    table.leftOut ||
    (asked.includes("copy") && table.effect === "copy" && table.bytes > 0) ||
    exposedColumns(table, asked, allowed).length > 0;
  return refusal !== null || refusedWrites.length + brokenViews.length > 0 || tables.some(fails);
}
