import type { ColumnWriter } from "../../clickhouse/encode/block.ts";
import { type Problem, toProblem } from "../../core/errors.ts";
import { versionBytes } from "../../core/stream/position.ts";
import type { Tuple } from "../../core/stream/tuple.ts";
import type { Chunk } from "../../core/table/copy-progress.ts";
import { type Layout, liveColumns } from "../../core/table/layout.ts";
import type { UnfitCounts } from "../../core/table/unfit.ts";
import { tookTooLong } from "../../postgres/connection/errors.ts";
import { scanPages } from "../../postgres/scan/scans.ts";
import { Inserter } from "../inserter.ts";
import { publishedOf } from "../published.ts";
import type { Runtime } from "../runtime.ts";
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

/** Returns a function that writes the cells of a row that was read with the layout's live columns. */
export function cellWriter({ block }: Inserter, { columns }: Layout): (row: Buffer, cells: Tuple) => void {
  const [live, dropped] = [false, true].map((gone) =>
    block.writers.filter((_, index) => columns[index]?.dropped === gone),
  ) as [ColumnWriter[], ColumnWriter[]];
  return (row, { starts, ends }) => {
    for (let cell = 0; cell < live.length; cell++) {
      const [writer, start] = [live[cell] as ColumnWriter, starts[cell] as number];
      if (start < 0) writer.writeNull();
      else writer.write(row, start, ends[cell] as number);
    }
    for (const writer of dropped) writer.writeNull();
  };
}

/** As a rule a chunk fits one insert, which then starts only after its lock in Postgres is released. */
async function readAndInsert(runtime: Runtime, open: OpenJob, chunk: Chunk): Promise<ChunkReport> {
  const { replica, table, job, identity } = open;
  const inserter = new Inserter(runtime, table);
  const [writeCells, version, startMs] = [cellWriter(inserter, table.layout), versionBytes(job.version), Date.now()];
  const published = publishedOf(runtime.settings, replica, identity);
  const { found, readMs } = await inserter.run(async () => ({
    found: await runtime.source.yielding((session) =>
      scanPages(session, published, chunk, liveColumns(table.layout), (row, cells) => {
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
