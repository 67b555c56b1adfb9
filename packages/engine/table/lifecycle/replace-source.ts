// What happens when a table's state passes to another Postgres table, as in a database that was restored. The OIDs and
// attnums that it holds then mean nothing, so columns and partitions are matched by name.

import { renumberAll } from "../../catalog/bounds.ts";
import type { SourceTable } from "../../catalog/catalog.ts";
import { because } from "../../catalog/reasons.ts";
import { latest, ORIGIN } from "../../stream/position.ts";
import { isWhole } from "../backfill.ts";
import type { Draft } from "../hooks.ts";
import type { Layout } from "../layout.ts";
import { wantBackfill } from "./backfills.ts";
import { partitionsOf } from "./follow-source.ts";

/** Postgres gives no attnum above 1,600. */
const FIRST_SPARE_ATTNUM = 2000;

type Renumber = (attnum: number) => number;

/** Gives each live column the attnum that its name has now, and every other column one that none has. */
export function renumbering(layout: Layout, source: SourceTable): Renumber {
  const byName = new Map(source.columns.map(({ name, attnum }) => [name, attnum]));
  const attnums = new Map(
    layout.columns.map(({ attnum, name, dropped }, place) => [
      attnum,
      (!dropped && byName.get(name)) || FIRST_SPARE_ATTNUM + place,
    ]),
  );
  return (attnum) => attnums.get(attnum) ?? FIRST_SPARE_ATTNUM + layout.columns.length + attnum;
}

export const renumberLayout = (layout: Layout, renumber: Renumber): Layout => ({
  ...layout,
  columns: layout.columns
    .map((column) => ({ ...column, attnum: renumber(column.attnum) }))
    .sort((a, b) => a.attnum - b.attnum),
  key: layout.key.map(renumber),
  sortKey: layout.sortKey?.map(renumber),
  partitionColumns: layout.partitionColumns?.map(renumber),
});

/** The state passes to `source`, if there is such a table, and is then diffed as usual. */
export function replaceSource(draft: Draft, oid: number, source: SourceTable | undefined): void {
  draft.set({ oid, parked: undefined });
  if (!source) return;
  const { table } = draft;
  const renumber = table.target ? renumbering(table.target.layout, source) : (attnum: number) => attnum;
  // A partition that has no namesake has departed.
  const oids = new Map(source.partitions.map((each) => [each.name, each.oid]));
  const partitions = table.partitions.map((each, place) => ({ ...each, oid: oids.get(each.name) ?? -1 - place }));
  draft.set({
    revision: ORIGIN,
    minVersion: latest(table.minVersion, source.revision),
    partitions: table.source.partitioned ? renumberAll(partitions, renumber) : partitionsOf(source),
    backfills: table.backfills.filter(isWhole),
  });
  draft.changeTarget(({ predecessor, ...target }) => ({
    ...target,
    layout: renumberLayout(target.layout, renumber),
    predecessor: predecessor && { ...predecessor, layout: renumberLayout(predecessor.layout, renumber) },
  }));
  for (const hooks of draft.hooks) hooks.renumbered?.(draft, renumber);
  wantBackfill(draft, because("source-replaced"));
}
