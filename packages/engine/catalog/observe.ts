import type { Settings } from "../../settings/schema.ts";
import { qualified } from "../../settings/table-names.ts";
import type { LeftOut, SourceTable, SourceTableSummary, TableSnapshot } from "./catalog.ts";
import { keptLeaves } from "./evidence.ts";
import { guardsAny, hasPast, inheritanceAmong, keepersOf } from "./lineage.ts";
import { baseOf, CatalogSettings, type Moment, observeTable } from "./observe-table.ts";

export interface CatalogSnapshot {
  tables: TableSnapshot[];
  leftOut: LeftOut[];
  /** The OIDs of the other tables and partitions that exist. */
  untracked?: ReadonlySet<number>;
}

/**
 * The tables whose entries `observe` needs for this reading: those that have changed, come or gone, those that compete
 * with one of them for a name in ClickHouse, and those that left earlier. It is empty if nothing has changed.
 */
export function affectedTables(
  known: ReadonlyMap<number, SourceTableSummary>,
  tables: TableSnapshot[],
  settings: Settings,
): Set<number> {
  const rules = new CatalogSettings(settings);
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

/**
 * The leaves that must be probed: those whose file has changed, and the new ones of tables whose rows are appended.
 * `keyless` are all the partitions of such tables.
 */
export function leavesToProbe(
  previous: Pick<SourceTable, "oid" | "leaves">[],
  tables: TableSnapshot[],
): { rewritten: number[]; added: number[]; keyless: Set<number> } {
  const before = new Map(previous.map((table) => [table.oid, table]));
  const probes = { rewritten: [] as number[], added: [] as number[], keyless: new Set<number>() };
  for (const table of tables) {
    const old = before.get(table.oid);
    if (!old || table.keyless?.appends === false) continue;
    const kept = new Map(keptLeaves(old, table).map((leaf) => [leaf.oid, leaf]));
    for (const { oid } of table.leaves) {
      if (table.keyless && table.partitioned) probes.keyless.add(oid);
      if (kept.get(oid)?.rewritten) probes.rewritten.push(oid);
      else if (table.keyless && !kept.has(oid)) probes.added.push(oid);
    }
  }
  return probes;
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
function departed(table: SourceTable, reading: CatalogSnapshot, { revision, position }: Moment): SourceTable[] {
  const isNeeded = position < table.revision || hasPast(table) || guardsAny(table, reading.untracked ?? new Set());
  if (table.absent) return isNeeded ? [table] : [];
  const leftOut = reading.leftOut.find((entry) => entry.table === qualified(table));
  const absent = leftOut ? `it is left out: ${leftOut.reason}` : "it was dropped, or `tables` selects it no more";
  return [{ ...table, absent, revision, base: position < table.revision ? table.base : undefined }];
}

/**
 * Folds a new reading of some tables into their entries. An entry that is not returned can be deleted. What an entry
 * concludes is cumulative, so a reader that skips revisions loses nothing.
 */
export function observe(
  previous: SourceTable[],
  reading: CatalogSnapshot,
  settings: Settings,
  moment: Moment,
): SourceTable[] {
  const before = new Map(previous.map((table) => [table.oid, table]));
  const rules = new CatalogSettings(settings);
  const inheritedBy = inheritanceAmong(previous, reading.tables);
  const present = reading.tables.map((table) =>
    observeTable(before.get(table.oid), table, rules, inheritedBy(table), moment),
  );
  const oids = new Set(present.map((table) => table.oid));
  const absent = previous.flatMap((table) => (oids.has(table.oid) ? [] : departed(table, reading, moment)));
  const keepers = present.flatMap((table) =>
    keepersOf(before.get(table.oid) ?? table, table, reading.untracked ?? new Set()),
  );
  const kept = new Set(keepers.map(({ oid }) => oid));
  return [...markClashes(present, before, moment), ...absent.filter(({ oid }) => !kept.has(oid)), ...keepers];
}

/** For a table whose rows in ClickHouse can no longer be proven right, though the catalog shows no change. */
export const invalidate = (
  table: SourceTable,
  reason: string,
  { revision, xid, position }: Omit<Moment, "replaced">,
): SourceTable => ({
  ...table,
  revision,
  base: baseOf(table, position),
  invalidated: { at: revision, xid, reason },
});
