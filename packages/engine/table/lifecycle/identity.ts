// What happens when the database is no longer the one that was replicated: its OIDs and attnums then mean nothing.

import { type Bounded, renumberBound } from "../../catalog/bounds.ts";
import type { SourceTable } from "../../catalog/catalog.ts";
import { latest, ORIGIN } from "../../stream/position.ts";
import type { Layout } from "../layout.ts";
import { targetOf } from "../table-state.ts";
import type { TargetTable } from "../target-table.ts";
import { needRefresh } from "./backfills.ts";
import type { Draft } from "./draft.ts";
import { leavesOf } from "./partitions.ts";

/** Postgres gives no attnum above 1,600. */
const FIRST_SPARE_ATTNUM = 2000;

type Renumbered = (attnum: number) => number;

/** Gives each live column the attnum that its name has now, and every other column one that none has. */
function renumbering(layout: Layout, source: SourceTable): Renumbered {
  const byName = new Map(source.columns.map(({ name, attnum }) => [name, attnum]));
  const attnums = new Map(
    layout.columns.map(({ attnum, name, dropped }, place) => [
      attnum,
      (!dropped && byName.get(name)) || FIRST_SPARE_ATTNUM + place,
    ]),
  );
  return (attnum) => attnums.get(attnum) ?? FIRST_SPARE_ATTNUM + layout.columns.length + attnum;
}

const renumberLayout = (layout: Layout, renumbered: Renumbered): Layout => ({
  ...layout,
  columns: layout.columns
    .map((column) => ({ ...column, attnum: renumbered(column.attnum) }))
    .sort((a, b) => a.attnum - b.attnum),
  key: layout.key.map(renumbered),
  sortKey: layout.sortKey?.map(renumbered),
  partitionColumns: layout.partitionColumns?.map(renumbered),
});

const renumberAll = <B extends Bounded>(all: B[], renumbered: Renumbered): B[] =>
  all.map((each) => ({ ...each, bounds: each.bounds.map((bound) => renumberBound(bound, renumbered)) }));

const renumberTarget = ({ predecessor, sweep, ...target }: TargetTable, renumbered: Renumbered): TargetTable => ({
  ...target,
  layout: renumberLayout(target.layout, renumbered),
  predecessor: predecessor && { ...predecessor, layout: renumberLayout(predecessor.layout, renumbered) },
  sweep: sweep && { ...sweep, discards: renumberAll(sweep.discards, renumbered) },
});

/** The replica passes to the table that has its name now, if there is one. It is then diffed as usual. */
export function replaceSource(draft: Draft, oid: number, source: SourceTable | undefined): void {
  draft.set({ oid, parked: undefined });
  if (!source) return;
  const { replica } = draft;
  const layout = targetOf(replica)?.layout;
  const renumbered = layout ? renumbering(layout, source) : (attnum: number) => attnum;
  // Partitions go by name too. One that has no namesake has departed.
  const oids = new Map(source.leaves.map((leaf) => [leaf.name, leaf.oid]));
  const leaves = replica.leaves.map((leaf, place) => ({ ...leaf, oid: oids.get(leaf.name) ?? -1 - place }));
  draft.set({
    revision: ORIGIN,
    floor: latest(replica.floor, source.revision),
    leaves: replica.source.partitioned ? renumberAll(leaves, renumbered) : leavesOf(source),
    retained: renumberAll(replica.retained, renumbered),
    discards: renumberAll(replica.discards, renumbered),
  });
  draft.changeTarget((target) => renumberTarget(target, renumbered));
  const { phase } = draft.replica;
  if ("partitionCopies" in phase) draft.set({ phase: { ...phase, partitionCopies: [] } });
  needRefresh(draft, "the database was restored or replaced");
}
