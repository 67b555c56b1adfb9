import { hash } from "node:crypto";
import type { Override, Settings } from "../settings/settings.ts";
import { defaultTarget, overridesByTable, qualified } from "../settings/table-names.ts";
import type { Position } from "../stream/position.ts";
import type { Catalog, LeftOut, SourceColumn, SourceTable, TableReading } from "./catalog.ts";
import { type Inherited, inheritedExclusions, rulesFor, unmatchedNames } from "./column-rules.ts";
import { earlierValue, keptLeaves, whyUnproven } from "./evidence.ts";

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

const digestOf = (...values: unknown[]): string => hash("sha1", JSON.stringify(values), "base64");

export const readingDigest = (reading: Reading, settings: Settings): string =>
  digestOf(reading, settings.overrides, settings.metadataPrefix);

/** The leaves whose file has changed, and so must be probed for old rows. */
export function rewrittenLeaves(previous: Catalog | undefined, reading: Reading): number[] {
  const before = new Map(previous?.tables.map((table) => [table.oid, table]));
  return reading.tables.flatMap((table) => {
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
    if (!before || rules.excluded) return { ...column, ...rules, earlier: { kind: "unknown" } };
    return { ...column, ...rules, earlier: was?.earlier ?? earlierValue(column, before, leaves) };
  });
}

const spellingsOf = (columns: SourceColumn[]): string => columns.flatMap((column) => column.spellings).join();

function observeTable(
  before: SourceTable | undefined,
  now: TableReading,
  overrides: Map<string, Override>,
  inherited: Inherited,
  metadataPrefix: string,
  { revision, xid, position, replaced }: Moment,
): SourceTable {
  const override = overrides.get(qualified(now));
  const columns = observeColumns(before, now, overrides, inherited);
  const digest = digestOf(now, columns, override, metadataPrefix);
  if (before?.digest === digest && !before.absent) return before;

  const reason = before ? whyUnproven(before, now, columns, replaced) : "the table's history is unknown";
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
    spelledFromXid: before && spellingsOf(before.columns) === spellingsOf(columns) ? before.spelledFromXid : xid,
    unproven: before && reason === undefined ? before.unproven : { at: revision, reason: reason ?? "" },
    target: override?.target ?? defaultTarget(now),
    orderBy,
    partitionBy: override?.partitionBy,
    metadataPrefix,
    unmatched: unmatchedNames(override, columns),
  };
}

/** Of the tables that want one ClickHouse name, the one that had it keeps it. */
function markClashes(tables: SourceTable[], before: Map<number, SourceTable>, revision: Position): SourceTable[] {
  const rivals = Map.groupBy(tables, (table) => table.target);
  const held = ({ oid, target }: SourceTable): boolean => {
    const was = before.get(oid);
    return was?.target === target && !was.clash && !was.absent;
  };
  return tables.map((table) => {
    const other = rivals.get(table.target)?.find((rival) => rival !== table);
    const message =
      other && !held(table)
        ? `${qualified(table)} and ${qualified(other)} would both be ${table.target} in ClickHouse`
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
 * Folds a new reading into the catalog. What it concludes is cumulative, so a reader that skips
 * revisions loses nothing.
 */
export function observe(previous: Catalog | undefined, reading: Reading, settings: Settings, moment: Moment): Catalog {
  const before = new Map(previous?.tables.map((table) => [table.oid, table]));
  const overrides = overridesByTable(settings);
  const inheritedBy = inheritedExclusions(previous?.tables ?? [], reading.tables);
  const present = reading.tables.map((table) =>
    observeTable(before.get(table.oid), table, overrides, inheritedBy(table), settings.metadataPrefix, moment),
  );
  const oids = new Set(present.map((table) => table.oid));
  const absent = [...before.values()].flatMap((table) => (oids.has(table.oid) ? [] : departed(table, reading, moment)));
  return {
    revision: moment.revision,
    digest: readingDigest(reading, settings),
    tables: [...markClashes(present, before, moment.revision), ...absent],
    leftOut: reading.leftOut,
  };
}
