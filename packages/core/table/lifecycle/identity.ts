// What happens when the database is no longer the one that was replicated: its OIDs and attnums then mean nothing.
import type { SourceTable } from "../../catalog/catalog.ts";
import { latest, ORIGIN } from "../../stream/position.ts";
import type { Layout } from "../layout.ts";
import { needRefresh } from "./copies.ts";
import type { Draft } from "./draft.ts";

/** Postgres gives no attnum above 1,600. */
const FIRST_SPARE_ATTNUM = 2000;

/** Gives each live column the attnum that its name has now, and every other column one that none has. */
function renumber(layout: Layout, source: SourceTable): Layout {
  const byName = new Map(source.columns.map(({ name, attnum }) => [name, attnum]));
  const attnums = new Map(
    layout.columns.map(({ attnum, name, dropped }, place) => [
      attnum,
      (!dropped && byName.get(name)) || FIRST_SPARE_ATTNUM + place,
    ]),
  );
  const renumbered = (attnum: number): number => attnums.get(attnum) as number;
  const columns = layout.columns.map((column) => ({ ...column, attnum: renumbered(column.attnum) }));
  return { ...layout, columns: columns.sort((a, b) => a.attnum - b.attnum), key: layout.key.map(renumbered) };
}

/** The replica passes to the table that has its name in the new database, if there is one. It is then diffed as usual. */
export function replaceSource(draft: Draft, oid: number, source: SourceTable | undefined): void {
  draft.set({ oid, parked: undefined });
  if (!source) return;
  const leaves = source.leaves.map(({ oid, name }) => ({ oid, name }));
  draft.set({ revision: ORIGIN, leaves, floor: latest(draft.replica.floor, source.revision) });
  draft.changeTarget((target) => ({ ...target, layout: renumber(target.layout, source) }));
  const { phase } = draft.replica;
  if ("partitionCopies" in phase) draft.set({ phase: { ...phase, partitionCopies: [] } });
  needRefresh(draft, "the database was restored or replaced");
}
