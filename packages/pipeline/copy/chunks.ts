import type { ColumnWriter } from "../../clickhouse/encode/block.ts";
import type { LeafProgress } from "../../core/state.ts";
import { type Position, versionBytes } from "../../core/stream/position.ts";
import { liveColumns } from "../../core/table/layout.ts";
import type { TargetTable } from "../../core/table/replica.ts";
import { scanPages } from "../../postgres/scan/scans.ts";
import type { LeafSize } from "../../postgres/scan/tables.ts";
import { Inserter } from "../inserter.ts";
import type { Runtime } from "../runtime.ts";

/** Pages that are added later hold only rows written since the copy began, and the stream brings those. */
export function planLeaf({ oid, filenode, pages, bytes }: LeafSize, chunkBytes: number): LeafProgress {
  const pagesPerChunk = Math.max(1, Math.floor((pages * chunkBytes) / Math.max(bytes, 1)));
  return { oid, filenode, pagesPerChunk, chunks: Math.ceil(pages / pagesPerChunk), next: 0, ahead: [] };
}

export function* chunksLeft(leaves: LeafProgress[]): Generator<{ leaf: LeafProgress; chunk: number }> {
  for (const leaf of leaves)
    for (let chunk = leaf.next; chunk < leaf.chunks; chunk++)
      if (chunk >= leaf.next && !leaf.ahead.includes(chunk)) yield { leaf, chunk };
}

export function markDone(leaf: LeafProgress, chunk: number): void {
  const done = new Set([...leaf.ahead, chunk]);
  while (done.delete(leaf.next)) leaf.next++;
  leaf.ahead = [...done];
}

export interface Chunk {
  root: number;
  table: TargetTable;
  version: Position;
  leaf: LeafProgress;
  chunk: number;
}

export interface Copied {
  outcome: Awaited<ReturnType<typeof scanPages>>;
  rows: number;
  unfit: Record<number, number>;
}

/** As a rule a chunk fits one insert, which then starts only after its lock in Postgres is released. */
export async function copyChunk(runtime: Runtime, { root, table, version, leaf, chunk }: Chunk): Promise<Copied> {
  const inserter = new Inserter(runtime, table);
  const { block } = inserter;
  const { columns } = table.layout;
  const [live, dropped] = [false, true].map((gone) =>
    block.writers.filter((_, index) => columns[index]?.dropped === gone),
  ) as [ColumnWriter[], ColumnWriter[]];
  const bytes = versionBytes(version);
  const range = {
    root,
    leaf: leaf.oid,
    filenode: leaf.filenode,
    fromPage: chunk * leaf.pagesPerChunk,
    toPage: (chunk + 1) * leaf.pagesPerChunk,
  };
  const outcome = await inserter.run(() =>
    runtime.source.session((session) =>
      scanPages(session, range, liveColumns(table.layout), (row, { starts, ends }) => {
        for (let cell = 0; cell < live.length; cell++) {
          const [writer, start] = [live[cell] as ColumnWriter, starts[cell] as number];
          if (start < 0) writer.writeNull();
          else writer.write(row, start, ends[cell] as number);
        }
        for (const writer of dropped) writer.writeNull();
        block.endRow(bytes, false);
        return inserter.flushIfFull();
      }),
    ),
  );
  return { outcome, rows: inserter.rows, unfit: inserter.unfit };
}
