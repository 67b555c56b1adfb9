// Partitions come, go and are emptied with no message in the stream.
import type { SourceTable } from "../../catalog/catalog.ts";
import type { Position } from "../../stream/position.ts";
import { encloses, isDefault } from "../bounds.ts";
import { copiesOf, refreshNeedOf, targetOf } from "../replica.ts";
import { boundsAmong, coverAgain, departureOf, type Leaf, type Region, truncationOf, withRegion } from "../retained.ts";
import { withDiscards } from "../target-table.ts";
import { needRefresh, queuePartitionCopy } from "./copies.ts";
import type { Draft } from "./draft.ts";

export const leavesOf = ({ leaves }: SourceTable): Leaf[] =>
  leaves.map(({ oid, name, bounds, exact }) => ({ oid, name, bounds, exact }));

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
  const regions = [
    ...departed.map((leaf) => departureOf(leaf, untouched, revision)),
    ...emptied.map((leaf) => truncationOf(leaf, untouched, revision)),
  ];
  const deleting = droppedPartitions === "delete";
  for (const region of regions) {
    if (deleting) discard(draft, region);
    else retain(draft, region, leaves);
  }
  for (const leaf of added) {
    const { retained, reclaimed } = coverAgain(draft.replica.retained, boundsAmong(leaf, kept));
    draft.set({ retained, discards: [...draft.replica.discards, ...reclaimed] });
  }
  // A spell as an unlogged table looks like a truncation, and the stream lacks what was written during it.
  const copied = new Set([...added, ...emptied, ...(deleting ? heirsOf(departed, kept) : [])].map(({ oid }) => oid));
  queuePartitionCopy(draft, [...copied], revision, invalidated.xid);
  draft.reportSchemaChanges([
    ...added.map((leaf) => `partition ${leaf.name} was added`),
    ...regions.map(({ note }) => `${note}; its rows are ${deleting ? "deleted" : "kept"}`),
  ]);
}

/** Discarded rows go once the stream has brought the last of them, and copies have put back those that Postgres has. */
export function sweepDiscards(draft: Draft, cursor: Position): void {
  const { replica, context } = draft;
  const { discards, parked, phase } = replica;
  const due = discards.length > 0 && discards.every(({ before }) => before <= cursor);
  if (!due || parked || copiesOf(replica).length > 0 || phase.kind === "needs-rebuild" || !targetOf(replica)) return;
  draft.changeTarget((target) => withDiscards(target, discards, context.newId()));
  draft.set({ discards: [] });
}
