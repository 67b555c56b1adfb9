import { hasCode, WalhouseError } from "../../common/errors.ts";
import { hasKey } from "../../engine/catalog/catalog.ts";
import { describeReasons } from "../../engine/catalog/reasons.ts";
import type { Services } from "../../engine/extensions.ts";
import { epochOf, ORIGIN } from "../../engine/stream/position.ts";
import { conditionOf } from "../../engine/table/blockers.ts";
import { modeOf } from "../../engine/table/hooks.ts";
import { shownName } from "../../engine/table/placement.ts";
import { type TableState, wantedBackfillOf } from "../../engine/table/table-state.ts";
import { markNow, openComparison } from "../../features/audit/compare/comparison.ts";
import type { Sighting } from "../../features/audit/compare/settle.ts";
import type { Mark } from "../../features/audit/compare/sides.ts";
import { fullBasisOf, mend, repairState } from "../../features/audit/repair.ts";
import { recordVerified } from "../../features/audit/state.ts";
import { qualified } from "../../settings/table-names.ts";
import { catchUp, oneTable } from "../catch-up.ts";
import { commandOf, type LocalHost } from "../local-host.ts";
import { findTables, nameMatcher, requireSetUp, savedTable, savedTables, staleNames } from "../saved-state.ts";
import { verifyKeyless } from "./prove-keyless.ts";
import { type Verification, verifyTable } from "./verify.ts";

export type TableVerdict = { table: string } & Outcome;

type Outcome =
  /** `repaired` counts the rows that were found wrong and mended. `differences` are those that are left. */
  | ({ outcome: "compared"; repaired: number } & Verification)
  /** ClickHouse has rows under its name that cannot be shown to be right, or lacks a table that it should have. */
  | { outcome: "unproven"; reason: string }
  /** It is selected, but is of a kind that is not replicated, and never was. */
  | { outcome: "left-out"; reason: string };

export interface VerifyOptions {
  /** Has the rows that differ mended. */
  repair?: boolean;
  /** Gets the number of Postgres rows that have been read so far. */
  onProgress?: (table: string, rows: number) => void;
  /** Gets each verdict as soon as it is known. */
  onVerdict?: (verdict: TableVerdict) => void;
}

function whyNotComparable(table: TableState, services: Services): string | undefined {
  const { health, missingRows, targetName } = table;
  const wanted = wantedBackfillOf(table);
  if (health.kind !== "ok") return health.retry.problem.message;
  if (wanted?.stage.rebuild) return `it needs a refresh: ${describeReasons(wanted.reasons)}`;
  const { state, waitsFor } = conditionOf(table, services);
  // A table that was loaded before is compared once this load has ended.
  const isReloading = state === "copying" && modeOf(services.extensions, table).loadedAtMs?.(table) !== undefined;
  return isReloading || shownName(table) === targetName ? missingRows : `it waits for ${waitsFor}`;
}

async function verifyKeyed(host: LocalHost, table: TableState, options: VerifyOptions): Promise<Verification> {
  const { services } = host;
  const comparison = await openComparison(services, table);
  let cursor = ORIGIN;
  let earlier = 0;
  async function repair(wrong: Sighting[]): Promise<boolean> {
    const remedy = await mend(commandOf(host), { table, comparison, cursor, wrong, earlier });
    earlier += wrong.length;
    return remedy === "repair";
  }
  return verifyTable({
    comparison,
    async catchUp() {
      ({ goal: cursor } = await catchUp(host, oneTable(table.oid)));
    },
    progress: (rows) => options.onProgress?.(qualified(table.source), rows),
    repair: options.repair ? repair : undefined,
    connections: services.settings.copyConnections,
  });
}

/** After a migration, a widening, a copy or a dropped partition, what was read was read by the wrong rules, so it starts over. */
const MOST_TRIES = 3;

async function compare(host: LocalHost, first: TableState, options: VerifyOptions): Promise<Verification | string> {
  const { services } = host;
  for (let table = (await savedTable(services, first.oid)) ?? first, tries = 1; ; tries++) {
    const reason = whyNotComparable(table, services);
    if (reason || !table.target) return reason ?? "it has not been copied yet";
    const found = await (hasKey(table.target.layout)
      ? verifyKeyed(host, table, options)
      : verifyKeyless(host, table, options.repair)
    ).catch((error: unknown) => {
      if (!hasCode(error, "CLICKHOUSE_REJECTED", "TARGET_CHANGED", "POSTGRES_BUSY")) throw error;
      return error.message;
    });
    if (typeof found !== "string" && found.differences.length === 0) return found;
    await catchUp(host, oneTable(table.oid));
    const now = await savedTable(services, table.oid);
    if (!now || fullBasisOf(now, services) === fullBasisOf(table, services) || tries === MOST_TRIES) return found;
    table = now;
  }
}

async function verdictOn(host: LocalHost, each: TableState, options: VerifyOptions): Promise<TableVerdict> {
  const table = qualified(each.source);
  const found = await compare(host, each, options);
  if (typeof found === "string") return { table, outcome: "unproven", reason: found };
  const now = options.repair ? await savedTable(host.services, each.oid) : undefined;
  return {
    table,
    outcome: "compared",
    ...found,
    repaired: repairState.of(now ?? each).rows - repairState.of(each).rows,
  };
}

/** Catches up, and compares the tables that `names` mean, or all. It fails if there is none to compare. */
export async function verify(host: LocalHost, names: string[], options: VerifyOptions): Promise<TableVerdict[]> {
  await requireSetUp(host.services);
  await host.provide("run");
  const matchers = names.map(nameMatcher);
  await catchUp(host, { only: (each) => names.length === 0 || matchers.some((matches) => matches(each)) });
  const { tables, leftOut } = await findTables(host.services, names);
  const all = await savedTables(host.services);
  const stale = new Set(staleNames(all, leftOut));
  const stopped = new Set(all.map(({ source }) => qualified(source)));

  const verdicts: TableVerdict[] = [];
  const give = (verdict: TableVerdict): void => {
    verdicts.push(verdict);
    options.onVerdict?.(verdict);
  };
  for (const entry of leftOut) {
    const { table, reason } = entry;
    give(
      entry.unpublished || stale.has(entry) || stopped.has(table)
        ? { table, outcome: "unproven", reason: `it is left out: ${reason}` }
        : { table, outcome: "left-out", reason },
    );
  }
  const equal = new Map<number, Mark>();
  for (const each of tables) {
    const mark = await markNow(host.services.source, epochOf(each.minVersion));
    const verdict = await verdictOn(host, each, options);
    if (verdict.outcome === "compared" && verdict.differences.length === 0) equal.set(each.oid, mark);
    give(verdict);
  }
  await recordVerified(host.services, equal);
  if (tables.length === 0) throw new WalhouseError("TABLE_MISSING", "No table is replicated, so nothing was compared");
  return verdicts;
}
