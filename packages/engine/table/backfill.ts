import type { Problem } from "../../common/errors.ts";
import type { Scan } from "../../modes/keyed/scan.ts";
import type { Position } from "../stream/position.ts";
import type { OpenTransaction } from "../stream/transactions.ts";

/** One try at copying a table with no key. */
export interface CopySnapshot {
  /** A transaction id taken for it, which is in the row id of each of its rows. */
  xid: number;
  /** As `pg_current_snapshot` prints it. */
  snapshot: string;
}

/** What the copy function reports on one job. */
export interface CopyProgress {
  /** Transactions that wrote to the table before the copy began, and that must end first. */
  writers?: OpenTransaction[];
  scan?: Scan;
  rows: number;
  /** The time that its turns have taken. */
  elapsedMs?: number;
  unfit: UnfitCounts;
  /** The end of the WAL when the last chunk had been read. */
  endedAt?: Position;
  /** With no key: the try that read all rows, the source's clock at its snapshot, and how long it took. */
  read?: CopySnapshot & { timeMs: number; readMs: number };
  retry?: RetryState;
}

export const NO_PROGRESS: CopyProgress = { rows: 0, unfit: {} };

/** How fast some copies of one table go, and when they will end at that rate. Both are null until a chunk is done. */
export function paceOf(reports: CopyProgress[]): { rowsPerSecond: number | null; secondsLeft: number | null } {
  const paces = reports.flatMap(({ rows, scan, elapsedMs }) =>
    scan?.pagesDone && elapsedMs
      ? [{ rate: (1000 * rows) / elapsedMs, left: (elapsedMs / 1000) * (scan.pagesTotal / scan.pagesDone - 1) }]
      : [],
  );
  if (paces.length === 0) return { rowsPerSecond: null, secondsLeft: null };
  return {
    rowsPerSecond: Math.round(paces.reduce((sum, { rate }) => sum + rate, 0)),
    secondsLeft: Math.ceil(Math.max(...paces.map(({ left }) => left))),
  };
}

/** Work that has failed, and when it is tried again. */
export interface RetryState {
  problem: Problem;
  attempts: number;
  retryAtMs: number;
}

const LONGEST_BACKOFF_MS = 15 * 60_000;

/** The wait doubles with each failure in a row. */
export function nextRetry(problem: Problem, previous: RetryState | undefined, nowMs: number): RetryState {
  const attempts = (previous?.attempts ?? 0) + 1;
  return { problem, attempts, retryAtMs: nowMs + Math.min(1000 * 2 ** attempts, LONGEST_BACKOFF_MS) };
}

/** By attnum, how many values did not fit their ClickHouse type. */
export type UnfitCounts = Record<number, number>;

export function addUnfit(...all: UnfitCounts[]): UnfitCounts {
  const sum: UnfitCounts = {};
  for (const [attnum, count] of all.flatMap((counts) => Object.entries(counts)))
    sum[Number(attnum)] = (sum[Number(attnum)] ?? 0) + count;
  return sum;
}

export const totalUnfit = (counts: UnfitCounts): number => Object.values(counts).reduce((sum, count) => sum + count, 0);
