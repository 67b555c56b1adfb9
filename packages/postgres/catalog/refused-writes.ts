// A publication can make Postgres refuse the application's own updates and deletes. This finds the tables where it does.
import { qualified } from "../../settings/table-names.ts";
import { quoteName, type Session } from "../connection/session.ts";
import { EXCEPTIONS } from "../replication/publication.ts";
import { type Identity, type Indexed, identityOf, identitySql, UNIQUE_INDEXES, USABLE_INDEX } from "./queries.ts";

// Postgres's own rules for when a publication makes it refuse UPDATE and DELETE, from CheckCmdReplicaIdentity.

/** A table or partition that a publication covers. */
export interface CoveredTable extends Indexed {
  generated: { name: string; stored: boolean }[];
  columnList: string[] | null;
  /** The columns that the row filter reads. */
  filterColumns: string[];
}

export interface PublicationRules {
  name: string;
  /** Whether the server demands that the identity's generated columns be published, as it does from 18 on. */
  checksGenerated: boolean;
  publishesStored: boolean;
}

export interface RefusedWrite {
  table: string;
  reason: string;
  /** SQL where some statement mends it; else what to do. */
  fix: string;
}

function whyRefused(table: CoveredTable, identity: Identity | undefined, rules: PublicationRules): string | undefined {
  if (!identity) return "it has no replica identity";
  const { columnList, filterColumns, generated } = table;
  const inIdentity = (name: string): boolean => identity === "full" || identity.columns.includes(name);
  const outside = filterColumns.find((name) => !inIdentity(name));
  if (outside) return `the publication's row filter reads ${outside}, which is not in its replica identity`;
  if (columnList) {
    if (identity === "full") return "it has REPLICA IDENTITY FULL, which allows no column list in the publication";
    const unlisted = identity.columns.find((name) => !columnList.includes(name));
    return unlisted && `the publication's column list lacks ${unlisted}, which is in its replica identity`;
  }
  if (!rules.checksGenerated) return undefined;
  const unsent = generated.find(({ name, stored }) => inIdentity(name) && !(stored && rules.publishesStored));
  return unsent && `its replica identity has the generated column ${unsent.name}, which is not published`;
}

/** No statement that it offers touches a column list or a row filter, since those may withhold data on purpose. */
function fixFor(table: CoveredTable, rules: PublicationRules): string {
  const choices = [...table.keys, "full" as const];
  const fitting = choices.find((identity) => !whyRefused(table, identity, rules));
  if (fitting) return identitySql(table, fitting);
  const current = identityOf(table);
  const withStored = [...(current ? [current] : []), ...choices].find(
    (identity) => !whyRefused(table, identity, { ...rules, publishesStored: true }),
  );
  if (withStored) {
    const publish = `ALTER PUBLICATION ${quoteName(rules.name)} SET (publish_generated_columns = stored);`;
    return withStored === current ? publish : `${identitySql(table, withStored)} ${publish}`;
  }
  return table.columnList
    ? "Give it a key that the column list covers and that holds any row filter's columns, or take it out of the publication."
    : "Give it a primary key with no generated column, or take it out of the publication.";
}

export function refusalOf(table: CoveredTable, rules: PublicationRules): RefusedWrite | undefined {
  const reason = whyRefused(table, identityOf(table), rules);
  return reason ? { table: qualified(table), reason, fix: fixFor(table, rules) } : undefined;
}

// These read the catalogs directly: pg_publication_tables and pg_get_expr would wait for a migration's lock.

interface PublicationRow {
  version: number;
  oid: number | null;
  allTables: boolean;
  viaRoot: boolean;
  needsIdentity: boolean;
  publishesStored: boolean;
  exceptions: number[];
}

/** Gives one row. If there is no such publication, the row describes the empty one that walhouse would create. */
const PUBLICATION = `
  SELECT current_setting('server_version_num')::int AS version, oid, coalesce(puballtables, false) AS "allTables",
    coalesce(pubviaroot, true) AS "viaRoot", coalesce(pubupdate OR pubdelete, true) AS "needsIdentity",
    coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false) AS "publishesStored", ${EXCEPTIONS} AS exceptions
  FROM (SELECT) one LEFT JOIN pg_publication p ON pubname = $1`;

