// Postgres's counters come late, so they cannot show that a table with no key is equal now. Reading it can.

import { setTimeout as sleep } from "node:timers/promises";
import { readDefinitions } from "../../clickhouse/ddl/definition.ts";
import { liveRowsIn } from "../../clickhouse/rows/conditions.ts";
import { concurrently } from "../../common/concurrently.ts";
import { orElse } from "../../common/errors.ts";
import { applyEvent } from "../../engine/apply/run.ts";
import type { Services } from "../../engine/extensions.ts";
import { isCurrent } from "../../engine/table/blockers.ts";
import { modeOf, ownRowsOf } from "../../engine/table/hooks.ts";
import type { TableState } from "../../engine/table/table-state.ts";
import type { TargetTable } from "../../engine/table/target-table.ts";
import { definitionOf } from "../../features/audit/compare/comparison.ts";
import {
  type Census,
  compareCensus,
  type DefinedTable,
  differenceIn,
  type KeylessComparison,
  takeCensus,
  whyNoCensus,
} from "../../features/audit/compare/keyless.ts";
import { reloadWrongTable } from "../../features/audit/repair.ts";
import { isLoadedSince } from "../../modes/reload/reloads.ts";
import { LONGEST_SNAPSHOT_MS } from "../../modes/reload/snapshot-copy.ts";
import { qualified } from "../../settings/table-names.ts";
import { type CatchUpOptions, type CaughtUp, catchUp, oneTable } from "../catch-up.ts";
import { commandOf, type LocalHost } from "../local-host.ts";
import { savedTable } from "../saved-state.ts";
import type { Verification } from "./verify.ts";

const whyUnprovable = (services: Services, defined: DefinedTable): Promise<string | undefined> =>
  whyNoCensus(services, defined, services.tuning.snapshotBytes);

const unlessAltered = orElse(undefined, "TARGET_CHANGED", "POSTGRES_BUSY");

/** It leaves out a table that is gone from ClickHouse, or is another table there now. */
async function withDefinitions({ target }: Services, tables: TableState[]): Promise<DefinedTable[]> {
  const names = tables.flatMap((table) => table.target?.currentName ?? []);
  const found = names.length > 0 ? await readDefinitions(target, names) : undefined;
  return tables.flatMap((table) => {
    const definition = found?.get(table.target?.currentName ?? "");
    return definition && definition.uuid === table.target?.uuid ? { table, definition } : [];
  });
}

/** By OID. A table that was altered meanwhile, on either side, has no result. One catch-up serves them all. */
async function compareTables(
  host: LocalHost,
  tables: DefinedTable[],
  byColumn = false,
): Promise<Map<number, KeylessComparison | undefined>> {
  const { services } = host;
  const { copyConnections } = services.settings;
  const censuses = new Map<number, Census>();
  await concurrently(tables, copyConnections, async (defined) => {
    const census = await takeCensus(services, defined, { byColumn, timeoutMs: LONGEST_SNAPSHOT_MS }).catch(
      unlessAltered,
    );
    if (census) censuses.set(defined.table.oid, census);
  });
  const results = new Map<number, KeylessComparison | undefined>();
  const only = ({ oid }: TableState): boolean => censuses.has(oid);
  if (censuses.size === 0 || !(await catchUp(host, { only, checked: true }).catch(unlessAltered))) return results;
  const counted = tables.map(({ table }) => table).filter(only);
  await concurrently(await withDefinitions(services, counted), copyConnections, async (defined) => {
    const { oid } = defined.table;
    results.set(oid, await compareCensus(services, defined, censuses.get(oid) as Census).catch(unlessAltered));
  });
  return results;
}

const compareTable = async (
  host: LocalHost,
  table: TableState,
  byColumn = false,
): Promise<KeylessComparison | undefined> =>
  (await compareTables(host, await withDefinitions(host.services, [table]), byColumn)).get(table.oid);

/** Has the tables reloaded now, whatever wait they owe, and waits for that. */
async function reloadNow(host: LocalHost, oids: number[], options: CatchUpOptions): Promise<CaughtUp> {
  await applyEvent(commandOf(host), oids, { kind: "difference-found" });
  return catchUp(host, options);
}

