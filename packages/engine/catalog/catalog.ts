import type { Problem } from "../../common/errors.ts";
import type { TableName } from "../../settings/table-names.ts";
import type { Position } from "../stream/position.ts";
import type { ValueType } from "../table/layout.ts";
import type { Bounded } from "./bounds.ts";

export interface ColumnSnapshot {
  attnum: number;
  name: string;
  typeOid: number;
  typeName: string;
  type: ValueType;
  notNull: boolean;
  /** The transaction that last changed the column's catalog row. While it stays, so do the name and the type. */
  xmin: string;
  /** One for each enum label (`oid@xmin=label`) and composite type (`oid:attnums`) behind the type. */
  typeFingerprints: string[];
  /** Set for an enum that is part of the key, or whose table has none. */
  labels?: string[];
  /** Set if the publication has a column list that lacks it. */
  unpublished?: true;
}

/** A table that holds rows: a plain table itself, or one partition. */
export interface PartitionSnapshot extends Bounded {
  oid: number;
  name: string;
  filenode: number;
  /** Changes when the partition is attached again. */
  link: string;
  /** `attmissingval` by the root's attnum. */
  stored: Record<number, string>;
  /** With no key: how many rows Postgres has counted as changed in ways that the stream does not bring. */
  writes?: number;
}

/** How a table is replicated that has no key for the stream to go by. */
export interface Keyless {
  /** Why it has none, and what would give it one. */
  reason: string;
  fix?: string;
  /** Whether its inserts are published. Those of an unlogged table or a materialized view cannot be. */
  appends: boolean;
  /** Changes whenever Postgres's counters may have missed something, as in a crash or a reset. */
  countedSince?: string;
}

/** What the Postgres catalog says of one table that can be replicated. */
export interface TableSnapshot extends TableName {
  oid: number;
  partitioned: boolean;
  /** The columns that pgoutput can send, in attnum order. */
  columns: ColumnSnapshot[];
  /** Names of the generated columns that it does not send. */
  generated: string[];
  lastAttnum: number;
  /** Empty if it is `keyless`. */
  key: number[];
  keyless?: Keyless;
  /** Changes when the key is defined again. */
  keyId: number;
  /** Changes when the table leaves the publication and returns. */
  membership: string;
  /** Changes when the table is moved to another schema, if it is published by way of its schema. */
  schemaLink?: string;
  /** The transaction that last altered the publication itself, and its owner since. */
  publication: { xmin: string; owner?: number };
  /** Whether the publication has a row filter or a column list for it. */
  filtered: boolean;
  /** Whether the publication names it. If it only covers it, Postgres lets the table be unlogged for a time. */
  listed: boolean;
  leaves: PartitionSnapshot[];
  /** Why a query of the table returns rows that it does not hold itself, and that are not replicated. */
  missingRows?: string;
  /** Names in `overrides` that withhold columns, match no table, and seem meant for this one. */
  misnamedAs: TableName[];
}

export interface LeftOut {
  table: string;
  reason: string;
  fix?: string;
  /** The name that it would have in ClickHouse, if it exists. */
  targetName?: string;
  /** Set if the next pass may well succeed. */
  transient?: true;
  /** Set if `tables` names something that cannot be replicated, such as a view. */
  notATable?: true;
}

export type Obstacle = Omit<LeftOut, "table">;

/** What the rows that are older than a column hold in it. Postgres keeps this in `attmissingval`. */
export type MissingValue = { kind: "null" } | { kind: "stored"; text: string } | { kind: "unknown" };

/** What the settings and the publication mean for one column. */
export interface ColumnDecision {
  /** The names that it has or had, and that the settings have rules for. */
  knownAs: string[];
  excluded?: true;
  /** The name under which `include` keeps it out. */
  unlistedAs?: string;
  typeOverride?: string;
}

export interface SourceColumn extends ColumnSnapshot, ColumnDecision {
  missingValue: MissingValue;
}

export interface SourcePartition extends Omit<PartitionSnapshot, "stored"> {
  /** The revision at which none of its earlier rows was found any more. */
  replacedAt?: Position;
  /** With no key: the last revision at which it may have come with rows that the stream lacks. */
  prefilledAt?: Position;
}

export interface ColumnSet {
  columns: SourceColumn[];
  lastAttnum: number;
}

/** A reading, with the settings that apply to it and what comparing it with earlier readings has shown. */
export interface SourceTable extends Omit<TableSnapshot, "columns" | "leaves" | "misnamedAs">, ColumnSet {
  leaves: SourcePartition[];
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
  /**
   * The last event after which the rows in ClickHouse cannot be proven right. Transactions that began before `xid` may
   * have written rows that the stream lacks.
   */
  invalidated: { at: Position; xid: number; reason: string };
  /** With no key: the last revision that found it changed in a way that the stream does not bring. */
  modifiedAt?: Position;
  /** Why the table is replicated no more. The rest then stands as last seen. */
  absent?: string;
  targetName: string;
  /** The earlier names under which the settings have rules for its columns. */
  formerNames: TableName[];
  withholding: { exclude: string[]; include?: string[] };
  clash?: Problem;
  /** Why the settings are not clear enough to go on. */
  doubt?: string;
  orderBy?: string[];
  partitionBy?: string;
  droppedPartitions: "keep" | "delete";
  metadataPrefix: string;
  /** Column names in the overrides that match no column, now or before. */
  unmatched: { exclude: string[]; include: string[]; types: string[] };
}

/** What holds for the catalog as a whole. */
export interface CatalogOverview {
  revision: Position;
  /** Which database, in which history, its OIDs and attnums belong to. */
  identity?: string;
  leftOut: LeftOut[];
  /** The tables and partitions that the publication has filtered. walhouse never publishes one of these names itself. */
  filtered: string[];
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
