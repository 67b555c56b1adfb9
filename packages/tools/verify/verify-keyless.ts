import { setTimeout as sleep } from "node:timers/promises";
import { liveRowsIn } from "../../clickhouse/rows/conditions.ts";
import { isCurrent } from "../../engine/table/freshness.ts";
import { type TableState, targetOf } from "../../engine/table/table-state.ts";
import type { Host } from "../../hosts/process/host.ts";
import { catchUp, oneTable } from "../catch-up.ts";
import type { KeylessComparison } from "./keyless.ts";
import { compareReplica, reloadNow, whyUnprovable } from "./prove-keyless.ts";
import type { Verification } from "./verify.ts";

const ROUNDS = 3;

async function describe({ services }: Host, replica: TableState, found: KeylessComparison): Promise<Verification> {
  const [{ equal, rows, columns, expired, uncompared }, table] = [found, targetOf(replica)];
  const surplus = rows.clickhouse - rows.postgres;
  const difference =
    surplus === 0
      ? ({ kind: "different", columns } as const)
      : ({ kind: surplus > 0 ? "extra" : "missing", rows: Math.abs(surplus) } as const);
  const retains = table && replica.retained.length > 0;
  return {
    rows: rows.postgres + expired,
    differences: equal ? [] : [{ ...difference, key: [] }],
    more: false,
    unsettled: 0,
    retained: retains ? await services.target.count(liveRowsIn(table.currentName, replica.retained, table.layout)) : 0,
    expired,
    uncompared,
  };
}

/**
 * Compares a table with no key, or says why that cannot be done. A difference may be an update that Postgres has yet to
 * count. So it is reported only if the counters stay as they are for as long as they can be late.
 */
export async function verifyKeyless(host: Host, first: TableState): Promise<Verification | string> {
  const { oid } = first;
  const latest = async (): Promise<TableState> =>
    (await host.services.state.sync.read(() => [oid])).entries.get(oid) ?? first;
  const reason = await whyUnprovable(host.services, first);
  if (reason) return reason;

  for (let round = 0; round < ROUNDS; round++) {
    const { problems } = isCurrent(await latest()) ? { problems: [] } : await reloadNow(host, [oid], oneTable(oid));
    if (problems[0]) return problems[0];
    const replica = await latest();
    if (!replica.keyless) return "it has just gained a key";
    const found = await compareReplica(host, replica);
    if (found?.equal) return describe(host, replica, found);
    const standsStill = async (): Promise<boolean> => {
      const now = await latest();
      return isCurrent(now) && targetOf(now)?.fence === targetOf(replica)?.fence;
    };
    if (found && (await standsStill())) await sleep(host.services.tuning.countersLateMs);
    await catchUp(host, oneTable(oid));
    if (!found || !(await standsStill())) continue;
    const detailed = await compareReplica(host, replica, true);
    if (detailed) return describe(host, replica, detailed);
  }
  return "it has no key, and has changed again after each reload";
}
