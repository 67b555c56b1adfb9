// Each chunk of a table with a key is read under a short snapshot of its own.

import * as z from "zod/mini";
import { validate } from "../../common/stored.ts";
import { type ChunkReport, copyChunk, copyInChunks } from "../../engine/backfill/chunks.ts";
import { storedScan } from "../../engine/backfill/scan.ts";
import type { CopyWork, Mode } from "../../engine/extensions.ts";
import { versionBytes } from "../../engine/stream/position.ts";
import { type Chunk, scanPages } from "../../postgres/scan/scans.ts";
import { partitionSizes } from "../../postgres/scan/tables.ts";

export function copyKeyedChunk(work: CopyWork, chunk: Chunk): Promise<ChunkReport> {
  const { resources, published, backfill } = work;
  const version = versionBytes(backfill.stage.version);
  return copyChunk(work, ({ inserter, columns, writeCells }) =>
    resources.source.yielding((session) =>
      scanPages(session, { published, chunk, columns }, (row, cells) => {
        writeCells(row, cells);
        inserter.block.endRow(version, false);
        return inserter.flushIfFull();
      }),
    ),
  );
}

export const copyKeyed: Mode["copy"] = async (slice) => {
  const { resources, table, backfill } = slice;
  const only = backfill.rows.kind === "partitions" ? backfill.rows.oids : undefined;
  return copyInChunks(slice, {
    sizes: await resources.source.session((session) => partitionSizes(session, table.oid, only)),
    scan: validate(z.optional(storedScan), slice.progress.checkpoint),
    copy: (chunk) => slice.onWorker(() => copyKeyedChunk(slice, chunk), chunk),
    checkpointOf: (scan) => scan,
    isOver: () => slice.isOver(),
  });
};
