// Folds a new snapshot of the catalog into the entries of the tables that it concerns.

import { Overrides } from "../../settings/overrides.ts";
import { qualified } from "../../settings/table-names.ts";
import {
  type CatalogSnapshot,
  type SourceTable,
  type SourceTableSummary,
  summarizeSourceTable,
  type TableSnapshot,
} from "./catalog.ts";
import { guardsAny, hasPast, keepersOf, lineageAmong } from "./lineage.ts";
import { baseOf, type CatalogContext, CatalogSettings, type Moment, observeTable } from "./observe-table.ts";
import type { Reason } from "./reasons.ts";

/**
 * The tables whose entries `observe` needs for this snapshot: those that have changed, come or gone, those that compete
 * with one of them for a name in ClickHouse, and those that left earlier. It is empty if nothing has changed.
 */
export function affectedTables(
  known: ReadonlyMap<number, SourceTableSummary>,
  tables: TableSnapshot[],
  { settings, hashKey }: Omit<CatalogContext, "extensions">,
): Set<number> {
  const rules = new CatalogSettings(settings, hashKey);
  const present = new Set(tables.map((table) => table.oid));
  const changed = tables.filter((table) => {
    const summary = known.get(table.oid);
    return summary?.digest !== rules.digestWith(table) || summary.absent;
  });
  const gone = [...known].flatMap(([oid, { absent }]) => (absent || present.has(oid) ? [] : [oid]));
  const oids = [...changed.map((table) => table.oid), ...gone];
  if (oids.length === 0) return new Set();
  const names = new Set([
    ...changed.map((table) => rules.targetNameOf(table)),
    ...oids.map((oid) => known.get(oid)?.targetName),
  ]);
  const related = [...known].flatMap(([oid, { absent, targetName }]) => (absent || names.has(targetName) ? [oid] : []));
  return new Set([...oids, ...related]);
}

/** Of the tables that want one ClickHouse name, the one that had it keeps it. */
function markClashes(tables: SourceTable[], before: Map<number, SourceTable>, { revision }: Moment): SourceTable[] {
  const rivals = Map.groupBy(tables, (table) => table.targetName);
  const held = ({ oid, targetName }: SourceTable): boolean => {
    const was = before.get(oid);
    return was?.targetName === targetName && !was.clash && !was.absent;
  };
  return tables.map((table) => {
    const other = rivals.get(table.targetName)?.find((rival) => rival !== table);
    const message =
      other && !held(table)
        ? `${qualified(table)} and ${qualified(other)} would both be ${table.targetName} in ClickHouse`
        : undefined;
    if (message === table.clash?.message) return table;
    const base = table.base ?? { columns: table.columns, lastAttnum: table.lastAttnum };
    return { ...table, base, revision, clash: message ? { code: "NAME_CLASH", message } : undefined };
  });
}

/**
 * A departed table stays while its changes may still come, or it may return with withheld columns. It stays for good
 * if it has rules that have followed a rename.
 */
function departed(table: SourceTable, snapshot: CatalogSnapshot, { revision, position }: Moment): SourceTable[] {
  const isNeeded = position < table.revision || hasPast(table) || guardsAny(table, snapshot.untracked ?? new Set());
  if (table.absent) return isNeeded ? [table] : [];
  const leftOut = snapshot.leftOut.find((entry) => entry.table === qualified(table));
  const absent = leftOut ? `it is left out: ${leftOut.reason}` : "it was dropped, or `tables` selects it no more";
  return [{ ...table, absent, revision, base: position < table.revision ? table.base : undefined }];
}

/**
 * Folds a new snapshot of some tables into their entries. An entry that is not returned can be deleted. What an entry
 * concludes is cumulative, so a reader that skips revisions loses nothing.
 */
export function observe(
  previous: SourceTable[],
  snapshot: CatalogSnapshot,
  { settings, hashKey, extensions }: CatalogContext,
  moment: Moment,
): SourceTable[] {
  const before = new Map(previous.map((table) => [table.oid, table]));
  const context = { settings: new CatalogSettings(settings, hashKey), extensions };
  const lineageOf = lineageAmong(previous, snapshot.tables);
  const present = snapshot.tables.map((table) =>
    observeTable(before.get(table.oid), table, lineageOf(table), context, moment),
  );
  const oids = new Set(present.map((table) => table.oid));
  const absent = previous.flatMap((table) => (oids.has(table.oid) ? [] : departed(table, snapshot, moment)));
  const keepers = present.flatMap((table) =>
    keepersOf(before.get(table.oid) ?? table, table, snapshot.untracked ?? new Set()),
  );
  const kept = new Set(keepers.map(({ oid }) => oid));
  return [...markClashes(present, before, moment), ...absent.filter(({ oid }) => !kept.has(oid)), ...keepers];
}

/** For a table whose rows in ClickHouse can no longer be proven right, though the catalog shows no change. */
export const invalidate = (
  table: SourceTable,
  reason: Reason,
  { revision, xid, position }: Omit<Moment, "replaced">,
): SourceTable => ({
  ...table,
  revision,
  base: baseOf(table, position),
  invalidated: { at: revision, xid, reason },
});

/** For a snapshot of all the tables, and all their entries. */
export function observeAll(
  previous: SourceTable[],
  snapshot: CatalogSnapshot,
  context: CatalogContext,
  moment: Moment,
): SourceTable[] {
  const known = new Map(previous.map((entry) => [entry.oid, summarizeSourceTable(entry)]));
  const tables = context.extensions.columns.compare(snapshot.tables, known, new Overrides(context.settings.overrides));
  return observe(previous, { ...snapshot, tables }, context, moment);
}
