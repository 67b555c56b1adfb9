// What a table's phase and health mean to batch-sync, the copy function, `status` and the metrics.

import type { RowRange } from "../../features/retention/ranges.ts";
import { isStale } from "../../modes/reload/state.ts";
import type { Settings } from "../../settings/schema.ts";
import type { Workload } from "../stream/checkpoints.ts";
import type { Position } from "../stream/position.ts";
import { describeTransaction } from "../stream/transactions.ts";
import type { CopyProgress, RetryState } from "./backfill.ts";
import { isCurrent, staleSinceMs } from "./freshness.ts";
import { copiesOf, refreshNeedOf, runningCopiesOf, type TableState, targetOf } from "./table-state.ts";
import { needsAltering, needsPlacing, type TargetTable } from "./target-table.ts";

export type StateName =
  "waiting" | "streaming" | "copying" | "catching-up" | "paused" | "needs-refresh" | "incomplete" | "stale" | "stopped";

/** The progress of copies, by job id. */
export type Copies = ReadonlyMap<string, CopyProgress>;

export const isPaused = ({ health }: TableState): boolean => health.kind === "paused";

/** A table is held up by its own changes, or by a copy that fails. */
export const retryOf = (replica: TableState, copies: Copies): RetryState | undefined =>
  replica.health.kind === "ok"
    ? copiesOf(replica)
        .map((job) => copies.get(job.id)?.retry)
        .find(Boolean)
    : replica.health.retry;

/** The table that streamed changes go to, if they go anywhere. */
export const changeTargetOf = (replica: TableState): TargetTable | undefined =>
  replica.phase.kind === "needs-rebuild" ? undefined : targetOf(replica);

/** Whether a copy that has yet to start will read every row anyway. */
export const awaitsWholeCopy = ({ phase }: TableState): boolean => phase.kind === "copying" && !phase.copy.version;

/** Retained rows that a refresh could not tell from stale ones. They make it wait until it is asked for. */
export const rowsAtRisk = ({ retained, releasing }: TableState): RowRange | undefined =>
  releasing ? undefined : retained.find(({ exact }) => !exact);

/** Whether it needs a refresh that may start without anyone being asked. */
export function isDueForRefresh(replica: TableState, refresh: Settings["refresh"]): boolean {
  const need = refreshNeedOf(replica);
  return need !== undefined && (need.approved || refresh === "auto") && !rowsAtRisk(replica);
}

/** Whether something can still be done for it, apart from new changes and from copies that keep failing. */
function hasWork(replica: TableState): boolean {
  const [target, jobs] = [targetOf(replica), copiesOf(replica)];
  if (!target) return false;
  if (replica.parked || needsAltering(target)) return true;
  if (replica.phase.kind === "needs-rebuild" || replica.phase.kind === "stopped") return false;
  if (jobs.length > 0) return jobs.some((job) => !job.failing);
  // A table that is not full may have to wait for its name, and no copy is filling this one.
  return replica.discards.length > 0 || (target.filled && needsPlacing(target) && !target.blocked);
}

/** Whether batch-sync has something to do for it, other than to apply new changes or to retry. */
export const isBusy = (replica: TableState, refresh: Settings["refresh"]): boolean =>
  replica.health.kind === "ok" && (hasWork(replica) || isDueForRefresh(replica, refresh));

export function stateOf(replica: TableState, copies: Copies): StateName {
  const { phase } = replica;
  if (phase.kind === "stopped") return "stopped";
  if (retryOf(replica, copies)) return "paused";
  switch (phase.kind) {
    case "new":
      return "waiting";
    case "needs-refresh":
    case "needs-rebuild":
      return countsAsNeedingRefresh(replica) ? "needs-refresh" : "copying";
    case "copying":
      return "copying";
    case "streaming":
      if (phase.partitionCopies.length > 0) return "copying";
      if (hasWork(replica)) return "catching-up";
      if (replica.missingRows) return "incomplete";
      if (isStale(replica)) return "stale";
      return isCurrent(replica) ? "streaming" : "waiting";
  }
}

const countsAsPaused = (replica: TableState): boolean =>
  replica.health.kind !== "ok" ||
  copiesOf(replica).some((job) => job.failing) ||
  (replica.phase.kind === "stopped" && replica.phase.stillSelected);

