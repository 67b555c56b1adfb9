// What a table's phase and health mean to batch-sync, the copy function, `status` and the metrics.
import type { Settings } from "../settings/settings.ts";
import type { Workload } from "../stream/checkpoints.ts";
import type { Position } from "../stream/position.ts";
import type { CopyProgress } from "./copy-progress.ts";
import { isCurrent, staleSinceMs } from "./freshness.ts";
import { isStale } from "./keyless.ts";
import { copiesOf, type Replica, refreshNeedOf, runningCopiesOf, targetOf } from "./replica.ts";
import type { Region } from "./retained.ts";
import type { RetryState } from "./retry.ts";
import { needsAltering, needsPlacing, type TargetTable } from "./target-table.ts";

export type TableState =
  "waiting" | "streaming" | "copying" | "catching-up" | "paused" | "needs-refresh" | "incomplete" | "stale" | "stopped";

/** The progress of copies, by job id. */
export type Copies = ReadonlyMap<string, CopyProgress>;

export const isPaused = ({ health }: Replica): boolean => health.kind === "paused";

/** A table is held up by its own changes, or by a copy that fails. */
export const retryOf = (replica: Replica, copies: Copies): RetryState | undefined =>
  replica.health.kind === "ok"
    ? copiesOf(replica)
        .map((job) => copies.get(job.id)?.retry)
        .find(Boolean)
    : replica.health.retry;

/** The table that streamed changes go to, if they go anywhere. */
export const changeTargetOf = (replica: Replica): TargetTable | undefined =>
  replica.phase.kind === "needs-rebuild" ? undefined : targetOf(replica);

/** Whether a copy that has yet to start will read every row anyway. */
export const awaitsWholeCopy = ({ phase }: Replica): boolean => phase.kind === "copying" && !phase.copy.version;

/** Retained rows that a refresh could not tell from stale ones. They make it wait until it is asked for. */
export const rowsAtRisk = ({ retained, releasing }: Replica): Region | undefined =>
  releasing ? undefined : retained.find(({ exact }) => !exact);

/** Whether it needs a refresh that may start without anyone being asked. */
export function isDueForRefresh(replica: Replica, refresh: Settings["refresh"]): boolean {
  const need = refreshNeedOf(replica);
  return need !== undefined && (need.approved || refresh === "auto") && !rowsAtRisk(replica);
}

/** Whether something can still be done for it, apart from new changes and from copies that keep failing. */
function hasWork(replica: Replica): boolean {
  const [target, jobs] = [targetOf(replica), copiesOf(replica)];
  if (!target) return false;
  if (replica.parked || needsAltering(target)) return true;
  if (replica.phase.kind === "needs-rebuild" || replica.phase.kind === "stopped") return false;
  if (jobs.length > 0) return jobs.some((job) => !job.failing);
  // A table that is not full may have to wait for its name, and no copy is filling this one.
  return replica.discards.length > 0 || (target.filled && needsPlacing(target) && !target.blocked);
}

/** Whether batch-sync has something to do for it, other than to apply new changes or to retry. */
export const isBusy = (replica: Replica, refresh: Settings["refresh"]): boolean =>
  replica.health.kind === "ok" && (hasWork(replica) || isDueForRefresh(replica, refresh));

export function stateOf(replica: Replica, copies: Copies): TableState {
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

const countsAsPaused = (replica: Replica): boolean =>
  replica.health.kind !== "ok" ||
  copiesOf(replica).some((job) => job.failing) ||
  (replica.phase.kind === "stopped" && replica.phase.stillSelected);

function nextTryMs(replica: Replica): number | undefined {
  if (replica.health.kind !== "ok") return replica.health.retry.retryAtMs;
  return replica.phase.kind === "streaming" && isStale(replica) ? replica.keyless?.restUntilMs : undefined;
}

/** A routine reload is no cause for alarm, unless it waits to be asked for. */
const countsAsNeedingRefresh = (replica: Replica): boolean =>
  refreshNeedOf(replica) !== undefined && (!refreshNeedOf(replica)?.reload || rowsAtRisk(replica) !== undefined);

/** Tables that are not active add nothing to it, so they may be left out. */
export function workloadOf(replicas: Replica[], refresh: Settings["refresh"]): Workload {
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
export interface ReplicaSummary {
  revision: Position;
  /** Every run loads the active tables. It loads the others only when a change or the catalog concerns them. */
  activity: "active" | "streaming" | "stopped";
  keyless?: true;
}

export function summarizeReplica(replica: Replica): ReplicaSummary {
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
  summaries: ReadonlyMap<number, ReplicaSummary>,
  wanted: ReplicaSummary["activity"],
): number[] => [...summaries].flatMap(([oid, { activity }]) => (activity === wanted ? [oid] : []));
