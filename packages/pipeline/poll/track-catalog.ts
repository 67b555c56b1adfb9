import type { Catalog, LeftOut } from "../../core/catalog/catalog.ts";
import { observe, type Reading, readingDigest, rewrittenLeaves } from "../../core/catalog/observe.ts";
import { hasCode } from "../../core/errors.ts";
import { isPattern, parseTableName, qualified, type TableName } from "../../core/settings/table-names.ts";
import type { Stream } from "../../core/state.ts";
import { epochOf, positionAt } from "../../core/stream/position.ts";
import { type CatalogReading, readCatalog } from "../../postgres/catalog/read-catalog.ts";
import type { Session } from "../../postgres/connection/session.ts";
import { alterPublicationSql, requireUsable } from "../../postgres/replication/publication.ts";
import { emitMarker, nextXid } from "../../postgres/replication/slot.ts";
import type { Snapshot } from "../../postgres/replication/snapshot.ts";
import { hasRowsBefore } from "../../postgres/scan/tables.ts";
import type { Runtime } from "../runtime.ts";
import type { PollerLease } from "./open-stream.ts";

/** Adds the tables that can be replicated, and drops the rest. Returns whether it tried anything. */
async function tendPublication(
  { settings, telemetry }: Runtime,
  session: Session,
  lease: PollerLease,
  reading: CatalogReading,
): Promise<boolean> {
  const publication = requireUsable(reading.publication, settings.name);
  if (!publication.owned) return false;
  const wanted = new Set(reading.tables.map((table) => table.oid));
  const alterations: (readonly ["ADD" | "DROP", TableName])[] = [
    ...[...publication.members.values()]
      .filter((member) => member.listed && !wanted.has(member.oid))
      .map((member) => ["DROP", member] as const),
    ...reading.unpublished.filter((table) => table.owned).map((table) => ["ADD", table] as const),
  ];
  if (alterations.length > 0) await lease.confirm();
  for (const [verb, table] of alterations) {
    await session.query(alterPublicationSql(settings.name, verb, table)).catch((error: unknown) => {
      if (!hasCode(error, "POSTGRES_BUSY", "POSTGRES_REJECTED")) throw error;
      telemetry.log("warn", `The publication could not be changed yet: ${error.message}`, { table: qualified(table) });
    });
  }
  return alterations.length > 0;
}

export function leftOutOf({ leftOut, unpublished, publication }: CatalogReading, name: string): LeftOut[] {
  const waiting = unpublished.map((table): LeftOut => {
    if (table.owned && publication?.owned !== false)
      return { table: qualified(table), reason: "a lock keeps it out of the publication for now", passing: true };
    const reason = `it is not in the publication, and this role does not own ${table.owned ? "the publication" : "it"}`;
    return { table: qualified(table), reason, fix: alterPublicationSql(name, "ADD", table) };
  });
  return [...leftOut, ...waiting];
}

/**
 * Reads the catalog and saves any change before a segment can refer to it. The catalog then accounts for every
 * transaction that the returned snapshot sees.
 */
export async function trackCatalog(
  runtime: Runtime,
  session: Session,
  lease: PollerLease,
  stream: Stream,
  previous: Catalog | undefined,
): Promise<{ catalog: Catalog; snapshot: Snapshot }> {
  const { settings } = runtime;
  let read = await readCatalog(session, settings);
  if (await tendPublication(runtime, session, lease, read)) read = await readCatalog(session, settings);
  const missing = read.unmatched
    .filter((entry) => !isPattern(entry))
    .map((entry) => ({
      table: qualified(parseTableName(entry)),
      reason: "there is no such table",
      fix: "Create it, or correct `tables`.",
    }));
  const reading: Reading = { tables: read.tables, leftOut: [...leftOutOf(read, settings.name), ...missing] };

  let catalog = previous;
  const previousXmin = stream.xmin;
  stream.xmin = read.snapshot.xmin;
  if (catalog?.digest !== readingDigest(reading, settings)) {
    // A marker is flushed, so no crash of Postgres can make a later revision lower than this one.
    const revision = positionAt(epochOf(stream.position), (await emitMarker(session)).lsn);
    const xid = await nextXid(session);
    const replaced = new Set<number>();
    for (const oid of rewrittenLeaves(catalog, reading))
      if (!(await hasRowsBefore(runtime.source, oid, previousXmin))) replaced.add(oid);

    const known = new Set(catalog?.leftOut.map((entry) => entry.table));
    for (const { table, reason } of reading.leftOut)
      if (!known.has(table)) runtime.telemetry.log("warn", `Left out: ${reason}`, { table });
    catalog = observe(catalog, reading, settings, { revision, xid, position: stream.position, replaced });
    stream.revision = revision;
    await lease.save(stream, catalog);
  }
  return { catalog, snapshot: read.snapshot };
}
