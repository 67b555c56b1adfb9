import type { Partition, RowRange } from "../../features/retention/ranges.ts";
import type { KeylessState } from "../../modes/reload/state.ts";
import type { TableName } from "../../settings/table-names.ts";
import { ORIGIN, type Position } from "../stream/position.ts";
import type { RetryState, UnfitCounts } from "./backfill.ts";
import type { Freshness } from "./freshness.ts";
import type { TargetTable } from "./target-table.ts";

export interface CopyJob {
  id: string;
  /** The partitions to copy. Without them it is the whole table, and older rows are swept out at the end. */
  leaves?: number[];
  /** It starts once the stream has come this far. */
  notBefore: Position;
  /** Set once it has started. It is the version of its rows: where the stream stood then. */
  version?: Position;
  /** It reads only once every transaction that began before this one, and that wrote to the table, has ended. */
  afterXid?: number;
  /** Whether the copy function last reported a failure. */
  failing: boolean;
}

export interface RefreshNeed {
  reason: string;
  /** Whether it may start under manual refreshes too: it was asked for, or it takes the place of a copy under way. */
  approved: boolean;
  /** Set if it is only the routine reload of a table with no key. */
  reload?: true;
}

/** Where a table stands in its lifecycle. docs/architecture.md has the diagram. */
export type Phase =
  /** It has no table in ClickHouse yet. */
  | { kind: "new" }
  /** All its rows are being copied, beside the stream. */
  | { kind: "copying"; target: TargetTable; copy: CopyJob; partitionCopies: CopyJob[] }
  | { kind: "streaming"; target: TargetTable; partitionCopies: CopyJob[] }
  /** It takes changes, but its earlier rows may be wrong. */
  | { kind: "needs-refresh"; target: TargetTable; need: RefreshNeed; partitionCopies: CopyJob[] }
  /** Its ClickHouse table cannot be altered to fit, and takes no more changes. */
  | { kind: "needs-rebuild"; target: TargetTable; need: RefreshNeed }
  /** It is replicated no more. `stillSelected` says that the settings ask for a table of its name all the same. */
  | { kind: "stopped"; target: TargetTable; reason: string; stillSelected: boolean };

/** A paused table is left alone, and its changes are parked. A retrying one is worked on, but has yet to succeed. */
export type Health = { kind: "ok" } | { kind: "paused" | "retrying"; retry: RetryState };

export interface HistoryEntry {
  at: string;
  changes: string[];
  ddl: string[];
  refresh?: string;
}

/** All that batch-sync knows about one Postgres table. Only `step` makes a new one from it. */
export interface TableState {
  readonly oid: number;
  readonly source: TableName & { partitioned: boolean };
  readonly targetName: string;
  readonly phase: Phase;
  readonly health: Health;
  /** The revision of the catalog that it follows, and the partitions that the table had then. */
  readonly revision: Position;
  readonly leaves: Partition[];
  /** Changes below this version are covered by a copy or a TRUNCATE. */
  readonly floor: Position;
  /** The stretch of its changes that waits in the blob store. */
  readonly parked?: { from: Position; to: Position };
  /** The last refresh request that was taken up. */
  readonly request?: string;
  readonly freshness: Freshness;
  /** Why the table has rows that are not replicated. */
  readonly missingRows?: string;
  readonly keyless?: KeylessState;
  /** The rows that only ClickHouse holds. They stay until someone asks for a refresh. */
  readonly retained: RowRange[];
  /** Set from such a request until its copy starts. */
  readonly releasing: boolean;
  /** Rows that have left Postgres with no message in the stream, and are to be deleted. */
  readonly discards: RowRange[];
  /** Since the last refresh began. */
  readonly unfit: UnfitCounts;
  readonly history: HistoryEntry[];
}

type Named = Pick<TableState, "oid" | "targetName"> & TableState["source"];

export const newTableState = (
  { oid, schema, name, partitioned, targetName }: Named,
  freshness: Freshness,
): TableState => ({
  oid,
  source: { schema, name, partitioned },
  targetName,
  phase: { kind: "new" },
  health: { kind: "ok" },
  revision: ORIGIN,
  leaves: [],
  floor: ORIGIN,
  freshness,
  retained: [],
  releasing: false,
  discards: [],
  unfit: {},
  history: [],
});

export const targetOf = ({ phase }: TableState): TargetTable | undefined =>
  "target" in phase ? phase.target : undefined;

export const refreshNeedOf = ({ phase }: TableState): RefreshNeed | undefined =>
  "need" in phase ? phase.need : undefined;

export const partitionCopiesOf = ({ phase }: TableState): CopyJob[] =>
  "partitionCopies" in phase ? phase.partitionCopies : [];

export const copiesOf = (replica: TableState): CopyJob[] => [
  ...(replica.phase.kind === "copying" ? [replica.phase.copy] : []),
  ...partitionCopiesOf(replica),
];

export type RunningCopy = CopyJob & { version: Position };

export const runningCopiesOf = (replica: TableState): RunningCopy[] =>
  copiesOf(replica).filter((job): job is RunningCopy => job.version !== undefined);
