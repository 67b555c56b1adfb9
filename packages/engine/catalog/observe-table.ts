import { hash } from "node:crypto";
import { decideColumn, namesOfNoColumn, unmatchedNames, withholds } from "../../features/withholding/column-rules.ts";
import { hasColumnRules, Overrides, type TableRules } from "../../settings/overrides.ts";
import type { Settings } from "../../settings/schema.ts";
import { defaultTarget, qualified, type TableName } from "../../settings/table-names.ts";
import type { Position } from "../stream/position.ts";
import type { ColumnSet, SourceColumn, SourceTable, TableSnapshot } from "./catalog.ts";
import { keptLeaves, missingValueOf, wasModified, whyInvalidated } from "./evidence.ts";
import type { Inheritance } from "./lineage.ts";

export interface Moment {
  /** The end of the WAL just after the reading. */
  revision: Position;
  /** A transaction id taken just after the reading. */
  xid: number;
  /** How far the poller has read. */
  position: Position;
  /** Leaves with a new file in which no row from before the last reading was found. */
  replaced: Set<number>;
  /** Partitions of tables with no key, new or replaced, which may have come with rows that the stream lacks. */
  prefilled?: Set<number>;
}

/** The settings that bear on a table's entry. */
export class CatalogSettings {
  readonly overrides: Overrides;
  readonly metadataPrefix: string;
  readonly #digest: string;

  constructor({ overrides, metadataPrefix }: Settings) {
    this.overrides = new Overrides(overrides);
    this.metadataPrefix = metadataPrefix;
    this.#digest = hash("sha1", JSON.stringify([overrides, metadataPrefix]));
  }

  digestWith(table: TableSnapshot): string {
    return hash("sha1", this.#digest + JSON.stringify(table), "base64");
  }

  targetNameOf(table: TableName): string {
    return this.overrides.rulesFor(table).target ?? defaultTarget(table);
  }
}

/** The columns as of the poller's position, for an entry that is about to get a new revision. */
export const baseOf = (table: SourceTable, position: Position): ColumnSet =>
  (position < table.revision && table.base) || { columns: table.columns, lastAttnum: table.lastAttnum };

/** The earlier names, newest first, under which the settings have rules for the table's columns. */
function formerNamesOf(
  before: SourceTable | undefined,
  now: TableName,
  inherited: Inheritance,
  overrides: Overrides,
): TableName[] {
  const own = before ? [{ schema: before.schema, name: before.name }, ...before.formerNames] : [];
  const distinct = new Map([...own, ...inherited.tableNames].map((name) => [qualified(name), name]));
  distinct.delete(qualified(now));
  return [...distinct.values()].filter((name) => hasColumnRules(overrides.rulesFor(name)));
}

function observeColumns(
  before: SourceTable | undefined,
  now: TableSnapshot,
  rules: TableRules,
  inherited: Inheritance,
): { columns: SourceColumn[]; doubt?: string } {
  const old = new Map(before?.columns.map((column) => [column.attnum, column]));
  const leaves = before ? keptLeaves(before, now) : [];
  const pastsOf = ({ attnum, name }: TableSnapshot["columns"][number]): Parameters<typeof decideColumn>[1] =>
    [old.get(attnum) ?? [], inherited.columns.get(name) ?? []].flat();
  const known = new Set(
    now.columns.flatMap((column) => [column.name, ...pastsOf(column).flatMap((past) => past.knownAs)]),
  );
  const unmatched = namesOfNoColumn(rules.exclude, known);
  const doubts: (string | undefined)[] = [];
  const columns = now.columns.map((column): SourceColumn => {
    const { doubt, ...decision } = decideColumn(column, pastsOf(column), rules, unmatched);
    doubts.push(doubt);
    if (!before || decision.excluded) return { ...column, ...decision, missingValue: { kind: "unknown" } };
    return {
      ...column,
      ...decision,
      missingValue: old.get(column.attnum)?.missingValue ?? missingValueOf(column, before, leaves),
    };
  });
  return { columns, doubt: doubts.find(Boolean) };
}

/** An entry in `overrides` that seems meant for the table applies to it already, so that nothing leaks while it waits. */
function rulesOf(now: TableSnapshot, formerNames: TableName[], overrides: Overrides): TableRules & { doubt?: string } {
  const rules = overrides.rulesFor(now, formerNames);
  const wouldLeak = (name: TableName): boolean =>
    now.columns.some((column) => withholds(overrides.rulesFor(name), column.name) && !withholds(rules, column.name));
  const meant = now.misnamedAs.find(wouldLeak);
  if (!meant) return rules;
  const doubt = `\`overrides\` withholds columns of ${qualified(meant)}, and there is no such table; is this one meant?`;
  return { ...overrides.rulesFor(now, [...formerNames, meant]), doubt };
}

const fingerprintsOf = (columns: SourceColumn[]): string => columns.flatMap((column) => column.typeFingerprints).join();

/** Folds a new reading of one table into its entry. */
export function observeTable(
  before: SourceTable | undefined,
  now: TableSnapshot,
  settings: CatalogSettings,
  inherited: Inheritance,
  { revision, xid, position, replaced, prefilled = new Set() }: Moment,
): SourceTable {
  const digest = settings.digestWith(now);
  if (before?.digest === digest && !before.absent) return before;

  const formerNames = formerNamesOf(before, now, inherited, settings.overrides);
  const rules = rulesOf(now, formerNames, settings.overrides);
  const { columns, doubt } = observeColumns(before, now, rules, inherited);
  const reason = before ? whyInvalidated(before, now, columns, replaced) : "the table's history is unknown";
  const tracked = before && !before.absent ? before : undefined;
  const oldLeaves = new Map(before?.leaves.map((leaf) => [leaf.oid, leaf]));
  const { misnamedAs: _, ...read } = now;
  return {
    ...read,
    columns,
    leaves: now.leaves.map(({ oid, name, filenode, link, bounds, exact, writes }) => ({
      oid,
      name,
      filenode,
      link,
      bounds,
      exact,
      writes,
      replacedAt: replaced.has(oid) ? revision : oldLeaves.get(oid)?.replacedAt,
      prefilledAt: prefilled.has(oid) ? revision : oldLeaves.get(oid)?.prefilledAt,
    })),
    digest,
    revision,
    trackedFrom: tracked?.trackedFrom ?? revision,
    base: tracked && baseOf(tracked, position),
    typesChangedAtXid:
      before && fingerprintsOf(before.columns) === fingerprintsOf(columns) ? before.typesChangedAtXid : xid,
    invalidated: before && reason === undefined ? before.invalidated : { at: revision, xid, reason: reason ?? "" },
    modifiedAt: before && wasModified(before, now, prefilled) ? revision : before?.modifiedAt,
    formerNames,
    targetName: rules.target ?? defaultTarget(now),
    withholding: { exclude: rules.exclude, include: rules.include },
    orderBy: rules.orderBy,
    partitionBy: rules.partitionBy,
    droppedPartitions: rules.droppedPartitions ?? "keep",
    metadataPrefix: settings.metadataPrefix,
    doubt: rules.conflict ?? rules.doubt ?? doubt,
    unmatched: unmatchedNames(rules, columns),
  };
}
