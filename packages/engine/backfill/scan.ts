// How a table is cut into chunks of pages, and which of those have been copied.

import * as z from "zod/mini";
import type { Chunk } from "../../postgres/scan/scans.ts";
import type { PartitionSize } from "../../postgres/scan/tables.ts";

/** From the first page up to, but not including, the second. */
const pageRange = z.tuple([z.number(), z.number()]);
export type PageRange = z.infer<typeof pageRange>;

const partitionScan = z.object({
  oid: z.number(),
  filenode: z.number(),
  pagesPerChunk: z.number(),
  /** In order. */
  remaining: z.array(pageRange),
});
export type PartitionScan = z.infer<typeof partitionScan>;

/**
 * How far a backfill has read. It takes up partitions in the order of their OIDs and keeps only those that it is working
 * on, so its size does not depend on their number.
 */
export const storedScan = z.object({
  partitions: z.array(partitionScan),
  /** The last partition that was taken up. */
  lastOid: z.number(),
  pagesDone: z.number(),
  pagesTotal: z.number(),
});
export type Scan = z.infer<typeof storedScan>;

export const pagesIn = (ranges: PageRange[]): number => ranges.reduce((sum, [from, to]) => sum + to - from, 0);

/** Below this, a chunk's statements cost more than its rows. */
const SMALL_CHUNK_BYTES = 4 * 1024 * 1024;

/** Two chunks for each connection, so that reads overlap with inserts. More would only give ClickHouse parts to merge. */
export function chunkBytesFor(sizes: PartitionSize[], connections: number, most: number): number {
  const share = sizes.reduce((sum, { bytes }) => sum + bytes, 0) / (2 * connections);
  return Math.min(most, Math.max(Math.ceil(share), SMALL_CHUNK_BYTES));
}

/** By the partition's average. Pages that point to large values hold far more, so a chunk shrinks when it is slow. */
export const largestChunk = ({ pages, bytes }: PartitionSize, chunkBytes: number): number =>
  Math.max(1, Math.ceil((pages * chunkBytes) / Math.max(bytes, 1)));

/** Pages that are added later hold only rows written since the copy began, and the stream brings those. */
function planPartition(size: PartitionSize, chunkBytes: number): PartitionScan {
  const { oid, filenode, pages } = size;
  return { oid, filenode, pagesPerChunk: largestChunk(size, chunkBytes), remaining: pages > 0 ? [[0, pages]] : [] };
}

const isUnfinished = (partition: PartitionScan): boolean => partition.remaining.length > 0;

/**
 * Squares a scan with the partitions that the table has now, given in the order of their OIDs. It starts over on a partition
 * that was rewritten, and lets go of one that has left. `upcoming` are the partitions that it has yet to take up.
 */
export function resumeScan(
  previous: Scan | undefined,
  sizes: PartitionSize[],
  chunkBytes: number,
): { scan: Scan; upcoming: PartitionScan[] } {
  const { lastOid = 0, pagesDone = 0 } = previous ?? {};
  const begun = new Map(previous?.partitions.map((partition) => [partition.oid, partition]));
  const partitions = sizes
    .flatMap((size) => {
      const partition = begun.get(size.oid);
      return partition ? [partition.filenode === size.filenode ? partition : planPartition(size, chunkBytes)] : [];
    })
    .filter(isUnfinished);
  const upcoming = sizes
    .flatMap((size) => (size.oid > lastOid ? [planPartition(size, chunkBytes)] : []))
    .filter(isUnfinished);
  const pagesLeft = pagesIn([...partitions, ...upcoming].flatMap((partition) => partition.remaining));
  return { scan: { partitions, lastOid, pagesDone, pagesTotal: pagesDone + pagesLeft }, upcoming };
}

export const takeUp = (scan: Scan, partition: PartitionScan): Scan => ({
  ...scan,
  partitions: [...scan.partitions, partition],
  lastOid: partition.oid,
});

function without(ranges: PageRange[], [start, end]: PageRange): PageRange[] {
  return ranges
    .flatMap(([from, to]): PageRange[] => [
      [from, Math.min(to, start)],
      [Math.max(from, end), to],
    ])
    .filter(([from, to]) => from < to);
}

/** The first chunk that is neither done nor being read. */
export function nextChunk({ partitions }: Scan, reading: Chunk[]): Chunk | undefined {
  for (const { oid, filenode, pagesPerChunk, remaining } of partitions) {
    const [free] = reading.reduce(
      (ranges, chunk) => (chunk.partition === oid ? without(ranges, chunk.pages) : ranges),
      remaining,
    );
    if (free) return { partition: oid, filenode, pages: [free[0], Math.min(free[1], free[0] + pagesPerChunk)] };
  }
  return undefined;
}

export const withChunkSize = (scan: Scan, oid: number, pagesPerChunk: number): Scan => ({
  ...scan,
  partitions: scan.partitions.map((partition) => (partition.oid === oid ? { ...partition, pagesPerChunk } : partition)),
});

export function markDone(scan: Scan, chunk: Chunk): Scan {
  const partitions = scan.partitions
    .map((partition) =>
      partition.oid === chunk.partition
        ? { ...partition, remaining: without(partition.remaining, chunk.pages) }
        : partition,
    )
    .filter(isUnfinished);
  return { ...scan, partitions, pagesDone: scan.pagesDone + pagesIn([chunk.pages]) };
}
