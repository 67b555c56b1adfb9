// The engine knows no mode and no feature by name. A host hands it a list of each, and it calls them through the hooks
// here, which act, and those of table/hooks.ts, which decide.

import type { TableDefinition } from "../clickhouse/ddl/definition.ts";
import type { Clause } from "../clickhouse/ddl/statements.ts";
import type { ListedTable } from "../clickhouse/ddl/tables.ts";
import type { Finding } from "../common/finding.ts";
import type { Router } from "../postgres/catalog/route.ts";
import type { LockBudget } from "../postgres/connection/source.ts";
import type { Published } from "../postgres/replication/row-filter.ts";
import type { RowRange } from "./catalog/bounds.ts";
import type { SourceTable, TableSnapshot } from "./catalog/catalog.ts";
import type { ColumnPolicy } from "./catalog/observe-table.ts";
import type { Resources } from "./resources.ts";
import type { SyncCheckpoint } from "./stream/checkpoints.ts";
import type { Position } from "./stream/position.ts";
import type { Section } from "./stream/segment.ts";
import type { BackfillIn, BackfillProgress, UnfitCounts } from "./table/backfill.ts";
import type { Condition } from "./table/blockers.ts";
import { type Draft, modeOf, type TableHooks, type TableMode } from "./table/hooks.ts";
import type { Layout } from "./table/layout.ts";
import type { NameChange } from "./table/placement.ts";
import type { Membership, TableState } from "./table/table-state.ts";
import type { FencedAlter, OperationOf, Predecessor, TargetTable } from "./table/target-table.ts";

/** Batch-sync's work on one table that exists in ClickHouse. Whatever is done with it must be safe to repeat. */
export interface TableWork {
  resources: Resources;
  timeLeftMs: () => number;
  /** These three are always as they stand now. */
  readonly table: TableState;
  readonly target: TargetTable;
  readonly ownRows: RowRange[];
  /** Every change up to the cursor has been written or parked. */
  readonly stream: Pick<SyncCheckpoint, "cursor" | "timeMs">;
  published: Published;
  /** Its ClickHouse table, when this run last listed them. */
  listed: ListedTable | undefined;
  /** Changes the table's state. The change is saved along with the rest of the step. */
  decide(change: (draft: Draft) => void): void;
}

export interface ChangesToWrite {
  sections: Section[];
  /** Changes up to here are skipped. */
  after: Position;
  /** Whether `changedKeys` is wanted. */
  listsKeys: boolean;
}

export interface Written {
  unfit: UnfitCounts;
  /** The version of the last TRUNCATE. */
  truncatedAt?: Position;
  /** The keys of the rows that were written, as subqueries. */
  changedKeys?: string[];
}

/** The table that a new one will replace, as ClickHouse has it. */
export interface FoundPredecessor {
  predecessor: Predecessor;
  definition: TableDefinition;
}

/** A backfill that has started, and whose table can take rows. */
export interface OpenBackfill {
  table: TableState;
  target: TargetTable;
  backfill: BackfillIn<"running">;
  published: Published;
  ownRows: RowRange[];
}

/** The copy function's work on one backfill. */
export interface CopyWork extends OpenBackfill {
  resources: Resources;
  timeLeftMs: () => number;
  /** Whether batch-sync still wants it, in this very table with these very columns. */
  isStillOpen(): Promise<boolean>;
}

/** One backfill's turn. They take turns, so that a large table does not keep a small one waiting. */
export interface TimeSlice extends CopyWork {
  readonly progress: BackfillProgress;
  isOver(): boolean;
  /** Runs `work` when a connection is free. Given a `part`, it may have another invocation call `copyPart` instead. */
  onWorker<T>(work: () => Promise<T>, part?: object): Promise<T>;
  /** Keeps this invocation's own connection for `work`. Meanwhile, only this slice's `onWorker` can use it. */
  keepingWorker<T>(work: () => Promise<T>): Promise<T>;
  /** Saves the progress, with the rows that have just been copied, if any have. */
  save(
    fields: Pick<BackfillProgress, "checkpoint" | "pages">,
    copied?: Pick<BackfillProgress, "rows" | "unfit">,
  ): Promise<void>;
  /** Adds to the wait after a failure. */
  throttle(ms: number): void;
}

export interface GroupMember extends Membership {
  oid: number;
  /** Its state, unless it is full, under its name and owed no ALTER. */
  changing?: TableState;
}

/** The tables that have this name among their `groups`. There may be none left. */
export interface Group {
  name: string;
  members: GroupMember[];
}

/** How a ClickHouse table holds the rows of a replicated one. */
export interface RowHolder {
  layout: Layout;
  /** The condition for rows that stand for a delete, and the attnums outside the key in which they may have real values. */
  tombstones: { sql: string; mayHold: number[] };
  /** Keys that the table once had, each with the versions that went by it. */
  formerKeys: { key: number[]; from: Position; before: Position }[];
}

