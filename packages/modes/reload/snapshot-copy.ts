// With no key, rows that are read under different snapshots cannot be matched up. So one session holds a snapshot, and
// every chunk is read under that. A row's id comes from its place in the table, so a chunk may be copied twice.
//
// A copy that has lost that session carries on under a new snapshot. The stream brings the rows that were inserted in
// between, so the copy marks each row whose transaction the first snapshot did not see as late. duplicates.ts removes them.

import { hash } from "node:crypto";
import * as z from "zod/mini";
import { flag, numbers, validate } from "../../common/stored.ts";
import { throttleAfterRepeating } from "../../common/throttle.ts";
import { type ChunkReport, copyChunk, copyInChunks } from "../../engine/backfill/chunks.ts";
import { type CopiedRows, copiedRows } from "../../engine/backfill/copied-rows.ts";
import { storedScan } from "../../engine/backfill/scan.ts";
import type { CopyWork, Mode, TimeSlice } from "../../engine/extensions.ts";
import { versionBytes } from "../../engine/stream/position.ts";
import { parseSnapshot } from "../../engine/stream/transactions.ts";
import { nextXid } from "../../postgres/replication/slot.ts";
import { type Cell, type CellHandler, type Chunk, copyCells, scanPages } from "../../postgres/scan/scans.ts";
import { exportSnapshot, type SnapshotView, underOneSnapshot } from "../../postgres/scan/snapshot.ts";
import { type PartitionSize, tableBytes } from "../../postgres/scan/tables.ts";
import { isStale, snapshotRead } from "./reloads.ts";

/** What one snapshot can last for: most of an invocation. */
export const LONGEST_SNAPSHOT_MS = 600_000;

/** More would not fit the state. */
const MOST_OPEN_XIDS = 10_000;

export const loadCheckpoint = z.extend(snapshotRead, {
  unfinished: z.optional(
    z.object({
      scan: storedScan,
      /** The last partition that the snapshot saw, and a digest of the files up to there. */
      highestOid: z.number(),
      files: z.string(),
      /** The transactions below its `xmax` that it did not see, subtransactions too. */
      openXids: numbers,
      resumable: flag,
    }),
  ),
});
type Load = z.infer<typeof loadCheckpoint>;

/** The transactions that ended between the first snapshot and the one that a chunk is read under. */
export interface LateXids {
  xid: number;
  open: number[];
  from: number;
  to: number;
}

/** It travels as JSON. `place` is the partition's among the others. */
export interface SnapshotChunk {
  chunk: Chunk;
  exported: string;
  place: number;
  xid: number;
  late?: LateXids;
}

/** Gives a test for the 32 bits of an id that a row bears. */
export function lateTest({ open, from, to }: LateXids): (xmin: number) => boolean {
  const known = new Set(open.map((xid) => xid >>> 0));
  return (xmin) => (xmin - from) >>> 0 < to - from || known.has(xmin);
}

const ORIGIN_CELLS: Cell[] = ["t.ctid", "t.xmin"].map((sql) => ({ sql, binary: true }));

/** A page holds fewer rows than this. */
const ROWS_PER_PAGE = 2048;

/** From its low end, a row id holds the row's page, its place on that page, its partition's place, and an id of the try. */
function rowWriter({ backfill }: CopyWork, { place, xid, late }: SnapshotChunk, rows: CopiedRows): CellHandler {
  const { inserter, columns, writeCells } = rows;
  const version = versionBytes(backfill.stage.version);
  const [rowId, lateRowId] = [xid, late?.xid ?? 0].map((id) => {
    const bytes = Buffer.alloc(16);
    bytes.writeBigUInt64LE(BigInt(id), 8);
    return bytes;
  }) as [Buffer, Buffer];
  const isLate = late && lateTest(late);
  return (row, cells) => {
    const ctid = cells.starts[columns.length] as number;
    const id = isLate?.(row.readUInt32BE(cells.starts[columns.length + 1] as number)) ? lateRowId : rowId;
    id.writeUInt32LE(row.readUInt32BE(ctid), 0);
    id.writeUInt32LE(place * ROWS_PER_PAGE + row.readUInt16BE(ctid + 4), 4);
    writeCells(row, cells);
    inserter.block.endRowWithId(version, id);
    return inserter.flushIfFull();
  };
}

/** On another connection than the one that holds the snapshot. */
export function copySnapshotChunk(work: CopyWork, part: SnapshotChunk): Promise<ChunkReport> {
  const request = { published: work.published, chunk: part.chunk, exported: part.exported, moreCells: ORIGIN_CELLS };
  return copyChunk(work, (rows) =>
    work.resources.source.yielding((session) =>
      scanPages(session, { ...request, columns: rows.columns }, rowWriter(work, part, rows)),
    ),
  );
}

