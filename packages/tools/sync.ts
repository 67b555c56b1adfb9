import { stateOf } from "../engine/table/blockers.ts";
import { staleNames } from "../engine/table/freshness.ts";
import type { TableState } from "../engine/table/table-state.ts";
import type { Host } from "../hosts/process/host.ts";
import { qualified } from "../settings/table-names.ts";
import { type TableStatus, tableStatus } from "./status/table-status.ts";
import { catchUpExactly } from "./verify/prove-keyless.ts";

export interface SyncOptions {
  /** How long errors that usually pass are waited out. */
  patienceMs?: number;
  /** Gets the tables that are not simply streaming, again and again. */
  onProgress?: (tables: TableStatus[]) => void;
}

export interface SyncReport {
  /** A line for each table that has failed to catch up. */
  problems: string[];
  /** A line for each table that is behind because it waits for someone to act. */
  waiting: string[];
}

function whatItWaitsFor(replica: TableState): string[] {
  const { source, phase, missingRows } = replica;
  const name = qualified(source);
  if (phase.kind === "needs-refresh" && stateOf(replica, new Map()) === "needs-refresh")
    return [`${name} needs a refresh: ${phase.need.reason}`];
  if (phase.kind === "needs-rebuild") return [`${name} takes no changes until a refresh: ${phase.need.reason}`];
  if (phase.kind === "stopped") return phase.stillSelected ? [`${name} takes no changes, as ${phase.reason}`] : [];
  return missingRows ? [`${name} is incomplete: ${missingRows}`] : [];
}

export async function sync(host: Host, { patienceMs, onProgress }: SyncOptions): Promise<SyncReport> {
  await host.services.stores.provide();
  const { problems, active, leftOut, unproven } = await catchUpExactly(host, {
    patienceMs,
    onProgress: (replicas, copies) =>
      onProgress?.(replicas.map((replica) => tableStatus(replica, undefined, copies, 0))),
  });
  const stale = staleNames(active, leftOut).map(
    ({ table, reason, fix }) =>
      `${table} is left out, and is stale in ClickHouse: ${reason}${fix ? `. Fix: ${fix}` : ""}`,
  );
  return { problems: [...problems, ...stale], waiting: [...active.flatMap(whatItWaitsFor), ...unproven] };
}
