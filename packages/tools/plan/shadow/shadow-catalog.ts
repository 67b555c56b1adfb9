import type { CatalogSnapshot } from "../../../engine/catalog/catalog.ts";
import { leftOutOf, publicationChanges } from "../../../postgres/catalog/membership.ts";
import { type Ownership, type PublishedCatalog, readCatalog } from "../../../postgres/catalog/read-catalog.ts";
import type { RoutingContext } from "../../../postgres/catalog/route.ts";
import { publicationsFor } from "../../../postgres/catalog/route.ts";
import type { Relation } from "../../../postgres/catalog/selection.ts";
import type { Session } from "../../../postgres/connection/session.ts";
import { createPublicationSql } from "../../../postgres/replication/publication.ts";
import { qualified } from "../../../settings/table-names.ts";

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
