/** A Postgres type, reduced to what decides how its values are read. Domains are already resolved. */
export interface ValueType {
  /** `pg_type.typname` for a built-in type; else "hstore", "vector", "enum" or "other". For an array, its element's. */
  base: string;
  /** The modifier that applies to `base`, or -1. */
  typmod: number;
  /** Set for an array: the character between its elements. */
  delimiter?: string;
}

/** How one column's values get from Postgres into ClickHouse. */
export interface ColumnFormat {
  source: ValueType;
  /** The ClickHouse type, without the `Nullable` that `nullable` adds. Arrays ignore `nullable`. */
  target: string;
  nullable: boolean;
}

export interface LayoutColumn extends ColumnFormat {
  attnum: number;
  /** The name in ClickHouse. It is also the name in Postgres unless the column was dropped. */
  name: string;
  /** The declared type in Postgres. */
  typeOid: number;
  dropped: boolean;
  /** What rows older than the column read: as Postgres prints it, and as a ClickHouse literal. */
  missingValue?: { text: string; literal: string };
}

/** The shape of one ClickHouse table, apart from the metadata columns. */
export interface Layout {
  columns: LayoutColumn[];
  /** Attnums of the key, in sorting order. With none, a row is known by its version and its row id. */
  key: number[];
  /** Attnums of the sort key, if it has columns beside the key's. */
  sortKey?: number[];
  /** A ClickHouse expression, and the attnums of the columns outside the key that it reads, if there are any. */
  partitionBy?: string;
  partitionColumns?: number[];
  metadataPrefix: string;
}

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

export const isKeyless = ({ key }: Pick<Layout, "key">): boolean => key.length === 0;

/** The names of the metadata columns that a table has. */
export function metadataColumns(layout: Pick<Layout, "key" | "metadataPrefix">): string[] {
  const { version, isDeleted, syncedAt, rowId } = metadataNames(layout.metadataPrefix);
  return [version, isDeleted, syncedAt, ...(isKeyless(layout) ? [rowId] : [])];
}

const columnsAt = ({ columns }: Layout, attnums: number[]): LayoutColumn[] =>
  attnums.flatMap((attnum) => columns.filter((column) => column.attnum === attnum));

/** NaN, and an array's NULL elements, sort in ClickHouse but do not equal themselves. */
export const isComparable = ({ target }: Pick<ColumnFormat, "target">): boolean => !/^(Float|Array)/.test(target);

export const keyColumns = (layout: Layout): LayoutColumn[] => columnsAt(layout, layout.key);

export const sortColumns = (layout: Layout): LayoutColumn[] => columnsAt(layout, layout.sortKey ?? layout.key);

/** All that the ClickHouse table is ordered by. */
export function orderColumns(layout: Layout): Pick<LayoutColumn, "name" | "target" | "nullable">[] {
  const { version, rowId } = metadataNames(layout.metadataPrefix);
  const identity = isKeyless(layout) ? [version, rowId] : [];
  return [...sortColumns(layout), ...identity.map((name) => ({ name, target: "UInt128", nullable: false }))];
}

/** The columns that decide a row's place. ClickHouse lets a row replace only those in the same place. */
export const placeColumns = (layout: Layout): LayoutColumn[] =>
  columnsAt(layout, [...new Set([...(layout.sortKey ?? layout.key), ...(layout.partitionColumns ?? [])])]);

/** Whether an update can give a row another place though its key stays. */
export const rowsCanMove = (layout: Layout): boolean =>
  !isKeyless(layout) && Boolean(layout.sortKey ?? layout.partitionColumns);

/** The columns that a tombstone fills with the time of the delete. Left at zero, they would have a TTL expire it at once. */
export const timeColumns = ({ columns }: Layout): LayoutColumn[] =>
  columns.filter(({ target }) => target.startsWith("Date"));

export const liveColumns = (layout: Layout): LayoutColumn[] => layout.columns.filter((column) => !column.dropped);
