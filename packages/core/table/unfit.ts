/** By attnum, how many values did not fit their ClickHouse type. */
export type UnfitCounts = Record<number, number>;

export function addUnfit(...all: UnfitCounts[]): UnfitCounts {
  const sum: UnfitCounts = {};
  for (const [attnum, count] of all.flatMap((counts) => Object.entries(counts)))
    sum[Number(attnum)] = (sum[Number(attnum)] ?? 0) + count;
  return sum;
}

export const totalUnfit = (counts: UnfitCounts): number => Object.values(counts).reduce((sum, count) => sum + count, 0);
