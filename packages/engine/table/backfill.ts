// A backfill copies rows from Postgres beside the stream. First copies, refreshes, rebuilds, reloads, repairs and the copies of
// single partitions are all backfills. They differ only in which rows they copy, and into which table.
//
// All its rows get one version: where the stream stood when it started. That is above every earlier change and below
// every later one, so it does not matter when each row is read. It ends once the stream has passed its last read.

import * as z from "zod/mini";
import type { Problem } from "../../common/errors.ts";
import { flag, numbers, storedProblem } from "../../common/stored.ts";
import { storedReason } from "../catalog/reasons.ts";
import { storedPosition } from "../stream/position.ts";
import { openTransaction } from "../stream/transactions.ts";
import { columnNeeds } from "./widening.ts";

const stage = z.discriminatedUnion("kind", [
  /** The table's earlier rows may be wrong. It waits to be queued, which may take someone's asking. */
  z.object({
    kind: z.literal("wanted"),
    /** Whether it may start under manual refreshes too: it was asked for, or it takes the place of one under way. */
    approved: z.boolean(),
    /** Whether it needs a new ClickHouse table. The old one cannot be altered to fit, and takes no more changes. */
    rebuild: z.boolean(),
  }),
  /** It starts once the stream has come this far. */
  z.object({ kind: z.literal("queued"), notBefore: storedPosition }),
  /** `failing` says whether the copy function last reported a failure. */
  z.object({ kind: z.literal("running"), version: storedPosition, failing: z.boolean() }),
]);

export const storedBackfill = z.object({
  id: z.string(),
  /** A backfill of all rows ends with a sweep of the older ones. */
  rows: z.discriminatedUnion("kind", [
    z.object({ kind: z.literal("all") }),
    z.object({ kind: z.literal("partitions"), oids: numbers }),
    /** Those that a feature chooses, and reads itself. */
    z.object({ kind: z.literal("feature"), name: z.string(), input: z.unknown() }),
  ]),
  reasons: z.array(storedReason),
  /** Set if it is just how the table's mode keeps up, and so is no cause for alarm. */
  routine: flag,
  /** It reads only once every transaction that began before this one, and that wrote to the table, has ended. */
  afterXid: z.optional(z.number()),
  stage,
});
export type Backfill = z.infer<typeof storedBackfill>;
export type BackfillStage = Backfill["stage"]["kind"];
export type BackfillIn<Kind extends BackfillStage> = Backfill & { stage: Extract<Backfill["stage"], { kind: Kind }> };

export const isIn = <Kind extends BackfillStage>(backfill: Backfill, kind: Kind): backfill is BackfillIn<Kind> =>
  backfill.stage.kind === kind;

export const isWhole = ({ rows }: Backfill): boolean => rows.kind === "all";

/** Work that has failed, and when it is tried again. */
export const retryState = z.object({ problem: storedProblem, attempts: z.number(), retryAtMs: z.number() });
export type RetryState = z.infer<typeof retryState>;

const LONGEST_BACKOFF_MS = 15 * 60_000;

/** The wait doubles with each failure in a row. */
export function nextRetry(problem: Problem, previous: RetryState | undefined, nowMs: number): RetryState {
  const attempts = (previous?.attempts ?? 0) + 1;
  return { problem, attempts, retryAtMs: nowMs + Math.min(1000 * 2 ** attempts, LONGEST_BACKOFF_MS) };
}

/** By attnum, how many values did not fit their ClickHouse type. */
export const unfitCounts = z.record(z.number(), z.number());
export type UnfitCounts = z.infer<typeof unfitCounts>;

export function addUnfit(...all: UnfitCounts[]): UnfitCounts {
  const sum: UnfitCounts = {};
  for (const [attnum, count] of all.flatMap((counts) => Object.entries(counts)))
    sum[Number(attnum)] = (sum[Number(attnum)] ?? 0) + count;
  return sum;
}

export const totalUnfit = (counts: UnfitCounts): number => Object.values(counts).reduce((sum, count) => sum + count, 0);

/** What the copy function reports on one backfill. */
export const backfillProgress = z.object({
  /** Transactions that wrote to the table before the backfill began, and that must end first. */
  writers: z.optional(z.array(openTransaction)),
  /** The mode's own record of what it has read. */
  checkpoint: z.optional(z.unknown()),
  rows: z.number(),
  /** How much of the table has been read, if that is known. */
  pages: z.optional(z.object({ done: z.number(), total: z.number() })),
  /** The time that it has been reading. */
  elapsedMs: z.optional(z.number()),
  unfit: unfitCounts,
  /** What some values need of the table as it is under `fence`. The backfill waits for batch-sync to move that. */
  tooNarrow: z.optional(z.object({ fence: z.string(), needs: columnNeeds })),
  /** The end of the WAL after its last read. */
  endedAt: z.optional(storedPosition),
  retry: z.optional(retryState),
});
export type BackfillProgress = z.infer<typeof backfillProgress>;

export const NO_PROGRESS: BackfillProgress = { rows: 0, unfit: {} };

/** By backfill id. */
export type ProgressById = ReadonlyMap<string, BackfillProgress>;