const copyOwnChunk = (work: CopyWork, view: SnapshotView, part: SnapshotChunk): Promise<ChunkReport> =>
  copyChunk(work, async (rows) => {
    const from = await view.fromPages(part.chunk);
    await copyCells(view.session, [...view.cells, ...ORIGIN_CELLS], from, rowWriter(work, part, rows));
    return "read";
  });

/**
 * Rows that were updated or deleted since the first snapshot can no longer be read as it saw them. So a table that has
 * had such a change starts over, unless it is too large ever to be read under one snapshot.
 */
export function isWorthResuming({ unfinished, readMs }: Load, hasChanged: boolean): boolean {
  if (!unfinished?.resumable) return false;
  const { pagesDone, pagesTotal } = unfinished.scan;
  return pagesDone > 0 && (!hasChanged || (readMs * pagesTotal) / pagesDone > LONGEST_SNAPSHOT_MS);
}

const filesOf = (sizes: PartitionSize[]): string =>
  hash("sha1", sizes.map(({ oid, filenode }) => `${oid}:${filenode}`).join(), "base64");

type Outcome = Awaited<ReturnType<Mode["copy"]>>;

/** Carries on with `earlier` if the table still has the same files. `xid` is new, for the rows or for the late ones. */
async function copyUnder(
  slice: TimeSlice,
  view: SnapshotView,
  { earlier, xid, isLarge }: { earlier: Load | undefined; xid: number; isLarge: boolean },
): Promise<Outcome> {
  const startMs = Date.now();
  const all = await view.partitions();
  const seen = all.filter(({ oid }) => oid <= (earlier?.unfinished?.highestOid ?? 0));
  const resumed = earlier?.unfinished?.files === filesOf(seen) ? earlier : undefined;
  const sizes = resumed ? seen : all;
  const { unfinished, ...read }: Load = resumed
    ? { ...resumed, lateXid: resumed.lateXid ?? xid }
    : { xid, snapshot: view.snapshot, timeMs: view.timeMs, readMs: 0 };
  const resumable = (isLarge && view.openXids.length <= MOST_OPEN_XIDS) || undefined;
  const basis = unfinished ?? {
    highestOid: all.at(-1)?.oid ?? 0,
    files: filesOf(all),
    openXids: resumable ? view.openXids : [],
    resumable,
  };
  const [from, to] = [read.snapshot, view.snapshot].map((text) => parseSnapshot(text).xmax) as [number, number];
  const late = read.lateXid === undefined ? undefined : { xid: read.lateXid, open: basis.openXids, from, to };
  const shared = { exported: await exportSnapshot(view.session), xid: read.xid, late };
  const places = new Map(sizes.map(({ oid }, place) => [oid, place]));
  const soFar = (): Load => ({ ...read, readMs: read.readMs + Date.now() - startMs });

  const outcome = await copyInChunks(slice, {
    sizes,
    scan: unfinished?.scan,
    copy(chunk) {
      const part: SnapshotChunk = { ...shared, chunk, place: places.get(chunk.partition) as number };
      return slice.onWorker(() => copyOwnChunk(slice, view, part), part);
    },
    checkpointOf: (scan): Load => ({ ...soFar(), unfinished: { ...basis, scan } }),
    isOver: () => slice.timeLeftMs() < 0,
  });
  if (outcome === "done") await slice.save({ checkpoint: soFar() });
  return outcome;
}

async function copyWithOwnWorker(slice: TimeSlice, saved: Load | undefined): Promise<Outcome> {
  const { resources, table, target, published } = slice;
  const { source, tuning } = resources;
  const earlier = saved && isWorthResuming(saved, isStale(table)) ? saved : undefined;
  const isLarge = (await source.session((session) => tableBytes(session, table.oid))) > tuning.chunkBytes;
  const xid = await source.session(nextXid);
  const { columns } = copiedRows(resources, target);
  const request = { published, columns, timeoutMs: slice.timeLeftMs() + tuning.marginMs / 3, listsOpen: isLarge };
  const startMs = Date.now();
  try {
    return (
      (await underOneSnapshot(source, request, (view) => copyUnder(slice, view, { earlier, xid, isLarge }))) ?? "later"
    );
  } catch (error) {
    // All that it has read will be read again.
    if (!isLarge || isStale(table)) slice.throttle(throttleAfterRepeating(Date.now() - startMs));
    throw error;
  }
}

export const copyUnderSnapshot: Mode["copy"] = async (slice) => {
  const saved = validate(z.optional(loadCheckpoint), slice.progress.checkpoint);
  if (saved && !saved.unfinished) return "done";
  return slice.keepingWorker(async () => (slice.timeLeftMs() < 0 ? "later" : copyWithOwnWorker(slice, saved)));
};
