import type { ColumnWriter } from "../../clickhouse/encode/block.ts";
import { versionBytes } from "../../core/stream/position.ts";
import type { Tuple } from "../../core/stream/tuple.ts";
import type { Chunk } from "../../core/table/copy-progress.ts";
import { type Layout, liveColumns } from "../../core/table/layout.ts";
import type { UnfitCounts } from "../../core/table/unfit.ts";
import { scanPages } from "../../postgres/scan/scans.ts";
import { Inserter } from "../inserter.ts";
import { publishedOf } from "../published.ts";
import type { Runtime } from "../runtime.ts";
import type { OpenJob } from "./jobs.ts";

export interface Copied {
  outcome: Awaited<ReturnType<typeof scanPages>>;
  /** How long it held its lock. */
  readMs: number;
  rows: number;
  unfit: UnfitCounts;
}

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
export async function copyChunk(
  runtime: Runtime,
  { replica, table, job, identity }: OpenJob,
  chunk: Chunk,
): Promise<Copied> {
  const inserter = new Inserter(runtime, table);
  const [writeCells, version, startMs] = [cellWriter(inserter, table.layout), versionBytes(job.version), Date.now()];
  const published = publishedOf(runtime.settings, replica, identity);
  const read = await inserter.run(async () => {
    const outcome = await runtime.source.yielding((session) =>
      scanPages(session, published, chunk, liveColumns(table.layout), (row, cells) => {
        writeCells(row, cells);
        inserter.block.endRow(version, false);
        return inserter.flushIfFull();
      }),
    );
    return { outcome, readMs: Date.now() - startMs };
  });
  return { ...read, rows: inserter.rows, unfit: inserter.unfit };
}
