import { COUNTERS_LATE_MS, isStale } from "../../modes/reload/state.ts";
import type { LeftOut } from "../catalog/catalog.ts";
import { type TableState, targetOf } from "./table-state.ts";
import { needsAltering } from "./target-table.ts";

/** Up to when, by the source's clock, readers of a table's name see all its changes. */
export type Freshness =
  /** As far as batch-sync has come. */
  | { kind: "current" }
  | { kind: "behind"; sinceMs: number }
  /** It has never been complete. */
  | { kind: "empty"; sinceMs: number };

/** Whether it streams under its own name, and is owed no work. */
export function isSettled({ phase, health, parked, discards, targetName }: TableState): boolean {
  if (phase.kind !== "streaming" || health.kind === "paused" || parked || discards.length > 0) return false;
  return phase.partitionCopies.length === 0 && !needsAltering(phase.target) && phase.target.currentName === targetName;
}

/** Whether nothing keeps it from being equal to Postgres as of the last batch. */
export const isCurrent = (replica: TableState): boolean =>
  isSettled(replica) && replica.health.kind === "ok" && !replica.missingRows && !isStale(replica);

/** For a table that is current. With no key, its latest updates and deletes may not have been counted yet. */
function completeToMs({ keyless }: TableState, streamTimeMs: number): number {
  if (!keyless) return streamTimeMs;
  return Math.min(streamTimeMs, Math.max(streamTimeMs - COUNTERS_LATE_MS, keyless.shown?.timeMs ?? 0));
}

/** The freshness after a step. `streamTimeMs` is the source's time at batch-sync's cursor. */
export function nextFreshness(replica: TableState, streamTimeMs: number): Freshness {
  const { freshness, keyless, missingRows } = replica;
  if (isCurrent(replica)) return { kind: "current" };
  if (freshness.kind === "current") return { kind: "behind", sinceMs: completeToMs(replica, streamTimeMs) };
  // A table that is stale again by the end of each reload still gets fresher with each.
  const loadedMs = missingRows ? undefined : keyless?.shown?.timeMs;
  const isFresher = loadedMs !== undefined && (freshness.kind === "empty" || loadedMs > freshness.sinceMs);
  return isFresher ? { kind: "behind", sinceMs: loadedMs } : freshness;
}

/** Null if it has never been complete, or if that is not known. */
export function syncedToMs(replica: TableState, streamTimeMs: number): number | null {
  if (isCurrent(replica)) return completeToMs(replica, streamTimeMs);
  return replica.freshness.kind === "behind" ? replica.freshness.sinceMs : null;
}

/** Since when it has been getting no fresher, if so. A table that nobody asks for any more does not count. */
export function staleSinceMs({ freshness, phase }: TableState): number | undefined {
  return freshness.kind === "current" || (phase.kind === "stopped" && !phase.stillSelected)
    ? undefined
    : freshness.sinceMs;
}

/** The tables that are left out, while readers of their name in ClickHouse still get some table's old rows. */
export function staleNames(replicas: TableState[], leftOut: LeftOut[]): LeftOut[] {
  const held = new Set(replicas.map((replica) => targetOf(replica)?.currentName));
  return leftOut.filter(({ targetName }) => targetName !== undefined && held.has(targetName));
}
