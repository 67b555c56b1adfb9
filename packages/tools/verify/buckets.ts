import type { Checksums } from "./checksums.ts";

export interface Sides {
  source: Checksums;
  target: Checksums;
}

/** Buckets whose checksums differ, and about how many rows they hold. */
export interface BucketGroup {
  buckets: number[];
  rows: number;
}

type Totals = Map<number, { rows: number; sum: bigint }>;

/** Reads both databases at once. It fails only when both have stopped, so that no scan outlives the call. */
export async function onBothSides<T>(
  sides: Sides,
  work: (side: Checksums, name: keyof Sides) => Promise<T>,
): Promise<[T, T]> {
  const both = [work(sides.source, "source"), work(sides.target, "target")] as const;
  await Promise.allSettled(both);
  return Promise.all(both);
}

/** Adds up both sides, and returns the buckets that differ in groups of about `groupRows` rows. */
export async function compareBuckets(
  sides: Sides,
  groupRows: number,
  progress: (rows: number) => void,
): Promise<{ rows: number; groups: BucketGroup[] }> {
  let sourceRows = 0;
  const [source, target] = await onBothSides(sides, async (side, name) => {
    const totals: Totals = new Map();
    for await (const sums of side.sums()) {
      for (const { bucket, rows, sum } of sums) {
        const before = totals.get(bucket) ?? { rows: 0, sum: 0n };
        totals.set(bucket, { rows: before.rows + rows, sum: before.sum + BigInt(sum) });
        if (name === "source") sourceRows += rows;
      }
      if (name === "source") progress(sourceRows);
    }
    return totals;
  });

  const groups: BucketGroup[] = [];
  for (const bucket of new Set([...source.keys(), ...target.keys()])) {
    const [ours, theirs] = [source.get(bucket), target.get(bucket)];
    if (ours?.rows === theirs?.rows && ours?.sum === theirs?.sum) continue;
    const rows = Math.max(ours?.rows ?? 0, theirs?.rows ?? 0);
    const group = groups.at(-1);
    if (group && group.rows + rows <= groupRows) {
      group.buckets.push(bucket);
      group.rows += rows;
    } else groups.push({ buckets: [bucket], rows });
  }
  return { rows: sourceRows, groups };
}
