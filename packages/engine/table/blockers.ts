// The one answer to why a table waits. Its state, its freshness, the gauges, and whether batch-sync has work to do all
// follow from the list of its blockers.

import type { StreamTime, Workload } from "../stream/checkpoints.ts";
import { describeTransaction } from "../stream/transactions.ts";
import type { ProgressById, RetryState } from "./backfill.ts";
import {
  type Blocker,
  hooksFor,
  modeOf,
  STATE_NAMES,
  type StateName,
  type StepContext,
  type TableContext,
} from "./hooks.ts";
import { shownName } from "./placement.ts";
import {
  backfillsIn,
  backfillsUnderWay,
  changeTargetOf,
  type Freshness,
  staleSinceMs,
  type TableState,
  type TableSummary,
  wantedBackfillOf,
} from "./table-state.ts";
import type { Operation, TargetTable } from "./target-table.ts";

/** Whether it wants a backfill that may start without anyone being asked. */
export function isDueForBackfill(table: TableState, context: TableContext): boolean {
  const wanted = wantedBackfillOf(table);
  if (!wanted || table.stopped) return false;
  return (wanted.stage.approved || context.settings.refresh === "auto") && !holdOn(table, context);
}

const holdOn = (table: TableState, { extensions }: TableContext): string | undefined =>
  hooksFor(extensions, table)
    .map((hooks) => hooks.holdsBackfill?.(table))
    .find(Boolean);

const failed = (retry: RetryState): Blocker => ({
  state: "paused",
  waitsFor: `a retry after ${retry.problem.code}`,
  retry,
});

function wantedBlockers(table: TableState, context: TableContext): Blocker[] {
  const wanted = wantedBackfillOf(table);
  if (!wanted || table.stopped) return [];
  const hold = holdOn(table, context);
  const busy = isDueForBackfill(table, context);
  // A refresh that is about to begin by itself needs nobody. That of a paused table does not begin.
  const needsNobody = busy && (wanted.routine || table.health.kind === "ok");
  const waitsFor = hold ? `a refresh to be asked for, since ${hold}` : "a refresh";
  return [{ state: needsNobody ? "copying" : "needs-refresh", waitsFor, busy }];
}

/** Without `progress`, it goes by what batch-sync has last heard from the copy function. */
function backfillBlockers(table: TableState, progress?: ProgressById): Blocker[] {
  const backfills = backfillsUnderWay(table);
  if (backfills.length === 0) return [];
  const running = backfillsIn(table, "running");
  const reports = running.map(({ id }) => progress?.get(id));
  const writers = reports.flatMap((report) => report?.writers ?? []);
  const failing = running.filter(({ stage }) => stage.failing);
  const failures: Blocker[] = progress
    ? reports.flatMap((report) => (report?.retry ? failed(report.retry) : []))
    : failing.map(() => ({ state: "paused", waitsFor: "a retry of its copy" }));
  const next = reports.some((report) => !report?.endedAt)
    ? "its copy"
    : "the next batch, which starts or ends its copy";
  const waitsFor = writers.length > 0 ? `the end of ${writers.map(describeTransaction).join(", and of ")}` : next;
  return [...failures, { state: "copying", waitsFor, busy: failing.length < backfills.length }];
}

function operationBlocker(table: TableState, { filled }: TargetTable, operation: Operation): Blocker {
  const work = (waitsFor: string): Blocker => ({ state: "catching-up", waitsFor, busy: true });
  switch (operation.kind) {
    case "create":
      return { state: "catching-up", waitsFor: "its table to be created" };
    case "rename": {
      // One that is not full may have to wait for its name, and filling it is the work of others.
      if (filled && !operation.blocked && !table.stopped && changeTargetOf(table))
        return work("its name in ClickHouse");
      const until = `until then it is named ${shownName(table)} in ClickHouse, not ${table.targetName}`;
      return { state: "waiting", waitsFor: `another table to be ready; ${until}` };
    }
    case "alter":
      return work("an ALTER in ClickHouse");
    case "publish":
      return work("its view in ClickHouse");
    case "take-over":
      return work("what only its earlier table holds to be carried over");
    case "task":
    case "sweep":
      return work("ClickHouse to delete old rows");
  }
}

