// Which tables belong in the pipe's publications, and what keeps the others out.

import type { Problem } from "../../common/errors.ts";
import { type LeftOut, leaveOut, type Obstacle, type TableSnapshot } from "../../engine/catalog/catalog.ts";
import { isTwin } from "../../engine/catalog/lineage.ts";
import { qualified, type TableName } from "../../settings/table-names.ts";
import { alterPublicationSql, PUBLICATION_KINDS, publicationNames } from "../replication/publication.ts";
import { namesOf, type PublishedCatalog, type Unpublished } from "./read-catalog.ts";
import { canUnpublish } from "./route.ts";

/** What the publications have shown, beside the last snapshot. */
export interface PublicationPast {
  /** As in `CatalogOverview`. */
  filtered: string[];
  /** By table, why Postgres has just refused to add it. */
  refusals?: Map<string, Problem>;
}

/** Adds the names of the unpublished tables that may hold the rows of a filtered one. They would be published whole. */
export function withTwins(filtered: string[], { tables, unpublished }: PublishedCatalog): string[] {
  const originals = tables.filter((table) => table.filtered);
  return [
    ...filtered,
    ...unpublished.filter((table) => originals.some((original) => isTwin(table, original))).flatMap(namesOf),
  ];
}

/** A name counts as filtered, which a publication's EXCEPT also does, until someone publishes a table of that name whole. */
export function filteredNames(before: string[], catalog: PublishedCatalog): string[] {
  const { tables, excepted } = catalog;
  const whole = new Set(tables.flatMap((table) => (table.filtered ? [] : namesOf(table))));
  const names = new Set([
    ...withTwins(before, catalog),
    ...excepted,
    ...tables.flatMap((table) => (table.filtered ? namesOf(table) : [])),
  ]);
  return [...names.difference(whole)];
}

/** Adds the names of the tables that were filtered when they were last seen, and have left the publication since. */
export function withRenamed(
  filtered: string[],
  { unpublished }: PublishedCatalog,
  seen: Iterable<Pick<TableSnapshot, "oid" | "filtered">>,
): string[] {
  const oids = new Set([...seen].flatMap((table) => (table.filtered ? table.oid : [])));
  return [...new Set([...filtered, ...unpublished.filter(({ oid }) => oids.has(oid)).flatMap(namesOf)])];
}

/**
 * The statements that put each table that can be replicated into its publication, and take the rest out. They leave
 * alone what has or had a row filter or a column list, which they could not put back.
 */
export function publicationChanges(reading: PublishedCatalog, filtered: string[]): { table: TableName; sql: string }[] {
  const onceFiltered = new Set(withTwins(filtered, reading));
  return PUBLICATION_KINDS.flatMap((kind) => {
    const publication = reading.publications[kind];
    if (!publication?.owned) return [];
    const leaving = [...publication.members.values()].filter(
      ({ oid }) => canUnpublish(publication, oid) && reading.routes.get(oid) !== kind,
    );
    const joining = reading.unpublished.filter(
      (table) => table.belongsIn === kind && table.owned && !namesOf(table).some((name) => onceFiltered.has(name)),
    );
    return [
      ...leaving.map((table) => ({ table, sql: alterPublicationSql(publication.name, "DROP", table) })),
      ...joining.map((table) => ({ table, sql: alterPublicationSql(publication.name, "ADD", table) })),
    ];
  });
}

export function leftOutOf(catalog: PublishedCatalog, pipe: string, past: PublicationPast): LeftOut[] {
  const { leftOut, unpublished, publications } = catalog;
  const filtered = new Set(withTwins(past.filtered, catalog));
  function whyUnpublished(table: Unpublished): Obstacle {
    const fix = alterPublicationSql(publicationNames(pipe)[table.belongsIn], "ADD", table);
    const refusal = past.refusals?.get(qualified(table));
    if (namesOf(table).some((each) => filtered.has(each))) {
      const reason =
        "it is not in the publication, which had a row filter or a column list for it, or for a table like it";
      return { reason, fix: `${fix} -- with its filter, if it is to have one` };
    }
    if (refusal)
      return refusal.code === "POSTGRES_REJECTED"
        ? { reason: `it could not be published. ${refusal.message}`, fix }
        : { reason: `it could not be published yet. ${refusal.message}`, transient: true };
    if (table.owned && publications[table.belongsIn]?.owned !== false)
      return { reason: "it has yet to be added to the publication", transient: true };
    return {
      reason: `it is not in the publication, and this role does not own ${table.owned ? "the publication" : "it"}`,
      fix,
    };
  }
  return [...leftOut, ...unpublished.map((table) => leaveOut(table, { ...whyUnpublished(table), unpublished: true }))];
}
