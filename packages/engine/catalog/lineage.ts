// The settings name tables and columns, and their rules follow those through renames by OID and attnum. The rules must
// also outlive those numbers, as when a table is restored from a dump or a partition is detached.

import { qualified, type TableName } from "../../settings/table-names.ts";
import { type ColumnDecision, isWithheld, type SourceTable, type TableSnapshot } from "./catalog.ts";

/** What was decided about a column before, and the name that it had then. */
export type ColumnPast = ColumnDecision & { name: string };

/** What a table takes over from other entries, by name. */
export interface Lineage {
  tableNames: TableName[];
  columns: Map<string, ColumnPast[]>;
}

const nameOf = ({ schema, name }: TableName): TableName => ({ schema, name });

/** Whether an entry knows something that the settings alone would not tell. */
export const hasPast = ({ formerNames, columns }: SourceTable): boolean =>
  formerNames.length > 0 || columns.some(({ name, knownAs }) => knownAs.some((known) => known !== name));

const withholdsAny = ({ columns }: SourceTable): boolean => columns.some(isWithheld);

/** Whether an entry withholds columns of rows that may be replicated again: those of the `untracked` relations. */
export const guardsAny = (table: SourceTable, untracked: ReadonlySet<number>): boolean =>
  withholdsAny(table) && table.partitions.some(({ oid }) => untracked.has(oid));

/** A detached partition may be published long after. Until then, an absent entry keeps its parent's rules for it. */
export function keepersOf(parent: SourceTable, now: SourceTable, untracked: ReadonlySet<number>): SourceTable[] {
  if (!parent.partitioned || !withholdsAny(parent)) return [];
  const attached = new Set(now.partitions.map(({ oid }) => oid));
  return parent.partitions
    .filter(({ oid }) => !attached.has(oid) && untracked.has(oid))
    .map((part) => ({ ...parent, oid: -part.oid, partitions: [part], base: undefined, absent: "it was detached" }));
}

/**
 * A table inherits from the table that last had its name, as after a dump and restore, and a detached partition from
 * its parent. Their attnums need not agree, so columns go by name: the one last seen, and the one that it has now.
 */
export function lineageAmong(before: SourceTable[], now: TableSnapshot[]): (table: TableSnapshot) => Lineage {
  const namesakes = Map.groupBy(before, qualified);
  const parents = new Map(
    before.flatMap((table) => (table.partitioned ? table.partitions.map((part) => [part.oid, table]) : [])),
  );
  const current = new Map(now.map((table) => [table.oid, table]));
  return (table) => {
    const forebears = [
      ...(namesakes.get(qualified(table)) ?? []),
      ...table.partitions.flatMap((part) => parents.get(part.oid) ?? []),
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
    partitions: [],
    base: undefined,
    absent: "it was in another database",
  }));
}

/** A short name counts only as a word of its own, or `t` would be in nearly every other. */
const SHORT_NAME = 4;

function hasNameWithin(table: string, original: string): boolean {
  const name = table.toLowerCase();
  const part = original.toLowerCase();
  return part.length >= SHORT_NAME ? name.includes(part) : name.split(/[^\p{L}]+/u).includes(part) || name === part;
}

/** One that is gone has only its name. */
export type Original = Pick<TableSnapshot, "name"> & Partial<Pick<TableSnapshot, "oid" | "columns">>;

/**
 * Whether a table may well hold another's rows, as `users_new`, a backup, or a table that inherits from it does: it has
 * the other's name within its own, or all of its columns.
 */
export function isTwin(table: TableSnapshot, original: Original): boolean {
  if (table.oid === original.oid) return false;
  const has = (wanted: string): boolean => table.columns.some(({ name }) => name === wanted);
  return hasNameWithin(table.name, original.name) || (original.columns?.every(({ name }) => has(name)) ?? false);
}