/** Every hook is optional. */
export interface Feature extends TableHooks {
  /** By name, what runs its pending operations of the kind "task". Each returns whether it is done. */
  tasks?: Record<string, (work: TableWork, task: OperationOf<"task">) => Promise<boolean>>;
  /** By name, what reads the rows of the backfills that it has queued, as a mode's `copy` does for the others. */
  copies?: Record<string, (slice: TimeSlice, input: unknown) => ReturnType<Mode["copy"]>>;
  /** What a new table is created with. `explainRefusal` may throw a better error, should ClickHouse refuse that. */
  clausesFor?(
    work: TableWork,
    found: FoundPredecessor | undefined,
  ): { clauses: Clause[]; explainRefusal(): Promise<void> };
  /** A new table has been copied, and will replace another. Returns whether it has all that it needs of that one. */
  takeOver?(work: TableWork, found: FoundPredecessor): Promise<boolean>;
  /** ClickHouse is about to run the last of `alters`. The others have just run. */
  beforeAlter?(work: TableWork, alters: FencedAlter[]): Promise<void>;
  /** Two tables are about to exchange their names. `table` is the one that has `from`, and `holder` the other, with its state if it has one. */
  beforeExchange?(
    resources: Resources,
    move: NameChange,
    table: TableState,
    holder: { uuid: string; table?: TableState },
  ): Promise<void>;
  /** Looks at ClickHouse once, and returns what shows readers one of these tables as it is now. */
  publisherFor?(resources: Resources, tables: TableState[]): Promise<(work: TableWork) => Promise<void>>;
  /** Shows readers a group in a way that fits its members both now and once they have what they are owed. */
  showGroup?(resources: Resources, group: Group, confirmLease: () => Promise<void>): Promise<void>;
  /**
   * Like `publisherFor`, but in every round, for tables of the feature's own. It gets all the tables that are loaded, and
   * what ClickHouse had if this run has looked. Work that it does not finish, it must show as a blocker.
   */
  keeperFor?(
    resources: Resources,
    tables: TableState[],
    listed: ListedTable[],
  ): Promise<((work: TableWork) => Promise<void>) | undefined>;
  /**
   * Takes a table's changes after a position, beside its mode, and even those that a backfill covers. With false, they
   * are parked, and come again.
   */
  record?(work: TableWork, sections: Section[], after: Position): Promise<boolean>;
  /** The other ClickHouse tables that hold rows of this one. */
  companionsOf?(table: TableState): (RowHolder & { name: string })[];
  /** What must follow a write to a table, if anything must. `since` is the lowest version that it may have written. */
  followUpFor?(work: TableWork): ((written: Written, since: Position) => Promise<void>) | undefined;
  /** A run of batch-sync has saved all its work. `report` loads every table. */
  afterSync?(resources: Resources, report: () => Promise<TableReport[]>): Promise<void>;
  /** A scheduled run of the copy function has done all that it can for the backfills. `stream` is batch-sync's. */
  afterCopy?(invocation: Invocation, stream: SyncCheckpoint): Promise<void>;

  /** What `status` says of a table, and what it and `check` say of a table's entry in the catalog. */
  notes?(table: TableState, all: readonly TableState[]): string[];
  sourceNotes?(source: SourceTable): string[];
  /** What `plan` lists among a table's changes, given its state on either side of a migration. It is pure. */
  predicts?(before: TableState | undefined, after: TableState): string[];
  /** What `check` finds, given the tables that can be replicated. */
  checkSource?(resources: Resources, tables: SourceTable[]): Promise<Finding[]>;
  checkTarget?(resources: Resources, tables: SourceTable[]): Promise<Finding[]>;
}

export interface TableReport {
  table: TableState;
  condition: Condition;
  syncedToMs: number | null;
}

export interface Mode extends Feature, TableMode, Router {
  /** Of the partitions that are new or have lost their rows, those that may hold rows which the stream lacks. */
  findPrefilled?(
    locks: LockBudget,
    tables: TableSnapshot[],
    found: Record<"added" | "replaced", number[]>,
  ): Promise<number[]>;
  /** Inserts changes. Their versions come from the stream, so doing it twice is harmless. */
  write(work: TableWork, changes: ChangesToWrite): Promise<Written>;
  /** Copies for one time slice. It returns "again" if another at once could get further, and "later" if not. */
  copy(slice: TimeSlice): Promise<"done" | "again" | "later">;
  /** Its argument and its result travel as JSON. */
  copyPart(work: CopyWork, part: object): Promise<object>;
}

export interface Extensions {
  /** A table gets the first that claims it. */
  modes: Mode[];
  features: Feature[];
  columns: ColumnPolicy;
}

/** A host's resources, and the modes and features that it has put into the engine. */
export interface Services extends Resources {
  readonly extensions: Extensions;
}

/** One run of a function. */
export interface Invocation {
  services: Services;
  /** The time until it must take on no more work. Below zero, it stops at the next saved step. */
  timeLeftMs: () => number;
}

/** What a read of a table in Postgres goes by. `identity` is that of the database in which its OID means it. */
export const publishedOf = (
  { settings, extensions }: Pick<Services, "settings" | "extensions">,
  table: TableState,
  identity?: string,
): Published => ({
  pipe: settings.name,
  oid: table.oid,
  identity,
  needsNoPublication: !modeOf(extensions, table).isStreamed,
});
