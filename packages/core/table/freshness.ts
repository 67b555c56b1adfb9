import type { LeftOut } from "../catalog/catalog.ts";
import { type Replica, targetOf } from "./replica.ts";
import { needsAltering } from "./target-table.ts";

/** Up to when, by the source's clock, readers of a table's name see all its changes. */
export type Freshness =
  /** As far as batch-sync has come. */
  | { kind: "current" }
  | { kind: "behind"; sinceMs: number }
  /** It has never been complete. */
  | { kind: "empty"; sinceMs: number };

/** Whether nothing keeps it from being equal to Postgres as of the last batch. */
export function isCurrent({ phase, health, parked, missingRows, discards, targetName }: Replica): boolean {
  if (phase.kind !== "streaming" || health.kind !== "ok" || parked || missingRows || discards.length > 0) return false;
  return phase.partitionCopies.length === 0 && !needsAltering(phase.target) && phase.target.currentName === targetName;
}

/** The freshness after a step. `streamTimeMs` is the source's time at batch-sync's cursor. */
export function nextFreshness(replica: Replica, streamTimeMs: number): Freshness {
  if (isCurrent(replica)) return { kind: "current" };
  return replica.freshness.kind === "current" ? { kind: "behind", sinceMs: streamTimeMs } : replica.freshness;
}

/** Null if it has never been complete, or if that is not known. */
export function syncedToMs(replica: Replica, streamTimeMs: number): number | null {
  if (isCurrent(replica)) return streamTimeMs;
  return replica.freshness.kind === "behind" ? replica.freshness.sinceMs : null;
}

/** Since when it has been getting no fresher, if so. A table that nobody asks for any more does not count. */
export function staleSinceMs({ freshness, phase }: Replica): number | undefined {
  return freshness.kind === "current" || (phase.kind === "stopped" && !phase.stillSelected)
    ? undefined
    : freshness.sinceMs;
}

/** The tables that are left out, while readers of their name in ClickHouse still get some table's old rows. */
export function staleNames(replicas: Replica[], leftOut: LeftOut[]): LeftOut[] {
  const held = new Set(replicas.map((replica) => targetOf(replica)?.currentName));
  return leftOut.filter(({ targetName }) => targetName !== undefined && held.has(targetName));
}
