import { hash } from "node:crypto";
import type { Override, Settings } from "../settings/settings.ts";
import { defaultTarget, overridesByTable, qualified } from "../settings/table-names.ts";
import type { Position } from "../stream/position.ts";
import type { LeftOut, SourceColumn, SourceTable, SourceTableSummary, TableReading } from "./catalog.ts";
import { type Inherited, inheritedExclusions, rulesFor, unmatchedNames } from "./column-rules.ts";
import { keptLeaves, missingValueOf, whyInvalidated } from "./evidence.ts";

export interface Reading {
  tables: TableReading[];
  leftOut: LeftOut[];
}

export interface Moment {
  /** The end of the WAL just after the reading. */
  revision: Position;
  /** A transaction id taken just after the reading. */
  xid: number;
  /** How far the poller has read. */
  position: Position;
  /** Leaves with a new file in which no row from before the last reading was found. */
  replaced: Set<number>;
}

/** What the settings say about tables, in the form that `observe` reads. */
interface Rules {
  overrides: Map<string, Override>;
  metadataPrefix: string;
  digest: string;
}

const digestOf = (...values: unknown[]): string => hash("sha1", JSON.stringify(values), "base64");

const rulesOf = (settings: Settings): Rules => ({
  overrides: overridesByTable(settings),
  metadataPrefix: settings.metadataPrefix,
  digest: digestOf(settings.overrides, settings.metadataPrefix),
});

const targetNameOf = (table: TableReading, { overrides }: Rules): string =>
  overrides.get(qualified(table))?.target ?? defaultTarget(table);

/**
 * The tables whose entries `observe` needs for this reading: those that have changed, come or gone, those that compete
 * with one of them for a name in ClickHouse, and those that left earlier. It is empty if nothing has changed.
 */
export function affectedTables(
  known: ReadonlyMap<number, SourceTableSummary>,
  tables: TableReading[],
  settings: Settings,
): Set<number> {
  const rules = rulesOf(settings);
  const present = new Set(tables.map((table) => table.oid));
  const changed = tables.filter((table) => {
    const summary = known.get(table.oid);
    return summary?.digest !== digestOf(table, rules.digest) || summary.absent;
  });
  const gone = [...known].flatMap(([oid, { absent }]) => (absent || present.has(oid) ? [] : [oid]));
  const oids = [...changed.map((table) => table.oid), ...gone];
  if (oids.length === 0) return new Set();
  const names = new Set([
    ...changed.map((table) => targetNameOf(table, rules)),
    ...oids.map((oid) => known.get(oid)?.targetName),
  ]);
  const related = [...known].flatMap(([oid, { absent, targetName }]) => (absent || names.has(targetName) ? [oid] : []));
  return new Set([...oids, ...related]);
}

/** The leaves whose file has changed, and so must be probed for old rows. */
export function rewrittenLeaves(previous: SourceTable[], tables: TableReading[]): number[] {
  const before = new Map(previous.map((table) => [table.oid, table]));
  return tables.flatMap((table) => {
    const old = before.get(table.oid);
    return old ? keptLeaves(old, table).flatMap((leaf) => (leaf.rewritten ? [leaf.oid] : [])) : [];
  });
}

function observeColumns(
  before: SourceTable | undefined,
  now: TableReading,
  overrides: Map<string, Override>,
  inherited: Inherited,
): SourceColumn[] {
  const old = new Map(before?.columns.map((column) => [column.attnum, column]));
  const leaves = before ? keptLeaves(before, now) : [];
  return now.columns.map((column) => {
    const was = old.get(column.attnum);
    const rules = rulesFor(qualified(now), column, inherited.get(column.name) ?? was?.knownAs, overrides);
    if (!before || rules.excluded) return { ...column, ...rules, missingValue: { kind: "unknown" } };
    return { ...column, ...rules, missingValue: was?.missingValue ?? missingValueOf(column, before, leaves) };
  });
}

const fingerprintsOf = (columns: SourceColumn[]): string => columns.flatMap((column) => column.typeFingerprints).join();

function observeTable(
  before: SourceTable | undefined,
  now: TableReading,
  rules: Rules,
  inherited: Inherited,
  { revision, xid, position, replaced }: Moment,
): SourceTable {
  const digest = digestOf(now, rules.digest);
  if (before?.digest === digest && !before.absent) return before;

  const { overrides, metadataPrefix } = rules;
  const override = overrides.get(qualified(now));
  const columns = observeColumns(before, now, overrides, inherited);
  const reason = before ? whyInvalidated(before, now, columns, replaced) : "the table's history is unknown";
  const tracked = before && !before.absent ? before : undefined;
  const replacedAt = new Map(before?.leaves.map((leaf) => [leaf.oid, leaf.replacedAt]));
  const orderBy =
    typeof override?.orderBy === "string"
      ? override.orderBy
          .replace(/^\((.*)\)$/, "$1")
          .split(",")
          .map((name) => name.trim())
      : override?.orderBy;
  return {
    ...now,
    columns,
    leaves: now.leaves.map(({ oid, name, filenode, link }) => ({
      oid,
      name,
      filenode,
      link,
      replacedAt: replaced.has(oid) ? revision : replacedAt.get(oid),
    })),
    digest,
    revision,
    trackedFrom: tracked?.trackedFrom ?? revision,
    base:
      tracked &&
      ((position < tracked.revision && tracked.base) || { columns: tracked.columns, lastAttnum: tracked.lastAttnum }),
    typesChangedAtXid:
      before && fingerprintsOf(before.columns) === fingerprintsOf(columns) ? before.typesChangedAtXid : xid,
    invalidated: before && reason === undefined ? before.invalidated : { at: revision, reason: reason ?? "" },
    targetName: targetNameOf(now, rules),
    orderBy,
    partitionBy: override?.partitionBy,
    metadataPrefix,
    unmatched: unmatchedNames(override, columns),
  };
}

/** Of the tables that want one ClickHouse name, the one that had it keeps it. */
function markClashes(tables: SourceTable[], before: Map<number, SourceTable>, revision: Position): SourceTable[] {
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

/** A departed table stays while its changes may still come, and for good if it has rules that follow its columns. */
function departed(table: SourceTable, reading: Reading, { revision, position }: Moment): SourceTable[] {
  if (table.absent) return position < table.revision || table.columns.some((column) => column.knownAs) ? [table] : [];
  const leftOut = reading.leftOut.find((entry) => entry.table === qualified(table));
  const absent = leftOut ? `it is left out: ${leftOut.reason}` : "it was dropped, or `tables` selects it no more";
  return [{ ...table, absent, revision, base: position < table.revision ? table.base : undefined }];
}

/**
 * Folds a new reading of some tables into their entries. An entry that is not returned can be deleted. What an entry
 * concludes is cumulative, so a reader that skips revisions loses nothing.
 */
export function observe(previous: SourceTable[], reading: Reading, settings: Settings, moment: Moment): SourceTable[] {
  const before = new Map(previous.map((table) => [table.oid, table]));
  const rules = rulesOf(settings);
  const inheritedBy = inheritedExclusions(previous, reading.tables);
  const present = reading.tables.map((table) =>
    observeTable(before.get(table.oid), table, rules, inheritedBy(table), moment),
  );
  const oids = new Set(present.map((table) => table.oid));
  const absent = previous.flatMap((table) => (oids.has(table.oid) ? [] : departed(table, reading, moment)));
  return [...markClashes(present, before, moment.revision), ...absent];
}
