import { type Problem, toProblem } from "../../core/errors.ts";
import { versionBytes } from "../../core/stream/position.ts";
import type { Chunk } from "../../core/table/scan.ts";
import type { UnfitCounts } from "../../core/table/unfit.ts";
import { tookTooLong } from "../../postgres/connection/errors.ts";
import { scanPages } from "../../postgres/scan/scans.ts";
import { publishedOf } from "../published.ts";
import type { Runtime } from "../runtime.ts";
import { copiedRows } from "./copied-rows.ts";
import { findJob, isStillOpen, type OpenJob } from "./jobs.ts";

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
async function readAndInsert(runtime: Runtime, open: OpenJob, chunk: Chunk): Promise<ChunkReport> {
  const { replica, table, job, identity } = open;
  const { inserter, columns, writeCells } = copiedRows(runtime, table);
  const [version, startMs] = [versionBytes(job.version), Date.now()];
  const published = publishedOf(runtime.settings, replica, identity);
  const { found, readMs } = await inserter.run(async () => ({
    found: await runtime.source.yielding((session) =>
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
  if (found === "rewritten" || !(await isStillOpen(runtime, open))) return { outcome: "outdated" };
  return { outcome: "copied", readMs, rows: inserter.rows, unfit: inserter.unfit };
}

export const copyChunk = (runtime: Runtime, open: OpenJob, chunk: Chunk): Promise<ChunkReport> =>
  readAndInsert(runtime, open, chunk).catch((error: unknown) => ({
    outcome: "failed",
    problem: toProblem(error),
    tookTooLong: tookTooLong(error),
  }));

export async function copyOrderedChunk(
  runtime: Runtime,
  { oid, jobId, fence, chunk }: ChunkOrder,
): Promise<ChunkReport> {
  const open = await findJob(runtime, oid, jobId);
  return open?.table.fence === fence ? copyChunk(runtime, open, chunk) : { outcome: "outdated" };
}
