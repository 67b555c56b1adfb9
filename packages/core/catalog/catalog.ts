import type { Problem } from "../errors.ts";
import type { TableName } from "../settings/table-names.ts";
import type { Position } from "../stream/position.ts";
import type { ValueType } from "../table/layout.ts";

export interface ColumnReading {
  attnum: number;
  name: string;
  typeOid: number;
  typeName: string;
  type: ValueType;
  notNull: boolean;
  /** The transaction that last changed the column's catalog row. While it stays, so do the name and the type. */
  xmin: string;
  /** One for each enum label and composite type behind the type. If one is lost, old values print differently. */
  typeFingerprints: string[];
  /** Set for a key column that is an enum. */
  labels?: string[];
}

/** A table that holds rows: a plain table itself, or one partition. */
export interface LeafReading {
  oid: number;
  name: string;
  filenode: number;
  /** Changes when the partition is attached again. */
  link: string;
  /** `attmissingval` by the root's attnum. */
  stored: Record<number, string>;
}

/** What the Postgres catalog says of one table that can be replicated. */
export interface TableReading extends TableName {
  oid: number;
  partitioned: boolean;
  /** The columns that pgoutput sends, in attnum order. */
  columns: ColumnReading[];
  /** Names of the generated columns that it does not send. */
  generated: string[];
  lastAttnum: number;
  key: number[];
  /** Changes when the key is defined again. */
  keyId: number;
  /** Changes when the table leaves the publication and returns. */
  membership: string;
  /** Whether the publication names it. If it only covers it, Postgres lets the table be unlogged for a time. */
  listed: boolean;
  leaves: LeafReading[];
}

export interface LeftOut {
  table: string;
  reason: string;
  fix?: string;
  /** Set if the next pass may well succeed. */
  transient?: true;
}

/** What the rows that are older than a column hold in it. Postgres keeps this in `attmissingval`. */
export type MissingValue = { kind: "null" } | { kind: "stored"; text: string } | { kind: "unknown" };

export interface SourceColumn extends ColumnReading {
  missingValue: MissingValue;
  /** The table and column name under which the overrides know it. It outlives renames. */
  knownAs?: [table: string, column: string];
  excluded?: true;
  typeOverride?: string;
}

export interface SourceLeaf extends Omit<LeafReading, "stored"> {
  /** The revision at which none of its earlier rows was found any more. */
  replacedAt?: Position;
}

export interface ColumnSet {
  columns: SourceColumn[];
  lastAttnum: number;
}

/** A reading, with the settings that apply to it and what comparing it with earlier readings has shown. */
export interface SourceTable extends Omit<TableReading, "columns" | "leaves">, ColumnSet {
  leaves: SourceLeaf[];
  /** Of the reading and the settings. While it stays the same, the entry needs no look. */
  digest: string;
  /** Transactions that commit from here on have exactly these columns. */
  revision: Position;
  /** Changes that commit before this are left to the copy. */
  trackedFrom: Position;
  /** The columns at or before the poller's position, while that is short of `revision`. */
  base?: ColumnSet;
  /** Older transactions may print labels that have been renamed since. */
  typesChangedAtXid: number;
  /** The last event after which the rows in ClickHouse cannot be proven right. */
  invalidated: { at: Position; reason: string };
  /** Why the table is replicated no more. The rest then stands as last seen. */
  absent?: string;
  targetName: string;
  clash?: Problem;
  orderBy?: string[];
  partitionBy?: string;
  metadataPrefix: string;
  /** Column names in the overrides that match no column, now or before. */
  unmatched: { exclude: string[]; types: string[] };
}

/** What holds for the catalog as a whole. */
export interface CatalogOverview {
  revision: Position;
  leftOut: LeftOut[];
  /** Set when a table's entry was found to be lost. The next pass then checks them all. */
  damaged: boolean;
}

/** Enough of a table's entry to tell whether it must be loaded. */
export interface SourceTableSummary {
  digest: string;
  revision: Position;
  targetName: string;
  absent: boolean;
}

export const summarizeSourceTable = ({ digest, revision, targetName, absent }: SourceTable): SourceTableSummary => ({
  digest,
  revision,
  targetName,
  absent: absent !== undefined,
});
