// Reads the shadow's catalog so that it can stand for the source's. A dump loses some of what the engine goes by: who
// owns each table, the gaps that dropped columns leave, and the defaults that are stored for old rows. This puts them back.

import { WalhouseError } from "../../../common/errors.ts";
import { someNames } from "../../../common/finding.ts";
import { renumberBound } from "../../../engine/catalog/bounds.ts";
import type { CatalogSnapshot, TableSnapshot } from "../../../engine/catalog/catalog.ts";
import { leftOutOf, publicationChanges } from "../../../postgres/catalog/membership.ts";
import { type Ownership, type PublishedCatalog, readCatalog } from "../../../postgres/catalog/read-catalog.ts";
import { publicationsFor, type RoutingContext } from "../../../postgres/catalog/route.ts";
import type { Relation } from "../../../postgres/catalog/selection.ts";
import type { Session } from "../../../postgres/connection/session.ts";
import { createPublicationSql } from "../../../postgres/replication/publication.ts";
import { qualified } from "../../../settings/table-names.ts";
import { missingExtension } from "./gaps.ts";
import type { RestoreFailure, Shadow } from "./prepare.ts";

/** For a restore that has left out something that the plan depends on. */
function incompleteRestore(lacking: string, failures: RestoreFailure[]): WalhouseError {
  const extensions = failures.flatMap(({ extension }) => extension ?? []);
  const [first] = failures;
  if (first && extensions.length > 0) return missingExtension(extensions.join(" or "), `${lacking} needs it`);
  const cause = first?.message ?? "this role may not read it, or it was changed meanwhile";
  return new WalhouseError("SHADOW_UNFIT", `${lacking} could not be restored to the shadow database: ${cause}`);
}

/** Throws if the shadow lacks something that is replicated. Returns a warning of whatever else it lacks. */
export function checkRestore(
  source: PublishedCatalog,
  restored: PublishedCatalog,
  { failures, unreadable }: Shadow,
): string[] {
  const outlineOf = (table: TableSnapshot): string =>
    JSON.stringify([qualified(table), table.columns.map(({ name }) => name).sort()]);
  const outlines = new Set([...restored.tables, ...restored.unpublished].map(outlineOf));
  const { main } = source.publications;
  const lacking = [...source.tables, ...(main ? [] : source.unpublished)].find(
    (table) => !outlines.has(outlineOf(table)),
  );
  if (lacking) throw incompleteRestore(qualified(lacking), failures);
  if (main && !restored.publications.main)
    throw incompleteRestore(
      `Publication ${main.name}`,
      failures.filter(({ message }) => message.includes("publication")),
    );
  return [
    ...(unreadable.length > 0 ? [`The shadow lacks ${someNames(unreadable)}, which this role may not read.`] : []),
    ...(failures[0]
      ? [`${failures.length} statements of the source's schema fail on the shadow. The first: ${failures[0].message}`]
      : []),
  ];
}

/** The shadow's catalog as the poller would find it, after it has brought the publications up to date. */
export async function pollShadow(
  session: Session,
  context: RoutingContext,
  filtered: string[],
  ownership?: Ownership,
): Promise<CatalogSnapshot> {
  const { settings, extensions } = context;
  const read = (): Promise<PublishedCatalog> => readCatalog(session, context, filtered, ownership);
  let reading = await read();
  const wanted = publicationsFor(extensions.modes, settings).toReversed();
  const missing = wanted.filter((kind) => !reading.publications[kind]);
  for (const kind of missing) await session.query(createPublicationSql(settings.name, kind, reading.version));
  if (missing.length > 0) reading = await read();
  const changes = publicationChanges(reading, filtered).map(({ sql }) => sql);
  if (changes.length > 0) reading = await session.query(changes.join("")).then(read);
  // The shadow's counters say nothing of what the migration does to the source's.
  const tables = reading.tables.map((table) => ({ ...table, evidence: undefined }));
  return { tables, untracked: reading.untracked, leftOut: leftOutOf(reading, settings.name, { filtered }) };
}

/**
 * What the pipe's role would own of the shadow, were that the source. It is taken to own a new table if it owns all
 * that are selected now. Before the first deploy, it is taken that a DBA will run what `check --sql` prints.
 */
export function ownershipLike(source: PublishedCatalog, inSource: Map<number, Relation>): Ownership | undefined {
  const { main, appends } = source.publications;
  if (!main) return undefined;
  const selected = new Set([...source.tables, ...source.unpublished].map(qualified));
  const ownsAll = inSource.values().every((relation) => relation.owned || !selected.has(qualified(relation)));
  return {
    main: main.owned,
    appends: appends?.owned ?? main.owned,
    table: (oid) => inSource.get(oid)?.owned ?? ownsAll,
  };
}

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
