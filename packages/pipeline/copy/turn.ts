import { setTimeout as sleep } from "node:timers/promises";
import type { CopyProgress, LeafProgress } from "../../core/state.ts";
import { epochOf, type Position, positionAt } from "../../core/stream/position.ts";
import { type CopyJob, countUnfit, type Replica, type TargetTable } from "../../core/table/replica.ts";
import { emitMarker } from "../../postgres/replication/slot.ts";
import { leafSizes, writersOf } from "../../postgres/scan/tables.ts";
import { concurrently } from "../concurrently.ts";
import type { Invocation } from "../runtime.ts";
import { chunksLeft, copyChunk, markDone, planLeaf } from "./chunks.ts";

/** One job's turn. Jobs take turns, so that a large table does not keep a small one waiting. */
export interface Turn extends Invocation {
  replica: Replica;
  table: TargetTable;
  job: CopyJob & { version: Position };
  progress: CopyProgress;
  save(): Promise<void>;
  /** Whether batch-sync still wants this job, in this very table with these very columns. */
  stillCurrent(): Promise<boolean>;
}

const TURN_MS = 20_000;
const WRITER_WAITS_MS = [5, 20, 75, 400];

/** A transaction that wrote before the table was published is not in the stream, so the copy must see its end. */
async function outlastWriters({ runtime, replica, progress }: Turn): Promise<boolean> {
  for (const waitMs of WRITER_WAITS_MS) {
    const open = await runtime.source.session((session) => writersOf(session, replica.oid));
    progress.writers = open.filter((id) => progress.writers?.includes(id) ?? true);
    if (progress.writers.length === 0) return true;
    await sleep(waitMs);
  }
  return false;
}

/** Plans the leaves at first. Later it starts over on any that was rewritten, and lets go of any that has left. */
async function plan({ runtime, replica, job, progress }: Turn): Promise<LeafProgress[]> {
  const planned = new Map(progress.leaves?.map((leaf) => [leaf.oid, leaf]));
  const only = progress.leaves ? [...planned.keys()] : job.leaves;
  const sizes = await runtime.source.session((session) => leafSizes(session, replica.oid, only));
  return sizes.map((size) => {
    const leaf = planned.get(size.oid);
    const holds = leaf && (leaf.filenode === size.filenode || leaf.next === leaf.chunks);
    return holds ? leaf : planLeaf(size, runtime.tuning.chunkBytes);
  });
}

/** Returns whether another turn at once could get further. */
export async function takeTurn(turn: Turn): Promise<boolean> {
  const { runtime, replica, table, job, progress } = turn;
  if (!progress.leaves && !(await outlastWriters(turn))) return false;
  const leaves = await plan(turn);
  progress.leaves = leaves;

  const endMs = Date.now() + TURN_MS;
  let stop: "again" | "wait" | undefined;
  const chunks = chunksLeft(leaves);
  const whileFit = {
    [Symbol.iterator]: () => ({ next: () => (stop ? { done: true as const, value: undefined } : chunks.next()) }),
  };
  await concurrently(whileFit, runtime.tuning.parallelChunks, async ({ leaf, chunk }) => {
    const { outcome, rows, unfit } = await copyChunk(runtime, {
      root: replica.oid,
      table,
      version: job.version,
      leaf,
      chunk,
    });
    // An ALTER that ran beside the insert may have missed its rows, so such a chunk is copied again.
    if (outcome === "altered") stop = "wait";
    else if (outcome === "rewritten" || !(await turn.stillCurrent())) stop ??= "again";
    else {
      markDone(leaf, chunk);
      progress.rows += rows;
      progress.setback = undefined;
      runtime.telemetry.metric("Rows", rows);
      if (countUnfit(progress.unfit, unfit) > 0) runtime.telemetry.metric("UnfitValues", countUnfit({}, unfit));
      await turn.save();
      if (Date.now() > endMs || turn.timeLeftMs() < 0) stop ??= "again";
    }
  });
  if (leaves.some((leaf) => leaf.next < leaf.chunks)) return stop !== "wait";
  progress.setback = undefined;
  // A marker is flushed, so even after a crash of Postgres the stream comes this far.
  progress.endedAt = positionAt(epochOf(job.version), (await runtime.source.session(emitMarker)).lsn);
  return false;
}
