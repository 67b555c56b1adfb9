// Findings on the selected tables that are not in the publication, and on what it does to those that are.
import { type Finding, problemFinding, readFix, someNames, sqlFix, tableError } from "../../common/finding.ts";
import type { LeftOut } from "../../engine/catalog/catalog.ts";
import { isPattern } from "../../settings/table-names.ts";
import { namesOf, type PublishedCatalog } from "../catalog/read-catalog.ts";
import { refusedAfterUpgrade, refusedWrites } from "../catalog/refused-writes.ts";
import type { Session } from "../connection/session.ts";
import {
  alterPublicationSql,
  createPublicationSql,
  PUBLICATION_KINDS,
  publicationNames,
} from "../replication/publication.ts";
import { readServer } from "./server.ts";

/** For an entry of the `tables` setting that selects nothing. A pattern may be meant for tables that come later. */
export const unmatchedFinding = (entry: string): Finding =>
  problemFinding(
    { code: "TABLE_MISSING", message: `"${entry}" in \`tables\` matches no table (names are case-sensitive)` },
    isPattern(entry) ? "warning" : "error",
  );

const MOST_LISTED_APART = 3;

/** Many tables that are left out for one reason, and that SQL can mend, make one finding. */
export function leftOutFindings(leftOut: LeftOut[]): Finding[] {
  const lasting = leftOut.filter(({ transient }) => !transient);
  return [...Map.groupBy(lasting, ({ reason }) => reason)].flatMap(([reason, tables]): Finding[] => {
    if (tables.length <= MOST_LISTED_APART || tables.some(({ fix }) => !readFix(fix).sql))
      return tables.map(({ table, fix, notATable }) => ({
        level: notATable ? "error" : "warning",
        message: `${table} is left out: ${reason}`,
        ...readFix(fix),
      }));
    return [
      {
        level: "warning",
        message: `Each of ${someNames(tables.map(({ table }) => table))} is left out: ${reason}`,
        fix: "Run the statements that `walhouse check --sql` prints.",
        sql: [...new Set(tables.map(({ fix }) => fix))].join("\n"),
      },
    ];
  });
}

/** What the publication does to the application's writes, now and after an upgrade. */
export async function writeFindings(session: Session, name: string, read: PublishedCatalog): Promise<Finding[]> {
  const toBeAdded = read.unpublished.flatMap(({ oid, belongsIn }) => (belongsIn === "main" ? [oid] : []));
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
 * The fix for a table that the role does not own adds it to its publication, which must exist by then. A publication
 * that a DBA makes is closed to the role, so this fix also adds the tables that the role does own.
 */
export async function ownerFindings(
  session: Session,
  pipe: string,
  read: PublishedCatalog,
  filtered: string[],
): Promise<Finding[]> {
  const missing = PUBLICATION_KINDS.filter((kind) => !read.publications[kind]);
  const { role, version, mayCreate } = await readServer(session, pipe);
  return missing.flatMap((kind): Finding[] => {
    const tables = read.unpublished.filter(({ belongsIn }) => belongsIn === kind);
    const ownsAll = tables.every(({ owned }) => owned);
    // The pipe's own publication is needed even if it stays empty. The right to create it has a finding of its own.
    const canDoItAlone = ownsAll && (mayCreate || !read.publications.main || tables.length === 0);
    if (canDoItAlone) return [];
    const additions = tables
      .filter((table) => table.owned && !namesOf(table).some((name) => filtered.includes(name)))
      .map((table) => alterPublicationSql(publicationNames(pipe)[kind], "ADD", table));
    const lack = ownsAll ? "may not create a publication" : "does not own all the selected tables";
    return [
      {
        level: "warning",
        message: `${role} ${lack}, so a DBA must publish ${kind === "main" ? "them" : "those with no key"}`,
        ...sqlFix([createPublicationSql(pipe, kind, version), ...additions].join(" ")),
      },
    ];
  });
}

/** A slot is made after its publication, so one that has none shows a drop. Only the state knows what was filtered. */
export const forgottenPublication = (name: string): Finding => ({
  level: "warning",
  message: `Publication ${name} was dropped, and there is no state here to say which of its tables had a row filter or a column list`,
  fix: "Run `walhouse check` where the pipe's state is, or create the publication again yourself, with its filters.",
});