/** The one that matters most comes first. With none, the table is equal to Postgres as of the last batch. */
export function blockersOf(table: TableState, context: TableContext, progress?: ProgressById): Blocker[] {
  const { target, stopped, health, parked, missingRows } = table;
  const blockers: Blocker[] = [];
  if (stopped) blockers.push({ state: "stopped", waitsFor: `being replicated again; ${stopped.reason}` });
  if (health.kind !== "ok") blockers.push(failed(health.retry));
  if (!target) blockers.push({ state: "waiting", waitsFor: "its first batch" });
  blockers.push(...wantedBlockers(table, context), ...backfillBlockers(table, progress));
  if (parked) blockers.push({ state: "catching-up", waitsFor: "its parked changes to be applied", busy: true });
  if (target) blockers.push(...target.pending.map((operation) => operationBlocker(table, target, operation)));
  if (!stopped) blockers.push(...hooksFor(context.extensions, table).flatMap((hooks) => hooks.blockers?.(table) ?? []));
  if (missingRows) blockers.push({ state: "incomplete", waitsFor: `rows that are out of reach: ${missingRows}` });
  return blockers.sort((a, b) => STATE_NAMES.indexOf(a.state) - STATE_NAMES.indexOf(b.state));
}

/** What a table's blockers come to. */
export interface Condition {
  state: StateName;
  waitsFor?: string;
  retry?: RetryState;
  /** Whether batch-sync has something to do for it, other than to apply new changes or to retry. */
  busy: boolean;
  dueAtMs?: number;
  /** Whether it counts towards the alarm for paused tables, and that for refreshes. */
  paused: boolean;
  needsRefresh: boolean;
}

export const earliest = (times: (number | undefined)[]): number | undefined =>
  times.reduce((a, b) => (a === undefined || (b !== undefined && b < a) ? b : a), undefined);

export function conditionOf(table: TableState, context: TableContext, progress?: ProgressById): Condition {
  const blockers = blockersOf(table, context, progress);
  const { health, stopped } = table;
  const has = (wanted: StateName): boolean => blockers.some(({ state }) => state === wanted);
  return {
    state: blockers[0]?.state ?? "streaming",
    waitsFor: stopped?.stillSelected === false ? undefined : blockers[0]?.waitsFor,
    retry: blockers.find(({ retry }) => retry)?.retry,
    busy: health.kind === "ok" && blockers.some(({ busy }) => busy),
    dueAtMs: health.kind === "ok" ? earliest(blockers.map(({ dueAtMs }) => dueAtMs)) : health.retry.retryAtMs,
    paused: has("paused") || stopped?.stillSelected === true,
    needsRefresh: has("needs-refresh"),
  };
}

/** Of the tables that are not active, a summary is enough. */
export function workloadOf(tables: TableState[], context: TableContext, others: TableSummary[] = []): Workload {
  const conditions = tables.map((table) => conditionOf(table, context));
  return {
    busy: conditions.some(({ busy }) => busy),
    copying: tables.some((table) => backfillsIn(table, "running").length > 0),
    retryAtMs: earliest([
      ...conditions.map(({ dueAtMs }) => dueAtMs),
      ...[...tables, ...others].map(({ wakeAtMs }) => wakeAtMs),
    ]),
    staleSinceMs: earliest(tables.map(staleSinceMs)),
    pausedTables: conditions.filter(({ paused }) => paused).length,
    refreshesNeeded: conditions.filter(({ needsRefresh }) => needsRefresh).length,
  };
}

export const isCurrent = (table: TableState, context: TableContext): boolean => blockersOf(table, context).length === 0;

/** For a table that is current. */
function completeToMs(
  table: TableState,
  { extensions }: TableContext,
  { timeMs, allIdleSinceMs = timeMs }: StreamTime,
): number {
  const mode = modeOf(extensions, table);
  if (mode.lateMs === 0) return timeMs;
  return Math.min(timeMs, Math.max(Math.min(timeMs, allIdleSinceMs) - mode.lateMs, mode.loadedAtMs?.(table) ?? 0));
}

/** The freshness after a step. How far a table was complete goes by the mode that it had `before`. */
export function nextFreshness(before: TableState, table: TableState, context: StepContext): Freshness {
  const { freshness, missingRows } = table;
  if (isCurrent(table, context)) return { kind: "current" };
  if (freshness.kind === "current")
    return { kind: "behind", sinceMs: completeToMs(before, context, context.streamTime) };
  // A table that is stale again by the end of each backfill still gets fresher with each.
  const loadedMs = missingRows ? undefined : modeOf(context.extensions, table).loadedAtMs?.(table);
  const isFresher = loadedMs !== undefined && (freshness.kind === "empty" || loadedMs > freshness.sinceMs);
  return isFresher ? { kind: "behind", sinceMs: loadedMs } : freshness;
}

/** Null if it has never been complete, or if that is not known. */
export function syncedToMs(table: TableState, context: TableContext, streamTime: StreamTime): number | null {
  if (isCurrent(table, context)) return completeToMs(table, context, streamTime);
  return table.freshness.kind === "behind" ? table.freshness.sinceMs : null;
}
