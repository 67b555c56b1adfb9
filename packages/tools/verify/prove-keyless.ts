// Postgres's counters come late, so they cannot show that a table with no key is equal now. Reading it can.
import { readDefinition } from "../../clickhouse/ddl/definition.ts";
import { hasCode } from "../../common/errors.ts";
import type { SyncResult } from "../../engine/apply/sync.ts";
import type { Services } from "../../engine/services.ts";
import { publishedOf } from "../../engine/services.ts";
import { isCurrent } from "../../engine/table/freshness.ts";
import { type TableState, targetOf } from "../../engine/table/table-state.ts";
import type { Host } from "../../hosts/process/host.ts";
import { LONGEST_SNAPSHOT_MS } from "../../modes/reload/snapshot-copy.ts";
import { isLoadedSince, tooLargeForSnapshot } from "../../modes/reload/state.ts";
import { underOneSnapshot } from "../../postgres/scan/snapshot-read.ts";
import { tableBytes } from "../../postgres/scan/tables.ts";
import { qualified } from "../../settings/table-names.ts";
import { type CatchUpOptions, type CaughtUp, catchUp, oneTable } from "../catch-up.ts";
import { untilFree } from "../saved-state.ts";
import { compareKeyless, type KeylessComparison } from "./keyless.ts";

export async function whyUnprovable({ source, tuning }: Services, replica: TableState): Promise<string | undefined> {
  const inexact = replica.retained.find(({ exact }) => !exact);
  if (inexact) return `its retained rows cannot be told from the others: ${inexact.note}`;
  const bytes = await source.session((session) => tableBytes(session, replica.oid));
  return bytes > tuning.snapshotBytes ? tooLargeForSnapshot("it", bytes, tuning.snapshotBytes).message : undefined;
}

/** The result is undefined if the table changed its shape meanwhile, on either side. */
export async function compareReplica(
  host: Host,
  replica: TableState,
  byColumn = false,
): Promise<KeylessComparison | undefined> {
  const { source, target, settings } = host.services;
  const table = targetOf(replica);
  const definition = table && (await readDefinition(target, table.currentName));
  if (!definition) return undefined;
  const published = publishedOf(settings, replica);
  return compareKeyless({
    postgres: (columns, read) => underOneSnapshot(source, { published, columns, timeoutMs: LONGEST_SNAPSHOT_MS }, read),
    clickhouse: (sql) => target.query(sql),
    definition,
    layout: table.layout,
    retained: replica.retained,
    catchUp: () => catchUp(host, oneTable(replica.oid)),
    byColumn,
  }).catch((error: unknown) => {
    if (!hasCode(error, "TARGET_CHANGED", "POSTGRES_BUSY")) throw error;
    return undefined;
  });
}

/** Has the tables reloaded now, whatever rest they owe, and waits for that. */
export async function reloadNow(host: Host, oids: number[], options: CatchUpOptions): Promise<CaughtUp> {
  await untilFree(async () => (await host.call<SyncResult>("batch-sync", { reload: oids })).outcome);
  return catchUp(host, options);
}

/**
 * Catches up, and then reloads each table with no key that is not shown to hold all that was committed before the call.
 * `unproven` has a line for each that cannot be compared.
 */
export async function catchUpExactly(host: Host, options: CatchUpOptions): Promise<CaughtUp & { unproven: string[] }> {
  const { state, settings } = host.services;
  const caughtUp = await catchUp(host, options);
  if (settings.keyless === "skip") return { ...caughtUp, unproven: [] };
  const { goal } = caughtUp;
  const { entries } = await state.sync.read((all) => [...all].flatMap(([oid, { keyless }]) => (keyless ? [oid] : [])));
  const [differing, unproven] = [[] as number[], [] as string[]];
  for (const replica of entries.values()) {
    if (isLoadedSince(replica, goal) || replica.health.kind !== "ok" || replica.phase.kind === "stopped") continue;
    const reason = isCurrent(replica) ? await whyUnprovable(host.services, replica) : undefined;
    if (reason) unproven.push(`${qualified(replica.source)} may lack its latest updates and deletes, as ${reason}`);
    else if (!isCurrent(replica) || !(await compareReplica(host, replica))?.equal) differing.push(replica.oid);
  }
  return { ...(differing.length > 0 ? await reloadNow(host, differing, { ...options, goal }) : caughtUp), unproven };
}