function nextTryMs(replica: TableState): number | undefined {
  if (replica.health.kind !== "ok") return replica.health.retry.retryAtMs;
  return replica.phase.kind === "streaming" && isStale(replica) ? replica.keyless?.restUntilMs : undefined;
}

/** A routine reload is no cause for alarm, unless it waits to be asked for. */
const countsAsNeedingRefresh = (replica: TableState): boolean =>
  refreshNeedOf(replica) !== undefined && (!refreshNeedOf(replica)?.reload || rowsAtRisk(replica) !== undefined);

/** Tables that are not active add nothing to it, so they may be left out. */
export function workloadOf(replicas: TableState[], refresh: Settings["refresh"]): Workload {
  const earliest = (times: number[]): number | undefined =>
    times.length > 0 ? times.reduce((a, b) => Math.min(a, b)) : undefined;
  return {
    busy: replicas.some((replica) => isBusy(replica, refresh)),
    copying: replicas.some((replica) => runningCopiesOf(replica).length > 0),
    retryAtMs: earliest(replicas.flatMap((replica) => nextTryMs(replica) ?? [])),
    staleSinceMs: earliest(replicas.flatMap((replica) => staleSinceMs(replica) ?? [])),
    pausedTables: replicas.filter(countsAsPaused).length,
    refreshesNeeded: replicas.filter(countsAsNeedingRefresh).length,
  };
}

/** Enough of a replica to tell whether it must be loaded. */
export interface TableSummary {
  revision: Position;
  /** Every run loads the active tables. It loads the others only when a change or the catalog concerns them. */
  activity: "active" | "streaming" | "stopped";
  keyless?: true;
}

export function summarizeTable(replica: TableState): TableSummary {
  const { phase, revision } = replica;
  const keyless = replica.keyless && true;
  if (phase.kind !== "streaming" && phase.kind !== "stopped") return { revision, keyless, activity: "active" };
  const active =
    countsAsPaused(replica) ||
    hasWork(replica) ||
    phase.target.pendingNames.length > 0 ||
    staleSinceMs(replica) !== undefined;
  return { revision, keyless, activity: active ? "active" : phase.kind };
}

export const withActivity = (
  summaries: ReadonlyMap<number, TableSummary>,
  wanted: TableSummary["activity"],
): number[] => [...summaries].flatMap(([oid, { activity }]) => (activity === wanted ? [oid] : []));

/** In words, the first thing that keeps a table from being as fresh as the stream. */
export function waitsFor(replica: TableState, copies: Copies): string | undefined {
  const { phase, targetName } = replica;
  if (phase.kind === "stopped") return phase.stillSelected ? `being replicated again; ${phase.reason}` : undefined;
  const retry = retryOf(replica, copies);
  if (retry) return `a retry after ${retry.problem.code}`;
  if (phase.kind === "new") return "its first batch";
  if ("need" in phase) {
    const atRisk = rowsAtRisk(replica);
    return atRisk ? `a refresh to be asked for, since it will delete retained rows: ${atRisk.note}` : "a refresh";
  }
  const jobs = copiesOf(replica);
  const writers = jobs.flatMap(({ id }) => copies.get(id)?.writers ?? []);
  if (writers.length > 0) return `the end of ${writers.map(describeTransaction).join(", and of ")}`;
  if (jobs.some(({ id, version }) => version && !copies.get(id)?.endedAt)) return "its copy";
  if (jobs.length > 0) return "the next batch, which starts or ends its copy";
  if (replica.parked) return "its parked changes to be applied";
  if (phase.target.pendingAlters.length > 0) return "an ALTER in ClickHouse";
  if (!phase.target.filled && replica.retained.length > 0) return "its retained rows to be carried over";
  if (needsAltering(phase.target) || replica.discards.length > 0) return "ClickHouse to delete old rows";
  if (phase.target.currentName !== targetName)
    return `another table to be ready; until then it is named ${phase.target.currentName} in ClickHouse, not ${targetName}`;
  if (replica.keyless && isStale(replica))
    return `its next reload, which the budget on the source allows at ${new Date(replica.keyless.restUntilMs).toISOString()}`;
  return replica.missingRows && `rows that are out of reach: ${replica.missingRows}`;
}
