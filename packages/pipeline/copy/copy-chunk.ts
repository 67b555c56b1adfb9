import type { ColumnWriter } from "../../clickhouse/encode/block.ts";
import { versionBytes } from "../../core/stream/position.ts";
import type { Chunk } from "../../core/table/copy-progress.ts";
import { liveColumns } from "../../core/table/layout.ts";
import type { UnfitCounts } from "../../core/table/unfit.ts";
import { scanPages } from "../../postgres/scan/scans.ts";
import { Inserter } from "../inserter.ts";
import type { Runtime } from "../runtime.ts";
import type { OpenJob } from "./jobs.ts";

export interface Copied {
  outcome: Awaited<ReturnType<typeof scanPages>>;
  /** How long it held its lock. */
  readMs: number;
  rows: number;
  unfit: UnfitCounts;
}

/** As a rule a chunk fits one insert, which then starts only after its lock in Postgres is released. */
export async function copyChunk(
  runtime: Runtime,
  { replica, table, job, identity }: OpenJob,
  chunk: Chunk,
): Promise<Copied> {
  const inserter = new Inserter(runtime, table);
  const { block } = inserter;
  const { columns } = table.layout;
  const [live, dropped] = [false, true].map((gone) =>
    block.writers.filter((_, index) => columns[index]?.dropped === gone),
  ) as [ColumnWriter[], ColumnWriter[]];
  const version = versionBytes(job.version);
  const startMs = Date.now();
  const read = await inserter.run(() =>
    runtime.source
      .yielding((session) =>
        scanPages(
          session,
          { pipe: runtime.settings.name, oid: replica.oid, identity },
          chunk,
          liveColumns(table.layout),
          (row, { starts, ends }) => {
            for (let cell = 0; cell < live.length; cell++) {
              const [writer, start] = [live[cell] as ColumnWriter, starts[cell] as number];
              if (start < 0) writer.writeNull();
              else writer.write(row, start, ends[cell] as number);
            }
            for (const writer of dropped) writer.writeNull();
            block.endRow(version, false);
            return inserter.flushIfFull();
          },
        ),
      )
      .then((outcome) => ({ outcome, readMs: Date.now() - startMs })),
  );
  return { ...read, rows: inserter.rows, unfit: inserter.unfit };
}
