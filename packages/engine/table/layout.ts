// The columns and the order of one ClickHouse table.

import * as z from "zod/mini";
import { numbers } from "../../common/stored.ts";
import { hasKey, valueType } from "../catalog/catalog.ts";

/** How one column's values get from Postgres into ClickHouse. */
const columnFormat = z.object({
  source: valueType,
  /** The ClickHouse type, without the `Nullable` that `nullable` adds. Arrays ignore `nullable`. */
  target: z.string(),
  nullable: z.boolean(),
  /**
   * For a date or a time: "far" if it holds the years 1 to 9999, and "near" if the server could not. Until a value has
   * raised that question, it holds 1900 to 2299.
   */
  years: z.optional(z.enum(["far", "near"])),
  /** The name of the column beside it that has the text of each value that does not fit, once there has been one. */
  exact: z.optional(z.string()),
});
export type ColumnFormat = z.infer<typeof columnFormat>;

/** What values have needed of a column, beyond what its Postgres type gives it. widening.ts says what each one does. */
export const need = z.enum(["far-years", "near-years", "null", "text"]);
export type Need = z.infer<typeof need>;

/** The exact text of a NULL array. No array prints so. */
export const NULL_ARRAY = "NULL";

const layoutColumn = z.extend(columnFormat, {
  attnum: z.number(),
  /** The name in ClickHouse. It is also the name in Postgres unless the column was dropped. */
  name: z.string(),
  /** The declared type in Postgres. */
  typeOid: z.number(),
  dropped: z.boolean(),
  /** Set if it holds the hashes of the values, as text: the fingerprint of their key. */
  hashedWith: z.optional(z.string()),
  /** What rows older than the column read: as Postgres prints it, and as a ClickHouse literal unless that is the text. */
  missingValue: z.optional(z.object({ text: z.string(), literal: z.optional(z.string()) })),
  /** What those rows read in its exact column. */
  missingExact: z.optional(z.string()),
  /** They are met, unless the table waits for a rebuild. */
  needs: z.optional(z.array(need)),
});
export type LayoutColumn = z.infer<typeof layoutColumn>;

/** It leaves out the metadata columns and the exact ones. */
export const storedLayout = z.object({
  columns: z.array(layoutColumn),
  /** Attnums of the key, in sorting order. With none, a row is known by its version and its row id. */
  key: numbers,
  /** Attnums of the sort key, if it has columns beside the key's. */
  sortKey: z.optional(numbers),
  /** A ClickHouse expression, and the attnums of the columns outside the key that it reads, if there are any. */
  partitionBy: z.optional(z.string()),
  partitionColumns: z.optional(numbers),
  metadataPrefix: z.string(),
});
export type Layout = z.infer<typeof storedLayout>;

export interface MetadataNames {
  version: string;
  isDeleted: string;
  syncedAt: string;
  /**
   * Only a table with no key has it. Its upper half is the id of the transaction that inserted the row, or that began
   * the row's copy. Its lower half numbers the rows of a copy.
   */
  rowId: string;
}

export const metadataNames = (prefix: string): MetadataNames => ({
  version: `${prefix}_version`,
  isDeleted: `${prefix}_is_deleted`,
  syncedAt: `${prefix}_synced_at`,
  rowId: `${prefix}_row_id`,
});

/** The names of the metadata columns that a table has. */
export function metadataColumns(layout: Pick<Layout, "key" | "metadataPrefix">): string[] {
  const { version, isDeleted, syncedAt, rowId } = metadataNames(layout.metadataPrefix);
  return [version, isDeleted, syncedAt, ...(!hasKey(layout) ? [rowId] : [])];
}

/** The column with another's unfit values. It goes by the negative of that one's attnum. */
export function exactColumnOf({ attnum, exact, missingExact, dropped }: LayoutColumn): LayoutColumn | undefined {
  if (exact === undefined) return undefined;
  const missingValue = missingExact === undefined ? undefined : { text: missingExact };
  const format = { source: { base: "text", typmod: -1 }, target: "String", nullable: true };
  return { ...format, attnum: -attnum, name: exact, typeOid: 0, dropped, missingValue };
}

/** The columns as ClickHouse has them, each followed by its exact column if it has one. */
export const storedColumns = ({ columns }: Pick<Layout, "columns">): LayoutColumn[] =>
  columns.flatMap((column) => [column, exactColumnOf(column) ?? []].flat());

export const columnsAt = ({ columns }: Layout, attnums: number[]): LayoutColumn[] =>
  attnums.flatMap((attnum) => columns.filter((column) => column.attnum === attnum));

/** NaN, and an array's NULL elements, sort in ClickHouse but do not equal themselves. */
export const isComparable = ({ target }: Pick<ColumnFormat, "target">): boolean => !/^(Float|Array)/.test(target);

export const keyColumns = (layout: Layout): LayoutColumn[] => columnsAt(layout, layout.key);

export const sortColumns = (layout: Layout): LayoutColumn[] => columnsAt(layout, layout.sortKey ?? layout.key);

/** All that the ClickHouse table is ordered by. */
export function orderColumns(layout: Layout): Pick<LayoutColumn, "name" | "target" | "nullable">[] {
  const { version, rowId } = metadataNames(layout.metadataPrefix);
  const identity = !hasKey(layout) ? [version, rowId] : [];
  return [...sortColumns(layout), ...identity.map((name) => ({ name, target: "UInt128", nullable: false }))];
}

/** The columns that decide a row's place. ClickHouse lets a row replace only those in the same place. */
export const placeColumns = (layout: Layout): LayoutColumn[] =>
  columnsAt(layout, [...new Set([...(layout.sortKey ?? layout.key), ...(layout.partitionColumns ?? [])])]);

/** Whether an update can give a row another place though its key stays. */
export const rowsCanMove = (layout: Layout): boolean =>
  hasKey(layout) && Boolean(layout.sortKey ?? layout.partitionColumns);

/** The columns that a tombstone fills with the time of the delete. Left at zero, they would have a TTL expire it at once. */
export const timeColumns = ({ columns }: Layout): LayoutColumn[] =>
  columns.filter(({ target }) => target.startsWith("Date"));

export const liveColumns = (layout: Layout): LayoutColumn[] => layout.columns.filter((column) => !column.dropped);

/**
 * By attnum, the columns of `from` that `to` has too. One that is hashed otherwise than before counts as another column,
 * to which nothing of the old one may pass.
 */
export function sharedColumns(from: LayoutColumn[], to: LayoutColumn[]): Map<number, LayoutColumn> {
  const later = new Map(to.map((column) => [column.attnum, column]));
  const isShared = (was: LayoutColumn): boolean =>
    later.has(was.attnum) && later.get(was.attnum)?.hashedWith === was.hashedWith;
  return new Map(from.filter(isShared).map((was) => [was.attnum, was]));
}

/** The new name of each column that two layouts share, metadata columns included, by its old name. */
export function renamesBetween(from: Layout, to: Layout): Map<string, string> {
  const names = new Map(storedColumns(to).map(({ attnum, name }) => [attnum, name]));
  const shared = [...sharedColumns(from.columns, to.columns).values()];
  const metadata = metadataColumns(to);
  return new Map([
    ...storedColumns({ columns: shared }).flatMap(({ attnum, name }) =>
      names.has(attnum) ? [[name, names.get(attnum) as string] as const] : [],
    ),
    ...metadataColumns(from).flatMap((name, place) => (metadata[place] ? [[name, metadata[place]] as const] : [])),
  ]);
}
