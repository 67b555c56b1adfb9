// How a table with a key is cut into chunks of pages, and which of those have been copied.

/** From the first page up to, but not including, the second. */
export type PageRange = [from: number, to: number];

export interface PartitionSize {
  oid: number;
  filenode: number;
  pages: number;
  /** With TOAST. */
  bytes: number;
}

export interface PartitionScan {
  oid: number;
  filenode: number;
  pagesPerChunk: number;
  /** In order. */
  remaining: PageRange[];
}

/**
 * How far a copy has read. It takes up leaves in the order of their OIDs and keeps only those that it is working on,
 * so its size does not depend on the number of partitions.
 */
export interface Scan {
  leaves: PartitionScan[];
  /** The last leaf that was taken up. */
  lastOid: number;
  pagesDone: number;
  pagesTotal: number;
}

export interface Chunk {
  leaf: number;
  filenode: number;
  pages: PageRange;
}

export const pagesIn = (ranges: PageRange[]): number => ranges.reduce((sum, [from, to]) => sum + to - from, 0);

/** Below this, a chunk's statements cost more than its rows. */
const SMALL_CHUNK_BYTES = 4 * 1024 * 1024;

/** Two chunks for each connection, so that reads overlap with inserts. More would only give ClickHouse parts to merge. */
export function chunkBytesFor(sizes: PartitionSize[], connections: number, most: number): number {
  const share = sizes.reduce((sum, { bytes }) => sum + bytes, 0) / (2 * connections);
  return Math.min(most, Math.max(Math.ceil(share), SMALL_CHUNK_BYTES));
}

/** By the leaf's average. Pages that point to large values hold far more, so a chunk shrinks when it is slow. */
export const largestChunk = ({ pages, bytes }: PartitionSize, chunkBytes: number): number =>
  Math.max(1, Math.ceil((pages * chunkBytes) / Math.max(bytes, 1)));

/** Pages that are added later hold only rows written since the copy began, and the stream brings those. */
function planLeaf(size: PartitionSize, chunkBytes: number): PartitionScan {
  const { oid, filenode, pages } = size;
  return { oid, filenode, pagesPerChunk: largestChunk(size, chunkBytes), remaining: pages > 0 ? [[0, pages]] : [] };
}

const isUnfinished = (leaf: PartitionScan): boolean => leaf.remaining.length > 0;

/**
 * Squares a scan with the leaves that the table has now, given in the order of their OIDs. It starts over on a leaf
 * that was rewritten, and lets go of one that has left. `upcoming` are the leaves that it has yet to take up.
 */
export function resumeScan(
  previous: Scan | undefined,
  sizes: PartitionSize[],
  chunkBytes: number,
): { scan: Scan; upcoming: PartitionScan[] } {
  const { lastOid = 0, pagesDone = 0 } = previous ?? {};
  const begun = new Map(previous?.leaves.map((leaf) => [leaf.oid, leaf]));
  const leaves = sizes
    .flatMap((size) => {
      const leaf = begun.get(size.oid);
      return leaf ? [leaf.filenode === size.filenode ? leaf : planLeaf(size, chunkBytes)] : [];
    })
    .filter(isUnfinished);
  const upcoming = sizes
    .flatMap((size) => (size.oid > lastOid ? [planLeaf(size, chunkBytes)] : []))
    .filter(isUnfinished);
  const pagesLeft = pagesIn([...leaves, ...upcoming].flatMap((leaf) => leaf.remaining));
  return { scan: { leaves, lastOid, pagesDone, pagesTotal: pagesDone + pagesLeft }, upcoming };
}

export const takeUp = (scan: Scan, leaf: PartitionScan): Scan => ({
  ...scan,
  leaves: [...scan.leaves, leaf],
  lastOid: leaf.oid,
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
export function nextChunk({ leaves }: Scan, reading: Chunk[]): Chunk | undefined {
  for (const { oid, filenode, pagesPerChunk, remaining } of leaves) {
    const [free] = reading.reduce(
      (ranges, chunk) => (chunk.leaf === oid ? without(ranges, chunk.pages) : ranges),
      remaining,
    );
    if (free) return { leaf: oid, filenode, pages: [free[0], Math.min(free[1], free[0] + pagesPerChunk)] };
  }
  return undefined;
}

export const withChunkSize = (scan: Scan, oid: number, pagesPerChunk: number): Scan => ({
  ...scan,
  leaves: scan.leaves.map((leaf) => (leaf.oid === oid ? { ...leaf, pagesPerChunk } : leaf)),
});

export function markDone(scan: Scan, chunk: Chunk): Scan {
  const leaves = scan.leaves
    .map((leaf) => (leaf.oid === chunk.leaf ? { ...leaf, remaining: without(leaf.remaining, chunk.pages) } : leaf))
    .filter(isUnfinished);
  return { ...scan, leaves, pagesDone: scan.pagesDone + pagesIn([chunk.pages]) };
}
