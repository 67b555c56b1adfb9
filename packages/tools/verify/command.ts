import { readDefinition } from "../../clickhouse/ddl/definition.ts";
import { WalhouseError } from "../../common/errors.ts";
import { publishedOf } from "../../engine/services.ts";
import { stateOf, waitsFor } from "../../engine/table/blockers.ts";
import { staleNames } from "../../engine/table/freshness.ts";
import { type TableState, targetOf } from "../../engine/table/table-state.ts";
import type { Host } from "../../hosts/process/host.ts";
import { rowFilterOf } from "../../postgres/replication/row-filter.ts";
import { qualified } from "../../settings/table-names.ts";
import { allEntries } from "../../state/document.ts";
import { catchUp, oneTable } from "../catch-up.ts";
import { findTables, nameMatcher, notSetUp } from "../saved-state.ts";
import { type Difference, type Verification, verifyTable } from "./verify.ts";
import { verifyKeyless } from "./verify-keyless.ts";

export type { Difference };

export type TableVerdict = { table: string } & (
  | ({ outcome: "compared" } & Verification)
  /** ClickHouse has rows under its name that cannot be shown to be right. */
  | { outcome: "unproven"; reason: string }
  /** It is selected, and has never been replicated. */
  | { outcome: "left-out"; reason: string }
);

export interface VerifyOptions {
  /** Gets the number of Postgres rows that have been read so far. */
  onProgress?: (table: string, rows: number) => void;
  /** Gets each verdict as soon as it is known. */
  onVerdict?: (verdict: TableVerdict) => void;
}

function whyNotComparable(replica: TableState): string | undefined {
  const { health, phase, missingRows, targetName } = replica;
  if (health.kind !== "ok") return health.retry.problem.message;
  if (phase.kind === "needs-rebuild") return `it needs a refresh: ${phase.need.reason}`;
  const isReloading = replica.keyless?.shown !== undefined && stateOf(replica, new Map()) === "copying";
  return isReloading || targetOf(replica)?.currentName === targetName
    ? missingRows
    : `it waits for ${waitsFor(replica, new Map())}`;
}

async function verifyReplica(host: Host, replica: TableState, { onProgress }: VerifyOptions): Promise<TableVerdict> {
  const { source, target, settings } = host.services;
  const [table, targetTable, reason] = [qualified(replica.source), targetOf(replica), whyNotComparable(replica)];
  if (reason || !targetTable) return { table, outcome: "unproven", reason: reason ?? "it has not been copied yet" };
  if (replica.keyless) {
    const found = await verifyKeyless(host, replica);
    return typeof found === "string"
      ? { table, outcome: "unproven", reason: found }
      : { table, outcome: "compared", ...found };
  }
  const filter = await source.session((session) => rowFilterOf(session, publishedOf(settings, replica)));
  if (!filter) return { table, outcome: "unproven", reason: "it has just left the publication" };
  const verification = await verifyTable({
    postgres: (sql, values) => source.yielding((session) => session.query(sql, values)),
    clickhouse: (sql) => target.query(sql),
    source: { ...replica.source, filter },
    target: targetTable.currentName,
    layout: targetTable.layout,
    retained: replica.retained,
    definition: await readDefinition(target, targetTable.currentName),
    catchUp: () => catchUp(host, oneTable(replica.oid)),
    progress: (rows) => onProgress?.(table, rows),
  });
  return { table, outcome: "compared", ...verification };
}

/** Catches up, and compares the tables that `names` mean, or all. It fails if there is none to compare. */
export async function verify(host: Host, names: string[], options: VerifyOptions): Promise<TableVerdict[]> {
  const { state } = host.services;
  if (!(await state.poller.head())) throw notSetUp(host.services);
  const matchers = names.map(nameMatcher);
  await catchUp(host, { only: (replica) => names.length === 0 || matchers.some((matches) => matches(replica)) });
  const { replicas, leftOut } = await findTables(host.services, names);
  const { entries } = await state.sync.read(allEntries);
  const stale = new Set(staleNames([...entries.values()], leftOut));
  const stopped = new Set(entries.values().map(({ source }) => qualified(source)));

  const verdicts: TableVerdict[] = [];
  const give = (verdict: TableVerdict): void => {
    verdicts.push(verdict);
    options.onVerdict?.(verdict);
  };
  for (const entry of leftOut) {
    const { table, reason } = entry;
    give(
      stale.has(entry) || stopped.has(table)
        ? { table, outcome: "unproven", reason: `it is left out: ${reason}` }
        : { table, outcome: "left-out", reason },
    );
  }
  for (const replica of replicas) give(await verifyReplica(host, replica, options));
  if (replicas.length === 0)
    throw new WalhouseError("TABLE_MISSING", "No table is replicated, so nothing was compared");
  return verdicts;
}
