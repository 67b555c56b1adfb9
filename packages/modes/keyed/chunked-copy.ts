import { concurrently } from "../../common/concurrently.ts";
import { type Problem, toProblem, WalhouseError } from "../../common/errors.ts";
import { resize } from "../../common/throttle.ts";
import { copiedRows } from "../../engine/backfill/copied-rows.ts";
import { findJob, isStillOpen, type OpenJob } from "../../engine/backfill/jobs.ts";
import type { Workers } from "../../engine/backfill/workers.ts";
import { publishedOf, type Services } from "../../engine/services.ts";
import { versionBytes } from "../../engine/stream/position.ts";
import type { UnfitCounts } from "../../engine/table/backfill.ts";
import { tookTooLong } from "../../postgres/connection/errors.ts";
import { scanPages } from "../../postgres/scan/scans.ts";
import { partitionSizes } from "../../postgres/scan/tables.ts";
import {
  type Chunk,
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

/** Whether another turn at once could get further. */
export type Next = "again" | "rest";

interface Context {
  services: Services;
  lanes: Workers;
  open: OpenJob;
  isOver: () => boolean;
  /** Saves the scan, with the chunk that has just been copied, if one has. */
  save: (scan: Scan, copied?: Copied) => Promise<void>;
}

/** One turn's chunks of a table with a key, as many at a time as there are lanes. */
export class ChunkedCopy {
  readonly #context: Context;
  #scan: Scan;
  readonly #upcoming: PartitionScan[];
  /** By leaf, the most pages that a chunk may have. */
  readonly #largest: Map<number, number>;
  readonly #reading = new Set<Chunk>();
  #stop: Next | undefined;

  private constructor(
    context: Context,
    { scan, upcoming }: ReturnType<typeof resumeScan>,
    largest: Map<number, number>,
  ) {
    this.#context = context;
    this.#scan = scan;
    this.#upcoming = upcoming;
    this.#largest = largest;
  }

  /** Carries on from `previous`. Returns the scan once it is complete. */
  static async run(context: Context, previous: Scan | undefined): Promise<Scan | Next> {
    const [{ source, settings, tuning }, { replica, job }] = [context.services, context.open];
    const sizes = await source.session((session) => partitionSizes(session, replica.oid, job.leaves));
    const chunkBytes = chunkBytesFor(sizes, settings.copyConnections, tuning.chunkBytes);
    const largest = new Map(sizes.map((size) => [size.oid, largestChunk(size, chunkBytes)]));
    const copy = new ChunkedCopy(context, resumeScan(previous, sizes, chunkBytes), largest);
    await concurrently(copy.#chunks(), settings.copyConnections, (chunk) => copy.#copy(chunk));
    return copy.#scan.pagesDone < copy.#scan.pagesTotal ? (copy.#stop ?? "again") : copy.#scan;
  }

  *#chunks(): Generator<Chunk> {
    const leaves = this.#upcoming.values();
    while (!this.#stop) {
      const chunk = nextChunk(this.#scan, [...this.#reading]);
      if (chunk) {
        this.#reading.add(chunk);
        yield chunk;
        continue;
      }
      const leaf = leaves.next().value;
      if (!leaf) return;
      this.#scan = takeUp(this.#scan, leaf);
    }
  }

  async #copy(chunk: Chunk): Promise<void> {
    const { services, lanes, open, save, isOver } = this.#context;
    const report = await lanes.run(() => copyChunk(services, open, chunk), { order: orderFor(open, chunk) });
    switch (report.outcome) {
      case "failed":
        if (!report.tookTooLong || pagesIn([chunk.pages]) === 1)
          throw new WalhouseError(report.problem.code, report.problem.message);
        this.#resize(chunk, "failed");
        this.#stop ??= "again";
        return save(this.#scan);
      case "altered":
        this.#stop = "rest";
        return;
      case "outdated":
        this.#stop ??= "again";
        return;
      case "copied":
        this.#resize(chunk, report.readMs);
        this.#scan = markDone(this.#scan, chunk);
        this.#reading.delete(chunk);
        await save(this.#scan, report);
        if (isOver()) this.#stop ??= "again";
    }
  }

  #resize({ leaf, pages }: Chunk, elapsedMs: number | "failed"): void {
    this.#scan = withChunkSize(this.#scan, leaf, resize(pagesIn([pages]), elapsedMs, this.#largest.get(leaf) ?? 1));
  }
}

export interface Copied {
  rows: number;
  unfit: UnfitCounts;
}

/** What another invocation needs in order to copy a chunk. It finds the rest in the state. */
export interface ChunkOrder {
  oid: number;
  jobId: string;
  fence: string;
  chunk: Chunk;
}

/** It travels as JSON, so a failure is a result too. */
export type ChunkReport =
  /** `readMs` is how long it held its lock. */
  | ({ outcome: "copied"; readMs: number } & Copied)
  /** The table in Postgres has other columns now, or may not be read. */
  | { outcome: "altered" }
  /** The table has a new file, or batch-sync has changed the job. */
  | { outcome: "outdated" }
  | { outcome: "failed"; problem: Problem; tookTooLong: boolean };

export const orderFor = ({ replica, job, table }: OpenJob, chunk: Chunk): ChunkOrder => ({
  oid: replica.oid,
  jobId: job.id,
  fence: table.fence,
  chunk,
});

/** As a rule a chunk fits one insert, which then starts only after its lock in Postgres is released. */
async function readAndInsert(services: Services, open: OpenJob, chunk: Chunk): Promise<ChunkReport> {
  const { replica, table, job, identity } = open;
  const { inserter, columns, writeCells } = copiedRows(services, table);
  const [version, startMs] = [versionBytes(job.version), Date.now()];
  const published = publishedOf(services.settings, replica, identity);
  const { found, readMs } = await inserter.run(async () => ({
    found: await services.source.yielding((session) =>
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
  if (found === "rewritten" || !(await isStillOpen(services, open))) return { outcome: "outdated" };
  return { outcome: "copied", readMs, rows: inserter.rows, unfit: inserter.unfit };
}

export const copyChunk = (services: Services, open: OpenJob, chunk: Chunk): Promise<ChunkReport> =>
  readAndInsert(services, open, chunk).catch((error: unknown) => ({
    outcome: "failed",
    problem: toProblem(error),
    tookTooLong: tookTooLong(error),
  }));

export async function copyOrderedChunk(
  services: Services,
  { oid, jobId, fence, chunk }: ChunkOrder,
): Promise<ChunkReport> {
  const open = await findJob(services, oid, jobId);
  return open?.table.fence === fence ? copyChunk(services, open, chunk) : { outcome: "outdated" };
}
