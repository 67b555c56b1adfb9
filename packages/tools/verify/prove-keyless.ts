// Postgres's counters come late, so they cannot show that a table with no key is equal now. Reading it can.

import { setTimeout as sleep } from "node:timers/promises";
import { liveRowsIn } from "../../clickhouse/rows/conditions.ts";
import { hasCode } from "../../common/errors.ts";
import { applyEvent } from "../../engine/apply/run.ts";
import type { Services } from "../../engine/extensions.ts";
import { isCurrent } from "../../engine/table/blockers.ts";
import { modeOf, ownRowsOf } from "../../engine/table/hooks.ts";
import type { TableState } from "../../engine/table/table-state.ts";
import {
  compareCensus,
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
import type { Verification } from "./verify.ts";

const whyUnprovable = (services: Services, table: TableState): Promise<string | undefined> =>
  whyNoCensus(services, table, services.tuning.snapshotBytes);

/** The result is undefined if the table was altered meanwhile, on either side. */
async function compareTable(
  host: LocalHost,
  table: TableState,
  byColumn = false,
): Promise<KeylessComparison | undefined> {
  try {
    const census = await takeCensus(host.services, table, { byColumn, timeoutMs: LONGEST_SNAPSHOT_MS });
    if (!census) return undefined;
    await catchUp(host, oneTable(table.oid));
    return await compareCensus(host.services, table, census);
  } catch (error) {
    if (!hasCode(error, "TARGET_CHANGED", "POSTGRES_BUSY")) throw error;
    return undefined;
  }
}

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
  const differing: number[] = [];
  const unproven: string[] = [];
  for (const state of entries.values()) {
    if (isLoadedSince(state, goal) || state.health.kind !== "ok" || state.stopped) continue;
    const reason = isCurrent(state, services) ? await whyUnprovable(host.services, state) : undefined;
    if (reason) unproven.push(`${qualified(state.source)} may lack its latest updates and deletes, as ${reason}`);
    else if (!isCurrent(state, services) || !(await compareTable(host, state))?.equal) differing.push(state.oid);
  }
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
  const latest = async (): Promise<TableState> =>
    (await host.services.state.sync.read(() => [oid])).entries.get(oid) ?? first;
  const reason = await whyUnprovable(host.services, first);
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
