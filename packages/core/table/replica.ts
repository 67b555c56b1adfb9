import { randomBytes } from "node:crypto";
import type { SourceLeaf } from "../catalog/catalog.ts";
import type { Problem } from "../errors.ts";
import type { TableName } from "../settings/table-names.ts";
import { justAfter, latest, ORIGIN, type Position } from "../stream/position.ts";
import type { Layout } from "./layout.ts";

export interface CopyJob {
  id: string;
  /** The partitions to copy. Without them it is the whole table, and older rows are swept out at the end. */
  leaves?: number[];
  /** It starts once the stream has come this far. */
  notBefore: Position;
  /** The version of its rows: where the stream stood when it started. */
  version?: Position;
}

/** An ALTER that ClickHouse accepts only while the table's fence is `from`, and that moves it to `to`. */
export interface FencedStep {
  from: string;
  to: string;
  commands: string[];
}

/** One table in ClickHouse. A rebuild makes another. */
export interface TargetTable {
  layout: Layout;
  /** ClickHouse's id for it, once it exists. */
  uuid?: string;
  /** Its name now, and the names that walhouse may have given it since. */
  at: string;
  headedFor: string[];
  /** Set while another table, not this one, keeps it from its name. */
  blocked?: boolean;
  /** The fence after `pending` has run. Inserts must name it. */
  fence: string;
  pending: FencedStep[];
  /** Whether it has held every row, and so may take over from another table. */
  filled: boolean;
  /** Rows below this version are still to be deleted. */
  sweep?: { below: Position; issuedAtMs?: number };
}

export interface Setback {
  problem: Problem;
  attempts: number;
  retryAtMs: number;
}

export interface RefreshNeed {
  reason: string;
  /** The table must be built anew, and takes no more changes until then. */
  rebuild?: boolean;
  asked?: boolean;
}

export interface HistoryEntry {
  at: string;
  changes: string[];
  ddl: string[];
  refresh?: string;
}

/** All that batch-sync knows about one Postgres table. */
export interface Replica {
  oid: number;
  source: TableName & { partitioned: boolean };
  target: string;
  /** The catalog revision that `table` follows. */
  revision: Position;
  table?: TargetTable;
  leaves: SourceLeaf[];
  /** Changes below this version are covered by a copy or a TRUNCATE. */
  floor: Position;
  copies: CopyJob[];
  refreshNeeded?: RefreshNeed;
  /** The last refresh request that was taken up. */
  request?: string;
  paused?: Setback;
  /** The stretch of its changes that waits in the bucket. */
  parked?: { from: Position; to: Position };
  absent?: string;
  /** Set while it is absent although the settings still ask for a table of its name. It then counts as paused. */
  stranded?: boolean;
  /** Rows that Postgres no longer has and that stay until a refresh. */
  keptRows: string[];
  /** Values that did not fit, by attnum, since the last refresh began. */
  unfit: Record<number, number>;
  history: HistoryEntry[];
}

const HISTORY_LENGTH = 20;
const LONGEST_BACKOFF_MS = 15 * 60_000;

export const newId = (): string => randomBytes(8).toString("hex");

export function newReplica(oid: number, source: Replica["source"], target: string): Replica {
  return {
    oid,
    source,
    target,
    revision: ORIGIN,
    leaves: [],
    floor: ORIGIN,
    copies: [],
    keptRows: [],
    unfit: {},
    history: [],
  };
}

export function remember(replica: Replica, entry: Partial<HistoryEntry>): void {
  replica.history = [...replica.history, { at: new Date().toISOString(), changes: [], ddl: [], ...entry }].slice(
    -HISTORY_LENGTH,
  );
}

export function needRefresh(replica: Replica, reason: string, how: Omit<RefreshNeed, "reason"> = {}): void {
  const known = replica.refreshNeeded;
  const isNews = known && !known.reason.includes(reason) && known.reason.length < 300;
  replica.refreshNeeded = {
    reason: isNews ? `${known.reason}; ${reason}` : (known?.reason ?? reason),
    rebuild: how.rebuild || known?.rebuild,
    asked: how.asked || known?.asked,
  };
}

/** A whole copy covers every copy before it. Its version must exceed theirs, or its sweep would spare their rows. */
export function queueWholeCopy(replica: Replica): void {
  const floor = replica.copies.reduce((highest, job) => latest(highest, job.version ?? ORIGIN), replica.floor);
  replica.copies = [{ id: newId(), notBefore: latest(replica.revision, justAfter(floor)) }];
}

export function queueAlter(table: TargetTable, commands: string[]): void {
  const to = newId();
  table.pending.push({ from: table.fence, to, commands });
  table.fence = to;
}

/** The fence moves first, so that an insert that was held up cannot bring a swept row back. */
export function queueSweep(table: TargetTable, below: Position): void {
  queueAlter(table, []);
  table.sweep = { below: latest(below, table.sweep?.below ?? ORIGIN) };
}

export function countUnfit(into: Record<number, number>, counts: Record<number, number>): number {
  for (const [attnum, count] of Object.entries(counts)) into[Number(attnum)] = (into[Number(attnum)] ?? 0) + count;
  return Object.values(counts).reduce((sum, count) => sum + count, 0);
}

export function setback(problem: Problem, earlier: Setback | undefined): Setback {
  const attempts = (earlier?.attempts ?? 0) + 1;
  return { problem, attempts, retryAtMs: Date.now() + Math.min(1000 * 2 ** attempts, LONGEST_BACKOFF_MS) };
}
