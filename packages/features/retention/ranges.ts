// Rows that only ClickHouse holds: those of a partition that has left, and those from before an ignored TRUNCATE.

import { type Bound, type Bounded, encloses, join, mayClaim } from "../../engine/catalog/bounds.ts";
import { latest, type Position } from "../../engine/stream/position.ts";

/** The rows that are within some bounds, and older than some version. */
export interface RowRange extends Bounded {
  before: Position;
  /** Whether they left Postgres with their partition, or were truncated. */
  cause: "departure" | "truncate";
  /** What happened, in words. */
  note: string;
}

export interface Partition extends Bounded {
  oid: number;
  name: string;
}

/** The bounds of a leaf that comes, goes or is emptied. They are exact too if none of the `others` shares them. */
export const boundsAmong = ({ bounds, exact }: Partition, others: Partition[]): Bounded => ({
  bounds,
  exact: exact || !others.some((other) => encloses(bounds, other.bounds)),
});

export const departureOf = (leaf: Partition, staying: Partition[], before: Position): RowRange => ({
  ...boundsAmong(leaf, staying),
  before,
  cause: "departure",
  note: `partition ${leaf.name} was dropped or detached`,
});

export const truncationOf = (leaf: Partition, untouched: Partition[], before: Position): RowRange => ({
  ...boundsAmong(leaf, untouched),
  before,
  cause: "truncate",
  note: `partition ${leaf.name} seems to have been truncated`,
});

/**
 * Adds a region, joined with any that it touches, so that daily drops do not pile up. Joining raises a region's
 * version, and so is not done where one of `leaves` has since put live rows into it.
 */
export function withRegion(regions: RowRange[], region: RowRange, leaves: Partition[]): RowRange[] {
  for (const other of regions) {
    const bounds = other.cause === region.cause && other.exact === region.exact && join(other.bounds, region.bounds);
    if (!bounds) continue;
    const same = encloses(other.bounds, region.bounds);
    if (!same && leaves.some((leaf) => mayClaim(leaf.bounds, bounds))) continue;
    const note = same ? region.note : `${region.note.replace(/, as were others$/, "")}, as were others`;
    const rest = regions.filter((each) => each !== other);
    return withRegion(rest, { ...region, bounds, note, before: latest(other.before, region.before) }, leaves);
  }
  return [...regions, region];
}

/** What a new partition covers again is retained no more. `reclaimed` are those rows. */
export function coverAgain(retained: RowRange[], partition: Bounded): { retained: RowRange[]; reclaimed: RowRange[] } {
  const claimed = retained.filter(
    ({ cause, bounds }) => partition.exact && cause === "departure" && mayClaim(partition.bounds, bounds),
  );
  return {
    retained: retained.filter((region) => !(claimed.includes(region) && encloses(partition.bounds, region.bounds))),
    reclaimed: claimed.map((region) => ({ ...region, bounds: [...region.bounds, ...partition.bounds] })),
  };
}

/** The bounds of all that no leaf holds, given leaves that share their first `level` bounds. */
function gapsBetween(leaves: Partition[], level: number): Bound[][] {
  if (leaves.some(({ bounds }) => bounds.length <= level)) return [];
  const groups = [...Map.groupBy(leaves, ({ bounds }) => JSON.stringify(bounds[level])).values()];
  const own = groups.map(([leaf]) => leaf?.bounds[level] as Bound);
  const siblings = own.filter((bound) => bound.kind !== "default");
  const below = groups.flatMap((group, place) =>
    gapsBetween(group, level + 1).map((rest) => [own[place] as Bound, ...rest]),
  );
  return siblings.length > 0 ? [[{ kind: "default", siblings }], ...below] : below;
}

/** For a table whose history is not known: whatever lies outside its partitions was retained. */
export function outsideOf(leaves: Partition[], before: Position): RowRange[] {
  const note = "partitions were dropped or detached before walhouse lost its state";
  return gapsBetween(leaves, 0).map((bounds) => ({ bounds, exact: true, before, cause: "departure", note }));
}
