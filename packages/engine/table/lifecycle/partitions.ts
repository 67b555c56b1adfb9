// Partitions come, go and are emptied with no message in the stream.

import {
  boundsAmong,
  coverAgain,
  departureOf,
  type Partition,
  type RowRange,
  truncationOf,
  withRegion,
} from "../../../features/retention/ranges.ts";
import { withheldAttnums } from "../../../features/withholding/column-rules.ts";
import { needReload, noteModified, restartUnfinished } from "../../../modes/reload/reloads.ts";
import { type Bounded, encloses, isDefault, mayClaim, testable } from "../../catalog/bounds.ts";
import type { SourceTable } from "../../catalog/catalog.ts";
import { justAfter, type Position } from "../../stream/position.ts";
import { copiesOf, refreshNeedOf, targetOf } from "../table-state.ts";
import { withSweep } from "../target-table.ts";
import { needRefresh, queuePartitionCopy } from "./backfills.ts";
import type { Draft } from "./draft.ts";

export function leavesOf(source: SourceTable): Partition[] {
  const withheld = withheldAttnums(source);
  return source.leaves.map(({ oid, name, bounds, exact }) => testable({ oid, name, bounds, exact }, withheld));
}

const without = (leaves: Partition[], others: Partition[]): Partition[] => {
  const oids = new Set(others.map(({ oid }) => oid));
  return leaves.filter(({ oid }) => !oids.has(oid));
};

/** The default partitions that may have taken rows within some bounds, since the partition for those has left. */
const defaultsCovering = (departed: Bounded[], leaves: Partition[]): Partition[] =>
  leaves.filter(({ bounds }) => {
    const above = bounds.filter(({ kind }) => kind !== "default");
    return isDefault(bounds) && departed.some((leaf) => encloses(above, leaf.bounds));
  });

function retain(draft: Draft, region: RowRange, leaves: Partition[]): void {
  const { retained, phase, keyless } = draft.replica;
  // With no key, a first copy starts over in a new table. Readers saw none of its rows, so there are none to keep.
  const target = targetOf(draft.replica);
  if (keyless && target?.uuid && !target.filled && !target.predecessor) return;
  // Joined, an older region would take in the live rows that a default partition has got since. A reload would double them.
  const staysApart = keyless && region.cause === "departure" && defaultsCovering([region], leaves).length > 0;
  draft.set({ retained: staysApart ? [...retained, region] : withRegion(retained, region, leaves) });
  // The sweep at the end of the copy could no longer tell stale rows from these.
  const hasEarlierRows = phase.kind === "copying" && (phase.target.filled || phase.target.predecessor);
  if (!region.exact && hasEarlierRows) needRefresh(draft, `${region.note} during a copy`);
}

function discard(draft: Draft, region: RowRange): void {
  if (region.exact) draft.set({ discards: withRegion(draft.replica.discards, region, []) });
  else needRefresh(draft, `${region.note}, and its rows cannot be told by their values`);
}

/**
 * With no key, a partition cannot be copied alone. A new one needs no copy, unless a discard would take its rows. The
 * reload waits for its share of the time, unless a discard would take live rows meanwhile.
 */
function reloadAfter(
  draft: Draft,
  regions: RowRange[],
  needCopy: Partition[],
  added: Partition[],
  revision: Position,
): void {
  if (regions[0]) restartUnfinished(draft, regions[0].note);
  const { discards } = draft.replica;
  const [leaf] = [...needCopy, ...added.filter(({ bounds }) => discards.some((each) => mayClaim(bounds, each.bounds)))];
  if (leaf && discards.length > 0) needReload(draft, `partition ${leaf.name} cannot be copied alone`);
  else if (leaf) noteModified(draft, revision);
}

interface LeafChanges extends Record<"added" | "departed" | "kept" | "emptied", Partition[]> {
  /** The rows that have left Postgres with all this. */
  regions: RowRange[];
}

function diffLeaves({ replica, context }: Draft, source: SourceTable, leaves: Partition[]): LeafChanges {
  const { revision, keyless } = source;
  const [added, departed] = [without(leaves, replica.leaves), without(replica.leaves, leaves)];
  const kept = without(leaves, added);
  const since = (event: "replacedAt" | "prefilledAt"): Set<number> =>
    new Set(source.leaves.flatMap((leaf) => ((leaf[event] ?? "") > replica.revision ? leaf.oid : [])));
  const [replaced, prefilled] = [since("replacedAt"), since("prefilledAt")];
  // A migration that rewrites the table replaces the rows of every partition.
  const isRewritten = refreshNeedOf(replica) && kept.every(({ oid }) => replaced.has(oid));
  const emptied = isRewritten ? [] : kept.filter(({ oid }) => replaced.has(oid));
  const untouched = without(kept, emptied);
  // A region may take in live rows that came just after the change. A copy replaces those by their key. With no key
  // they would be there twice, so the region ends with the changes that are known to be older.
  const couldDouble = keyless !== undefined && source.droppedPartitions === "keep";
  const beforeLiveRows = couldDouble ? justAfter(replica.parked?.from ?? context.cursor) : revision;
  const regions = [
    ...departed.map((leaf) =>
      departureOf(leaf, untouched, defaultsCovering([leaf], kept).length > 0 ? beforeLiveRows : revision),
    ),
    ...emptied.map((leaf): RowRange => {
      const region = truncationOf(leaf, untouched, beforeLiveRows);
      // If it was only rewritten, all these rows are live.
      const note = `partition ${leaf.name} was rewritten, or truncated and filled again at once`;
      return couldDouble && prefilled.has(leaf.oid) ? { ...region, exact: false, note } : region;
    }),
  ];
  return { added, departed, kept, emptied, regions };
}

export function followPartitions(draft: Draft, source: SourceTable): void {
  const [{ revision, invalidated }, leaves] = [source, leavesOf(source)];
  const { added, departed, kept, emptied, regions } = diffLeaves(draft, source, leaves);
  const deleting = source.droppedPartitions === "delete";
  for (const region of regions) {
    if (deleting) discard(draft, region);
    else retain(draft, region, leaves);
  }
  for (const leaf of added) {
    const { retained, reclaimed } = coverAgain(draft.replica.retained, boundsAmong(leaf, kept));
    draft.set({ retained, discards: [...draft.replica.discards, ...reclaimed] });
  }
  // A spell as an unlogged table looks like a truncation, and the stream lacks what was written during it.
  const needCopy = [...emptied, ...(deleting ? defaultsCovering(departed, kept) : [])];
  if (source.keyless) reloadAfter(draft, regions, needCopy, added, revision);
  else
    queuePartitionCopy(draft, [...new Set([...added, ...needCopy].map(({ oid }) => oid))], revision, invalidated.xid);
  draft.reportSchemaChanges([
    ...added.map((leaf) => `partition ${leaf.name} was added`),
    ...regions.map(({ note }) => `${note}; its rows are ${deleting ? "deleted" : "kept"}`),
  ]);
}

/** Discarded rows go once the stream has brought the last of them, and copies have put back those that Postgres has. */
export function sweepDiscards(draft: Draft): void {
  const { replica, context } = draft;
  const { discards, parked, phase } = replica;
  const due = discards.length > 0 && discards.every(({ before }) => before <= context.cursor);
  if (!due || parked || copiesOf(replica).length > 0 || phase.kind === "needs-rebuild" || !targetOf(replica)) return;
  draft.changeTarget((target) => withSweep(target, { discards }, context.newId()));
  draft.set({ discards: [] });
}
