// A dump closes the gaps that dropped columns leave, and forgets the defaults that are stored for old rows. This puts
// both back into the shadow's snapshots.

import { renumberBound } from "../../engine/catalog/bounds.ts";
import type { CatalogSnapshot, TableSnapshot } from "../../engine/catalog/catalog.ts";
import { qualified } from "../../settings/table-names.ts";

/** One table as the source has it, and as the shadow has it before the migration. */
type Pair = Record<"source" | "shadow", TableSnapshot>;

/** Gives each column the attnum that it has in the source, or would get there. */
function renumber(table: TableSnapshot, { source, shadow }: Pair): TableSnapshot {
  const byName = new Map(source.columns.map(({ name, attnum }) => [name, attnum]));
  const known = new Map(shadow.columns.map(({ name, attnum }) => [attnum, byName.get(name)]));
  const shift = source.lastAttnum - shadow.lastAttnum;
  const renumbered = (attnum: number): number => known.get(attnum) ?? attnum + shift;
  return {
    ...table,
    lastAttnum: table.lastAttnum + shift,
    columns: table.columns
      .map((column) => ({ ...column, attnum: renumbered(column.attnum) }))
      .sort((a, b) => a.attnum - b.attnum),
    key: table.key.map(renumbered),
    partitions: table.partitions.map((each) => ({
      ...each,
      bounds: each.bounds.map((bound) => renumberBound(bound, renumbered)),
      stored: Object.fromEntries(
        Object.entries(each.stored).map(([attnum, text]) => [renumbered(Number(attnum)), text]),
      ),
    })),
  };
}

/** A rewrite erases a stored default, and so alters the catalog row of its column. */
function eraseStored(table: TableSnapshot, { source, shadow }: Pair): TableSnapshot {
  if (table.partitioned || table.partitions[0]?.filenode === shadow.partitions[0]?.filenode) return table;
  const stored = source.partitions[0]?.stored ?? {};
  return {
    ...table,
    columns: table.columns.map((column) => (column.attnum in stored ? { ...column, xmin: "erased" } : column)),
  };
}

export function likeSource({
  source,
  before,
  after,
}: Record<"source" | "before" | "after", CatalogSnapshot>): [before: CatalogSnapshot, after: CatalogSnapshot] {
  const sources = new Map(source.tables.map((table) => [qualified(table), table]));
  const shadows = new Map(before.tables.map((table) => [table.oid, table]));
  const adapt = (snapshot: CatalogSnapshot): CatalogSnapshot => ({
    ...snapshot,
    tables: snapshot.tables.map((table) => {
      const shadow = shadows.get(table.oid);
      const original = shadow && sources.get(qualified(shadow));
      if (!shadow || !original) return table;
      const pair = { source: original, shadow };
      return eraseStored(renumber(table, pair), pair);
    }),
  });
  return [adapt(before), adapt(after)];
}
