// Copies a table in chunks of pages, each under a short snapshot of its own, as many at a time as there are workers.

import * as z from "zod/mini";
import { concurrently } from "../../common/concurrently.ts";
import { hasCode, type Problem, toProblem, WalhouseError } from "../../common/errors.ts";
import { validate } from "../../common/stored.ts";
import { resize } from "../../common/throttle.ts";
import { copiedRows } from "../../engine/backfill/copied-rows.ts";
import type { CopyWork, TimeSlice } from "../../engine/extensions.ts";
import { versionBytes } from "../../engine/stream/position.ts";
import type { UnfitCounts } from "../../engine/table/backfill.ts";
import { type ColumnNeeds, ColumnsTooNarrow } from "../../engine/table/widening.ts";
import { tookTooLong } from "../../postgres/connection/errors.ts";
import { type Chunk, scanPages } from "../../postgres/scan/scans.ts";
import { type PartitionSize, partitionSizes } from "../../postgres/scan/tables.ts";
import {
  chunkBytesFor,
  largestChunk,
  markDone,
  nextChunk,
  type PartitionScan,
  pagesIn,
  resumeScan,
  type Scan,
  storedScan,
  takeUp,
  withChunkSize,
} from "./scan.ts";

/** It travels as JSON, so a failure is a result too. */
type ChunkReport =
  /** `readMs` is how long it held its lock. */
  | { outcome: "copied"; readMs: number; rows: number; unfit: UnfitCounts }
  /** The table in Postgres has other columns now, or may not be read. */
  | { outcome: "altered" }
  /** The table has a new file, or batch-sync has changed the backfill. */
  | { outcome: "outdated" }
  | { outcome: "too-narrow"; needs: ColumnNeeds }
  | { outcome: "failed"; problem: Problem; tookTooLong: boolean };

/** As a rule a chunk fits one insert, which then starts only after its lock in Postgres is released. */
async function readAndInsert(work: CopyWork, chunk: Chunk): Promise<ChunkReport> {
  const { resources, target, backfill, published } = work;
  const { inserter, columns, writeCells } = copiedRows(resources, target);
  const version = versionBytes(backfill.stage.version);
  const startMs = Date.now();
  const { found, readMs } = await inserter.run(async () => ({
    found: await resources.source.yielding((session) =>
      scanPages(session, published, chunk, columns, (row, cells) => {
        writeCells(row, cells);
        inserter.block.endRow(version, false);
        return inserter.flushIfFull();
      }),
    ),
    readMs: Date.now() - startMs,
  }));
  if (found === "altered") return { outcome: "altered" };
  // An ALTER that ran beside the insert may have missed its rows, so such a chunk is copied again.
  if (found === "rewritten" || !(await work.isStillOpen())) return { outcome: "outdated" };
  return { outcome: "copied", readMs, rows: inserter.rows, unfit: inserter.unfit };
}

export const copyChunk = (work: CopyWork, chunk: Chunk): Promise<ChunkReport> =>
  readAndInsert(work, chunk).catch((error: unknown) => {
    // A connection limit is no fault of the chunk, so it is left to whoever shares out the connections.
    if (hasCode(error, "POSTGRES_FULL")) throw error;
    if (error instanceof ColumnsTooNarrow) return { outcome: "too-narrow", needs: error.needs };
    return { outcome: "failed", problem: toProblem(error), tookTooLong: tookTooLong(error) };
  });

/** One time slice's chunks. */
class ChunkedCopy {
  scan: Scan;
  /** Set once it must take on no more chunks. */
  stop: "again" | "later" | undefined;
  readonly #slice: TimeSlice;
  readonly #upcoming: PartitionScan[];
  /** By partition, the most pages that a chunk may have. */
  readonly #largest: Map<number, number>;
  readonly #reading = new Set<Chunk>();

  constructor(slice: TimeSlice, sizes: PartitionSize[]) {
    const { settings, tuning } = slice.resources;
    const chunkBytes = chunkBytesFor(sizes, settings.copyConnections, tuning.chunkBytes);
    const { scan, upcoming } = resumeScan(
      validate(z.optional(storedScan), slice.progress.checkpoint),
      sizes,
      chunkBytes,
    );
    this.scan = scan;
    this.#slice = slice;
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
    const report = await this.#slice.onWorker(() => copyChunk(this.#slice, chunk), chunk);
    switch (report.outcome) {
      case "failed":
        if (!report.tookTooLong || pagesIn([chunk.pages]) === 1)
          throw new WalhouseError(report.problem.code, report.problem.message);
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
        if (this.#slice.isOver()) this.stop ??= "again";
    }
  }

  #save(copied?: { rows: number; unfit: UnfitCounts }): Promise<void> {
    const { pagesDone: done, pagesTotal: total } = this.scan;
    return this.#slice.save({ checkpoint: this.scan, pages: { done, total } }, copied);
  }

  #resize({ partition, pages }: Chunk, elapsedMs: number | "failed"): void {
    this.scan = withChunkSize(
      this.scan,
      partition,
      resize(pagesIn([pages]), elapsedMs, this.#largest.get(partition) ?? 1),
    );
  }
}

export async function copyInChunks(slice: TimeSlice): Promise<"done" | "again" | "later"> {
  const { resources, table, backfill } = slice;
  const only = backfill.rows.kind === "partitions" ? backfill.rows.oids : undefined;
  const copy = new ChunkedCopy(
    slice,
    await resources.source.session((session) => partitionSizes(session, table.oid, only)),
  );
  await concurrently(copy.chunks(), resources.settings.copyConnections, (chunk) => copy.copy(chunk));
  return copy.scan.pagesDone < copy.scan.pagesTotal ? (copy.stop ?? "again") : "done";
}
