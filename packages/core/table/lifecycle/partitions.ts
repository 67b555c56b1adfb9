// Partitions come, go and are emptied with no message in the stream.
import type { SourceTable } from "../../catalog/catalog.ts";
import { withheldAttnums } from "../../catalog/column-rules.ts";
import { justAfter } from "../../stream/position.ts";
import { encloses, isDefault, mayClaim, testable } from "../bounds.ts";
import { copiesOf, refreshNeedOf, targetOf } from "../replica.ts";
import { boundsAmong, coverAgain, departureOf, type Leaf, type Region, truncationOf, withRegion } from "../retained.ts";
import { withSweep } from "../target-table.ts";
import { needRefresh, queuePartitionCopy } from "./copies.ts";
import type { Draft } from "./draft.ts";
import { needReload, restartUnfinished } from "./reloads.ts";

export function leavesOf(source: SourceTable): Leaf[] {
  const withheld = withheldAttnums(source);
  return source.leaves.map(({ oid, name, bounds, exact }) => testable({ oid, name, bounds, exact }, withheld));
}

const without = (leaves: Leaf[], others: Leaf[]): Leaf[] => {
  const oids = new Set(others.map(({ oid }) => oid));
  return leaves.filter(({ oid }) => !oids.has(oid));
};

function retain(draft: Draft, region: Region, leaves: Leaf[]): void {
  const { retained, phase } = draft.replica;
  draft.set({ retained: withRegion(retained, region, leaves) });
  // The sweep at the end of the copy could no longer tell stale rows from these.
  const hasEarlierRows = phase.kind === "copying" && (phase.target.filled || phase.target.predecessor);
  if (!region.exact && hasEarlierRows) needRefresh(draft, `${region.note} during a copy`);
}

function discard(draft: Draft, region: Region): void {
  if (region.exact) draft.set({ discards: withRegion(draft.replica.discards, region, []) });
  else needRefresh(draft, `${region.note}, and its rows cannot be told by their values`);
}

/** The default partitions that may have taken rows in a departed partition's range since it left. */
const heirsOf = (departed: Leaf[], leaves: Leaf[]): Leaf[] =>
  leaves.filter(({ bounds }) => {
    const above = bounds.filter(({ kind }) => kind !== "default");
    return isDefault(bounds) && departed.some((leaf) => encloses(above, leaf.bounds));
  });

/** With no key, a partition cannot be copied alone. A new one needs no copy, unless a discard would take its rows. */
function reloadAfter(draft: Draft, regions: Region[], doubtful: Leaf[], added: Leaf[]): void {
  if (regions[0]) restartUnfinished(draft, regions[0].note);
  const { discards } = draft.replica;
  const [leaf] = [...doubtful, ...added.filter(({ bounds }) => discards.some((each) => mayClaim(bounds, each.bounds)))];
  if (leaf) needReload(draft, `partition ${leaf.name} cannot be copied alone`);
}

export function followPartitions(draft: Draft, source: SourceTable): void {
  const { replica } = draft;
  const { revision, invalidated, droppedPartitions } = source;
  const leaves = leavesOf(source);
  const [added, departed] = [without(leaves, replica.leaves), without(replica.leaves, leaves)];
  const kept = without(leaves, added);
  const replaced = without(
    source.leaves.filter((leaf) => (leaf.replacedAt ?? "") > replica.revision),
    added,
  );
  // A migration that rewrites the table replaces the rows of every partition.
  const emptied = refreshNeedOf(replica) && replaced.length === kept.length ? [] : replaced;
  const untouched = without(kept, emptied);
  const deleting = droppedPartitions === "delete";
  // A region may take in live rows that came just after the change. A copy replaces those by their key. With no key
  // they would be there twice, so the region ends with the changes that are known to be older.
  const besideLive = source.keyless && !deleting ? justAfter(replica.parked?.from ?? draft.context.cursor) : revision;
  const regions = [
    ...departed.map((leaf) => departureOf(leaf, untouched, heirsOf([leaf], kept).length > 0 ? besideLive : revision)),
    ...emptied.map((leaf) => truncationOf(leaf, untouched, besideLive)),
  ];
  for (const region of regions) {
    if (deleting) discard(draft, region);
    else retain(draft, region, leaves);
  }
  for (const leaf of added) {
    const { retained, reclaimed } = coverAgain(draft.replica.retained, boundsAmong(leaf, kept));
    draft.set({ retained, discards: [...draft.replica.discards, ...reclaimed] });
  }
  // A spell as an unlogged table looks like a truncation, and the stream lacks what was written during it.
  const doubtful = [...emptied, ...(deleting ? heirsOf(departed, kept) : [])];
  if (source.keyless) reloadAfter(draft, regions, doubtful, added);
  else
    queuePartitionCopy(draft, [...new Set([...added, ...doubtful].map(({ oid }) => oid))], revision, invalidated.xid);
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
