// Rules that withhold columns must outlive the OIDs and attnums that they were tied to.

import type { ColumnPast } from "../../features/withholding/column-rules.ts";
import { qualified, type TableName } from "../../settings/table-names.ts";
import type { SourceTable, TableSnapshot } from "./catalog.ts";

/** What a table takes over from other entries, by name. */
export interface Inheritance {
  tableNames: TableName[];
  columns: Map<string, ColumnPast[]>;
}

const nameOf = ({ schema, name }: TableName): TableName => ({ schema, name });

/** Whether an entry knows something that the settings alone would not tell. */
export const hasPast = ({ formerNames, columns }: SourceTable): boolean =>
  formerNames.length > 0 || columns.some(({ name, knownAs }) => knownAs.some((known) => known !== name));

const withholdsAny = ({ columns }: SourceTable): boolean => columns.some(({ excluded }) => excluded);

/** Whether an entry withholds columns of rows that may be replicated again: those of the `untracked` relations. */
export const guardsAny = (table: SourceTable, untracked: ReadonlySet<number>): boolean =>
  withholdsAny(table) && table.leaves.some(({ oid }) => untracked.has(oid));

/** A detached partition may be published long after. Until then, an absent entry keeps its parent's rules for it. */
export function keepersOf(parent: SourceTable, now: SourceTable, untracked: ReadonlySet<number>): SourceTable[] {
  if (!parent.partitioned || !withholdsAny(parent)) return [];
  const attached = new Set(now.leaves.map(({ oid }) => oid));
  return parent.leaves
    .filter(({ oid }) => !attached.has(oid) && untracked.has(oid))
    .map((leaf) => ({ ...parent, oid: -leaf.oid, leaves: [leaf], base: undefined, absent: "it was detached" }));
}

/**
 * A table inherits from the table that last had its name, as after a dump and restore, and a detached partition from
 * its parent. Their attnums need not agree, so columns go by name: the one last seen, and the one that it has now.
 */
export function inheritanceAmong(before: SourceTable[], now: TableSnapshot[]): (table: TableSnapshot) => Inheritance {
  const namesakes = Map.groupBy(before, qualified);
  const parents = new Map(
    before.flatMap((table) => (table.partitioned ? table.leaves.map((leaf) => [leaf.oid, table]) : [])),
  );
  const current = new Map(now.map((table) => [table.oid, table]));
  return (table) => {
    const forebears = [
      ...(namesakes.get(qualified(table)) ?? []),
      ...table.leaves.flatMap((leaf) => parents.get(leaf.oid) ?? []),
    ].filter(({ oid }) => oid !== table.oid);
    const named = [...new Set(forebears)].flatMap(({ oid, columns }) => {
      const namesNow = new Map(current.get(oid)?.columns.map(({ attnum, name }) => [attnum, name]));
      return columns.flatMap((past) =>
        [...new Set([past.name, namesNow.get(past.attnum) ?? past.name])].map((name) => ({ name, past })),
      );
    });
    return {
      tableNames: forebears.flatMap((forebear) => [nameOf(forebear), ...forebear.formerNames]),
      columns: new Map(
        [...Map.groupBy(named, ({ name }) => name)].map(([name, all]) => [name, all.map(({ past }) => past)]),
      ),
    };
  };
}

/** No real table has a negative OID, so these can stand for tables whose own OIDs mean nothing any more. */
export function spareOids(taken: Iterable<number>): () => number {
  let lowest = [...taken].reduce((a, b) => Math.min(a, b), 0);
  return () => --lowest;
}

/** For when the database is no longer the one that was read. Only what the entries know by name stays of use. */
export function disown(entries: SourceTable[]): SourceTable[] {
  const spare = spareOids(entries.map(({ oid }) => oid));
  return entries.map((entry) => ({
    ...entry,
    oid: spare(),
    leaves: [],
    base: undefined,
    absent: "it was in another database",
  }));
}
