import type { LeftOut } from "../../core/catalog/catalog.ts";
import { hasCode } from "../../core/errors.ts";
import { qualified, type TableName } from "../../core/settings/table-names.ts";
import type { CatalogReading } from "../../postgres/catalog/read-catalog.ts";
import type { Session } from "../../postgres/connection/session.ts";
import { alterPublicationSql, requireUsable } from "../../postgres/replication/publication.ts";
import type { Runtime } from "../runtime.ts";
import type { PollerLease } from "./progress.ts";

/** Adds the tables that can be replicated, and drops the rest. Returns whether it tried anything. */
export async function maintainPublication(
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
      return { table: qualified(table), reason: "a lock keeps it out of the publication for now", transient: true };
    const reason = `it is not in the publication, and this role does not own ${table.owned ? "the publication" : "it"}`;
    return { table: qualified(table), reason, fix: alterPublicationSql(name, "ADD", table) };
  });
  return [...leftOut, ...waiting];
}
