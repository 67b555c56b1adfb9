/** A Postgres type, reduced to what decides how its text is read. Domains are already resolved. */
export interface ValueType {
  /** `pg_type.typname` for a built-in type; else "hstore", "enum" or "other". For an array, its element's. */
  base: string;
  /** The modifier that applies to `base`, or -1. */
  typmod: number;
  /** Set for an array: the character between its elements. */
  delimiter?: string;
}

/** How one column's values get from Postgres text into ClickHouse. */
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
  /** Attnums of the key, in sorting order. */
  key: number[];
  /** A ClickHouse expression over key columns. */
  partitionBy?: string;
  metadataPrefix: string;
}

export interface MetadataNames {
  version: string;
  isDeleted: string;
  syncedAt: string;
}

export const metadataNames = (prefix: string): MetadataNames => ({
  version: `${prefix}_version`,
  isDeleted: `${prefix}_is_deleted`,
  syncedAt: `${prefix}_synced_at`,
});

export const keyColumns = (layout: Layout): LayoutColumn[] =>
  layout.key.flatMap((attnum) => layout.columns.filter((column) => column.attnum === attnum));

export const liveColumns = (layout: Layout): LayoutColumn[] => layout.columns.filter((column) => !column.dropped);