const FIRST_USER_OID = 16384;

/**
 * The covered tables that are not plainly sound. A partition is covered through any ancestor, unless one is excepted. Its column list and row
 * filter are those of the topmost covered one under publish_via_partition_root, and else its own. Schemas, lists and
 * filters came with 15.
 */
const suspectsSql = (version: number): string => `
  WITH RECURSIVE entries AS (
    SELECT prrelid, ${version >= 150000 ? "prattrs::int2[] AS list, prqual::text AS filter" : "NULL::int2[] AS list, NULL::text AS filter"}
    FROM pg_publication_rel WHERE prpubid = $1),
  covered(oid, top, depth) AS (
    SELECT oid, oid, 0 FROM pg_class WHERE relkind IN ('r', 'p') AND oid >= ${FIRST_USER_OID} AND (
      $2 OR oid IN (SELECT prrelid FROM entries) OR oid IN (SELECT unnest($4::oid[]))
      ${version >= 150000 ? "OR relnamespace IN (SELECT pnnspid FROM pg_publication_namespace WHERE pnpubid = $1)" : ""})
    UNION ALL SELECT inhrelid, top, depth + 1 FROM covered JOIN pg_inherits ON inhparent = covered.oid
      JOIN pg_class c ON c.oid = inhrelid WHERE relispartition AND NOT inhdetachpending),
  published AS (SELECT DISTINCT ON (oid) oid, CASE WHEN $3 THEN top ELSE oid END AS under FROM covered
    WHERE oid NOT IN (SELECT oid FROM covered WHERE top = ANY($5::oid[])) ORDER BY oid, depth DESC)
  SELECT nspname AS schema, relname AS name, relreplident AS identity, ${UNIQUE_INDEXES} AS keys,
    (SELECT coalesce(json_agg(json_build_object('name', attname, 'stored', attgenerated = 's') ORDER BY attnum), '[]')
      FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped) AS generated,
    (SELECT array_agg(attname::text) FROM pg_attribute WHERE attrelid = under AND attnum = ANY(list)) AS "columnList",
    ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = under AND filter ~ (':varattno ' || attnum || ' ')
      ORDER BY attnum) AS "filterColumns"
  FROM published JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace LEFT JOIN entries ON prrelid = under
  WHERE relkind = 'r' AND relpersistence = 'p' AND (list IS NOT NULL OR filter IS NOT NULL
    OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped)
    OR relreplident <> 'f' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND ${USABLE_INDEX}
      AND (relreplident = 'd' AND indisprimary OR relreplident = 'i' AND indisreplident)))
  ORDER BY nspname, relname`;

async function suspectsOf(session: Session, publication: PublicationRow, toBeAdded: number[]): Promise<CoveredTable[]> {
  const { version, oid, allTables, viaRoot, needsIdentity, exceptions } = publication;
  return needsIdentity ? session.query(suspectsSql(version), [oid, allTables, viaRoot, toBeAdded, exceptions]) : [];
}

/** The tables and partitions on which the publication makes Postgres refuse UPDATE and DELETE. It takes no table lock. */
export async function refusedWrites(session: Session, publicationName: string): Promise<RefusedWrite[]> {
  const publication = await session.one<PublicationRow>(PUBLICATION, [publicationName]);
  const { version, publishesStored } = publication;
  const rules = { name: publicationName, checksGenerated: version >= 180000, publishesStored };
  return (await suspectsOf(session, publication, [])).flatMap((table) => refusalOf(table, rules) ?? []);
}

/** The tables whose writes pass now, and would be refused after an upgrade to 18. `toBeAdded` count as covered. */
export async function refusedAfterUpgrade(
  session: Session,
  publicationName: string,
  toBeAdded: number[],
): Promise<RefusedWrite[]> {
  const publication = await session.one<PublicationRow>(PUBLICATION, [publicationName]);
  if (publication.version >= 180000) return [];
  const rules = { name: publicationName, checksGenerated: false, publishesStored: false };
  return (await suspectsOf(session, publication, toBeAdded))
    .filter((table) => !refusalOf(table, rules))
    .flatMap((table) => refusalOf(table, { ...rules, checksGenerated: true }) ?? []);
}
