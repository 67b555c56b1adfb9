// Copies a table in chunks of pages, as many at a time as there are workers.

import { concurrently } from "../../common/concurrently.ts";
import { hasCode, type Problem, toError, toProblem } from "../../common/errors.ts";
import { resize } from "../../common/throttle.ts";
import { tookTooLong } from "../../postgres/connection/errors.ts";
import type { Chunk, PagesRead } from "../../postgres/scan/scans.ts";
import type { PartitionSize } from "../../postgres/scan/tables.ts";
import type { CopyWork, TimeSlice } from "../extensions.ts";
import type { UnfitCounts } from "../table/backfill.ts";
import { type ColumnNeeds, ColumnsTooNarrow } from "../table/widening.ts";
import { type CopiedRows, copiedRows } from "./copied-rows.ts";
import {
  chunkBytesFor,
  largestChunk,
  markDone,
  nextChunk,
  type PartitionScan,
  pagesIn,
  resumeScan,
  type Scan,
  takeUp,
  withChunkSize,
} from "./scan.ts";

/** It travels as JSON, so a failure is a result too. */
export type ChunkReport =
  /** `readMs` is how long it held its lock. */
  | { outcome: "copied"; readMs: number; rows: number; unfit: UnfitCounts }
  /** The table in Postgres has other columns now, or may not be read. */
  | { outcome: "altered" }
  /** The table has a new file, or batch-sync has changed the backfill. */
  | { outcome: "outdated" }
  | { outcome: "too-narrow"; needs: ColumnNeeds }
  | { outcome: "failed"; problem: Problem; tookTooLong: boolean };

/** Reads a chunk from Postgres, and writes its rows. */
type ReadChunk = (rows: CopiedRows) => Promise<PagesRead>;

/** As a rule a chunk fits one insert, which then starts only after it has been read. */
async function readAndInsert(work: CopyWork, read: ReadChunk): Promise<ChunkReport> {
  const rows = copiedRows(work.resources, work.target);
  const { inserter } = rows;
  const startMs = Date.now();
  const { found, readMs } = await inserter.run(async () => ({ found: await read(rows), readMs: Date.now() - startMs }));
  if (found === "altered") return { outcome: "altered" };
  // An ALTER that ran beside the insert may have missed its rows, so such a chunk is copied again.
  if (found === "rewritten" || !(await work.isStillOpen())) return { outcome: "outdated" };
  return { outcome: "copied", readMs, rows: inserter.rows, unfit: inserter.unfit };
}

export const copyChunk = (work: CopyWork, read: ReadChunk): Promise<ChunkReport> =>
  readAndInsert(work, read).catch((error: unknown) => {
    // A connection limit is no fault of the chunk, so it is left to whoever shares out the connections.
    if (hasCode(error, "POSTGRES_FULL")) throw error;
    if (error instanceof ColumnsTooNarrow) return { outcome: "too-narrow", needs: error.needs };
    return { outcome: "failed", problem: toProblem(error), tookTooLong: tookTooLong(error) };
  });

/** What a mode decides about a time slice. */
export interface ChunkPlan {
  sizes: PartitionSize[];
  /** Where it carries on, if it does. */
  scan: Scan | undefined;
  copy(chunk: Chunk): Promise<ChunkReport>;
  checkpointOf(scan: Scan): unknown;
  isOver(): boolean;
}

/** One time slice's chunks. */
class ChunkedCopy {
  scan: Scan;
  /** Set once it must take on no more chunks. */
  stop: "again" | "later" | undefined;
  readonly #slice: TimeSlice;
  readonly #plan: ChunkPlan;
  readonly #upcoming: PartitionScan[];
  /** By partition, the most pages that a chunk may have. */
  readonly #largest: Map<number, number>;
  readonly #reading = new Set<Chunk>();

  constructor(slice: TimeSlice, plan: ChunkPlan) {
    const { sizes } = plan;
    const { settings, tuning } = slice.resources;
    const chunkBytes = chunkBytesFor(sizes, settings.copyConnections, tuning.chunkBytes);
    const { scan, upcoming } = resumeScan(plan.scan, sizes, chunkBytes);
    this.scan = scan;
    this.#slice = slice;
    this.#plan = plan;
    this.#upcoming = upcoming;
    this.#largest = new Map(sizes.map((size) => [size.oid, largestChunk(size, chunkBytes)]));
  }

  *chunks(): Generator<Chunk> {
    const partitions = this.#upcoming.values();
    while (!this.stop) {
      const chunk = nextChunk(this.scan, [...this.#reading]);
      if (chunk) {
        this.#reading.add(chunk);
        yield chunk;
        continue;
      }
      const next = partitions.next().value;
      if (!next) return;
      this.scan = takeUp(this.scan, next);
    }
  }

  async copy(chunk: Chunk): Promise<void> {
    const report = await this.#plan.copy(chunk);
    switch (report.outcome) {
      case "failed":
        if (!report.tookTooLong || pagesIn([chunk.pages]) === 1) throw toError(report.problem);
        this.#resize(chunk, "failed");
        this.stop ??= "again";
        return this.#save();
      case "too-narrow":
        throw new ColumnsTooNarrow(report.needs);
      case "altered":
        this.stop = "later";
        return;
      case "outdated":
        this.stop ??= "again";
        return;
      case "copied":
        this.#resize(chunk, report.readMs);
        this.scan = markDone(this.scan, chunk);
        this.#reading.delete(chunk);
        await this.#save(report);
        if (this.#plan.isOver()) this.stop ??= "again";
    }
  }

  #save(copied?: { rows: number; unfit: UnfitCounts }): Promise<void> {
    const { pagesDone: done, pagesTotal: total } = this.scan;
    return this.#slice.save({ checkpoint: this.#plan.checkpointOf(this.scan), pages: { done, total } }, copied);
  }

  #resize({ partition, pages }: Chunk, elapsedMs: number | "failed"): void {
    this.scan = withChunkSize(
      this.scan,
      partition,
      resize(pagesIn([pages]), elapsedMs, this.#largest.get(partition) ?? 1),
    );
  }
}

export async function copyInChunks(slice: TimeSlice, plan: ChunkPlan): Promise<"done" | "again" | "later"> {
  const copy = new ChunkedCopy(slice, plan);
  await concurrently(copy.chunks(), slice.resources.settings.copyConnections, (chunk) => copy.copy(chunk));
  return copy.scan.pagesDone < copy.scan.pagesTotal ? (copy.stop ?? "again") : "done";
}
