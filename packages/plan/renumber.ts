// A dump closes the gaps that dropped columns leave, so the shadow's attnums are not the source's.
import type { TableReading } from "../core/catalog/catalog.ts";
import { renumberBound } from "../core/table/bounds.ts";

export type Renumbering = (attnum: number) => number;

type Numbered = { columns: { attnum: number; name: string }[]; lastAttnum: number };

/** Gives a column of the shadow's table the attnum that it has in the source, or would get there. */
export function renumbering(shadow: Numbered, source: Numbered): Renumbering {
  const byName = new Map(source.columns.map(({ name, attnum }) => [name, attnum]));
  const known = new Map(shadow.columns.map(({ name, attnum }) => [attnum, byName.get(name)]));
  return (attnum) => known.get(attnum) ?? attnum + source.lastAttnum - shadow.lastAttnum;
}

export const renumberReading = (table: TableReading, renumbered: Renumbering): TableReading => ({
  ...table,
  columns: table.columns
    .map((column) => ({ ...column, attnum: renumbered(column.attnum) }))
    .sort((a, b) => a.attnum - b.attnum),
  key: table.key.map(renumbered),
  leaves: table.leaves.map((leaf) => ({
    ...leaf,
    bounds: leaf.bounds.map((bound) => renumberBound(bound, renumbered)),
    stored: Object.fromEntries(Object.entries(leaf.stored).map(([attnum, text]) => [renumbered(Number(attnum)), text])),
  })),
});
