import { isDeepStrictEqual } from "node:util";
import { readDefinition } from "../../clickhouse/ddl/definition.ts";
import { hasCode, WalhouseError } from "../../common/errors.ts";
import { hasKey } from "../../engine/catalog/catalog.ts";
import { describeReasons } from "../../engine/catalog/reasons.ts";
import type { Services } from "../../engine/services.ts";
import { publishedOf } from "../../engine/services.ts";
import { conditionOf } from "../../engine/table/blockers.ts";
import { modeOf, ownRowsOf } from "../../engine/table/hooks.ts";
import { shownName } from "../../engine/table/placement.ts";
import type { TableState } from "../../engine/table/table-state.ts";
import { wantedBackfillOf } from "../../engine/table/table-state.ts";
import { needsIn } from "../../engine/table/widening.ts";
import { rowFilterOf } from "../../postgres/replication/row-filter.ts";
import { settingsToRead } from "../../postgres/scan/lock-table.ts";
import { qualified } from "../../settings/table-names.ts";
import { allEntries } from "../../state/document.ts";
import { catchUp, oneTable } from "../catch-up.ts";
import type { LocalHost } from "../local-host.ts";
import { findTables, nameMatcher, notSetUp, staleNames } from "../saved-state.ts";
import { verifyKeyless } from "./prove-keyless.ts";
import { type Difference, type Verification, verifyTable } from "./verify.ts";

export type { Difference };

export type TableVerdict = { table: string } & (
  | ({ outcome: "compared" } & Verification)
  /** ClickHouse has rows under its name that cannot be shown to be right, or lacks a table that it should have. */
  | { outcome: "unproven"; reason: string }
  /** It is selected, but is of a kind that is not replicated, and never was. */
  | { outcome: "left-out"; reason: string }
);

export interface VerifyOptions {
  /** Gets the number of Postgres rows that have been read so far. */
  onProgress?: (table: string, rows: number) => void;
  /** Gets each verdict as soon as it is known. */
  onVerdict?: (verdict: TableVerdict) => void;
}

function whyNotComparable(table: TableState, services: Services): string | undefined {
  const [{ health, missingRows, targetName }, wanted] = [table, wantedBackfillOf(table)];
  if (health.kind !== "ok") return health.retry.problem.message;
  if (wanted?.stage.rebuild) return `it needs a refresh: ${describeReasons(wanted.reasons)}`;
  const { state, waitsFor } = conditionOf(table, services);
  // A table that was loaded before is compared once this load has ended.
  const isReloading = state === "copying" && modeOf(services.extensions, table).loadedAtMs?.(table) !== undefined;
  return isReloading || shownName(table) === targetName ? missingRows : `it waits for ${waitsFor}`;
}

async function verdictOn(host: LocalHost, each: TableState, options: VerifyOptions): Promise<TableVerdict> {
  const { services } = host;
  const { source, target } = services;
  const [table, targetTable, reason] = [qualified(each.source), each.target, whyNotComparable(each, services)];
  if (reason || !targetTable) return { table, outcome: "unproven", reason: reason ?? "it has not been copied yet" };
  if (!hasKey(targetTable.layout)) {
    const found = await verifyKeyless(host, each);
    return typeof found === "string"
      ? { table, outcome: "unproven", reason: found }
      : { table, outcome: "compared", ...found };
  }
  const filter = await source.session((session) => rowFilterOf(session, publishedOf(services, each)));
  if (!filter) return { table, outcome: "unproven", reason: "it has just left the publication" };
  const toRead = await source.session((session) => settingsToRead(session, each.oid));
  const verification = await verifyTable({
    postgres: (sql, values) => source.yielding((session) => session.with(toRead, () => session.query(sql, values))),
    clickhouse: (sql) => target.query(sql),
    source: { ...each.source, filter },
    target: targetTable.currentName,
    layout: targetTable.layout,
    retained: ownRowsOf(each, services),
    definition: await readDefinition(target, targetTable.currentName),
    catchUp: () => catchUp(host, oneTable(each.oid)),
    progress: (rows) => options.onProgress?.(table, rows),
  });
  // Catching up may have widened a column, whose values were then read by the wrong rules.
  const now = (await services.state.sync.read(() => [each.oid])).entries.get(each.oid);
  const isWider = !isDeepStrictEqual(needsIn(now?.target?.layout), needsIn(targetTable.layout));
  if (now && isWider && verification.differences.length > 0) return verdictOn(host, now, options);
  return { table, outcome: "compared", ...verification };
}

/** Catches up, and compares the tables that `names` mean, or all. It fails if there is none to compare. */
export async function verify(host: LocalHost, names: string[], options: VerifyOptions): Promise<TableVerdict[]> {
  const { state } = host.services;
  if (!(await state.poller.head())) throw notSetUp(host.services);
  await host.provide("run");
  const matchers = names.map(nameMatcher);
  await catchUp(host, { only: (each) => names.length === 0 || matchers.some((matches) => matches(each)) });
  const { tables, leftOut } = await findTables(host.services, names);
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
      entry.unpublished || stale.has(entry) || stopped.has(table)
        ? { table, outcome: "unproven", reason: `it is left out: ${reason}` }
        : { table, outcome: "left-out", reason },
    );
  }
  for (const each of tables)
    give(
      await verdictOn(host, each, options).catch((error: unknown): TableVerdict => {
        if (!hasCode(error, "CLICKHOUSE_REJECTED")) throw error;
        return { table: qualified(each.source), outcome: "unproven", reason: error.message };
      }),
    );
  if (tables.length === 0) throw new WalhouseError("TABLE_MISSING", "No table is replicated, so nothing was compared");
  return verdicts;
}
