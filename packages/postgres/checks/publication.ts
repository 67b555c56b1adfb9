import { type Finding, readFix, sqlFix, tableError } from "../../core/finding.ts";
import type { CatalogReading } from "../catalog/read-catalog.ts";
import { refusedAfterUpgrade, refusedWrites } from "../catalog/refused-writes.ts";
import type { Session } from "../connection/session.ts";
import { alterPublicationSql, createPublicationSql } from "../replication/publication.ts";
import { readServer } from "./server-facts.ts";

/** What the publication does to the application's writes, now and after an upgrade. */
export async function writeFindings(session: Session, name: string, read: CatalogReading): Promise<Finding[]> {
  const toBeAdded = read.unpublished.map((table) => table.oid);
  return [
    ...(await refusedWrites(session, name)).map(({ table, reason, fix }) =>
      tableError(`Publication ${name} makes Postgres refuse UPDATE and DELETE on ${table}: ${reason}`, readFix(fix)),
    ),
    ...(await refusedAfterUpgrade(session, name, toBeAdded)).map(
      ({ table, reason, fix }): Finding => ({
        level: "warning",
        message: `After an upgrade to PostgreSQL 18, Postgres would refuse UPDATE and DELETE on ${table}: ${reason}`,
        fix: `Follow "Major upgrades" in docs/runbook.md, which says when to run: ${fix}`,
      }),
    ),
  ];
}

/**
 * The fix for a table that the role does not own adds it to the publication, which must exist by then. A publication
 * that a DBA makes is closed to the role, so this fix also adds the tables that the role does own.
 */
export async function ownerFindings(session: Session, name: string, read: CatalogReading): Promise<Finding[]> {
  if (read.publication || read.unpublished.every((table) => table.owned)) return [];
  const { role, version } = await readServer(session, name);
  const additions = read.unpublished.flatMap((table) => (table.owned ? [alterPublicationSql(name, "ADD", table)] : []));
  return [
    {
      level: "warning",
      message: `${role} does not own all the selected tables, so a DBA must publish them`,
      ...sqlFix([createPublicationSql(name, version), ...additions].join(" ")),
    },
  ];
}
