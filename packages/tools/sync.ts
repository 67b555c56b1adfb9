import { describeReasons } from "../engine/catalog/reasons.ts";
import { conditionOf } from "../engine/table/blockers.ts";
import type { TableContext } from "../engine/table/hooks.ts";
import { type TableState, wantedBackfillOf } from "../engine/table/table-state.ts";
import { qualified } from "../settings/table-names.ts";
import type { LocalHost } from "./local-host.ts";
import { staleNames } from "./saved-state.ts";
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

/** A line for a table that only someone's act can bring up to date. */
function whatItWaitsFor(table: TableState, context: TableContext): string[] {
  const { source, stopped, missingRows } = table;
  const wanted = wantedBackfillOf(table);
  const name = qualified(source);
  if (stopped) return stopped.stillSelected ? [`${name} takes no changes, as ${stopped.reason}`] : [];
  if (wanted?.stage.rebuild) return [`${name} takes no changes until a refresh: ${describeReasons(wanted.reasons)}`];
  if (wanted && conditionOf(table, context).state === "needs-refresh")
    return [`${name} needs a refresh: ${describeReasons(wanted.reasons)}`];
  return missingRows ? [`${name} is incomplete: ${missingRows}`] : [];
}

export async function syncNow(host: LocalHost, { patienceMs, onProgress }: SyncOptions): Promise<SyncReport> {
  const { services } = host;
  await host.provide("run");
  const { problems, active, leftOut, unproven } = await catchUpExactly(host, {
    patienceMs,
    onProgress: (tables, progress) =>
      onProgress?.(tables.map((table) => tableStatus(table, services, { progress, streamTime: { timeMs: 0 } }))),
  });
  const stale = new Set(staleNames(active, leftOut));
  const missing = leftOut
    .filter((entry) => entry.unpublished || stale.has(entry))
    .map((entry) => {
      const { table, reason, fix } = entry;
      return `${table} is left out${stale.has(entry) ? ", and is stale in ClickHouse" : ""}: ${reason}${fix ? `. Fix: ${fix}` : ""}`;
    });
  return {
    problems: [...problems, ...missing],
    waiting: [...active.flatMap((table) => whatItWaitsFor(table, services)), ...unproven],
  };
}