/**
 * Catches up, and then reloads each table with no key that is not shown to hold all that was committed before the call.
 * `unproven` has a line for each that cannot be compared.
 */
export async function catchUpExactly(
  host: LocalHost,
  options: CatchUpOptions,
): Promise<CaughtUp & { unproven: string[] }> {
  const { services } = host;
  const caughtUp = await catchUp(host, options);
  const { goal } = caughtUp;
  const { entries } = await services.state.sync.read((all) =>
    [...all].flatMap(([oid, summary]) => (modeOf(services.extensions, summary).replacesRows ? [] : [oid])),
  );
  const doubted = [...entries.values()].filter(
    (table) =>
      !isLoadedSince(table, goal) && table.health.kind === "ok" && !table.stopped && options.only?.(table) !== false,
  );
  const current = await withDefinitions(
    services,
    doubted.filter((table) => isCurrent(table, services)),
  );
  const reasons = new Map<TableState, string | undefined>();
  await concurrently(current, services.settings.copyConnections, async (defined) =>
    reasons.set(defined.table, await whyUnprovable(services, defined)),
  );
  const unproven = current.flatMap(({ table }) => {
    const reason = reasons.get(table);
    return reason ? `${qualified(table.source)} may lack its latest updates and deletes, as ${reason}` : [];
  });
  const found = await compareTables(
    host,
    current.filter(({ table }) => !reasons.get(table)),
  );
  const differing = doubted.flatMap((table) => (reasons.get(table) || found.get(table.oid)?.equal ? [] : table.oid));
  return { ...(differing.length > 0 ? await reloadNow(host, differing, { ...options, goal }) : caughtUp), unproven };
}

const ROUNDS = 3;

async function describe({ services }: LocalHost, state: TableState, found: KeylessComparison): Promise<Verification> {
  const { equal, rows, expired, uncompared } = found;
  const table = state.target;
  const ownRows = ownRowsOf(state, services);
  return {
    rows: rows.postgres + expired,
    differences: equal ? [] : [differenceIn(found)],
    more: false,
    unsettled: 0,
    retained:
      table && ownRows.length > 0
        ? await services.target.count(liveRowsIn(table.currentName, ownRows, table.layout))
        : 0,
    expired,
    uncompared,
  };
}

/**
 * Compares a table with no key, or says why that cannot be done. A difference may be an update that Postgres has yet to
 * count. So it is reported only if the counters stay as they are for as long as they can be late.
 */
export async function verifyKeyless(
  host: LocalHost,
  first: TableState,
  repair = false,
): Promise<Verification | string> {
  const { oid } = first;
  const latest = async (): Promise<TableState> => (await savedTable(host.services, oid)) ?? first;
  const definition = await definitionOf(host.services.target, first.target as TargetTable);
  const reason = await whyUnprovable(host.services, { table: first, definition });
  if (reason) return reason;

  for (let round = 0; round < ROUNDS; round++) {
    const { problems } = isCurrent(await latest(), host.services)
      ? { problems: [] }
      : await reloadNow(host, [oid], oneTable(oid));
    if (problems[0]) return problems[0];
    const state = await latest();
    if (modeOf(host.services.extensions, state).replacesRows) return "it has just gained a key";
    const found = await compareTable(host, state);
    if (found?.equal) return describe(host, state, found);
    const standsStill = async (): Promise<boolean> => {
      const now = await latest();
      return isCurrent(now, host.services) && now.target?.fence === state.target?.fence;
    };
    if (found && (await standsStill())) await sleep(host.services.tuning.countersLateMs);
    await catchUp(host, oneTable(oid));
    if (!found || !(await standsStill())) continue;
    const detailed = await compareTable(host, state, true);
    if (!detailed) continue;
    if (repair && !detailed.equal) await reloadWrongTable(commandOf(host), state, differenceIn(detailed));
    return describe(host, state, detailed);
  }
  return "it has no key, and has changed again after each reload";
}
