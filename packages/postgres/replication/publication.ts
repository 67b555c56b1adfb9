import { WalhouseError } from "../../core/errors.ts";
import type { TableName } from "../../core/settings/table-names.ts";
import { quoteName, quoteTable, type Session } from "../connection/session.ts";

interface Member extends TableName {
  oid: number;
  /** Changes when the table is dropped from the publication and added again. */
  token: string;
  listed: boolean;
  /** Whether it has a row filter or a column list. */
  filtered: boolean;
  /** The attnums in its column list. */
  columns: number[] | null;
  /** As in `TableReading`. */
  schemaLink: string | null;
}

export interface Publication {
  name: string;
  oid: number;
  xmin: string;
  owner: number;
  owned: boolean;
  allOperations: boolean;
  viaRoot: boolean;
  generated: boolean;
  members: Map<number, Member>;
}

// to_jsonb reaches columns that older servers lack.
const PUBLICATION = `
  SELECT oid, xmin::text, pubowner AS owner, pubname AS name, pg_has_role(pubowner, 'USAGE') AS owned, pubviaroot AS "viaRoot",
    pubinsert AND pubupdate AND pubdelete AND pubtruncate AS "allOperations",
    coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false) AS generated,
    current_setting('server_version_num')::int >= 150000 AS "hasSchemas"
  FROM pg_publication p WHERE pubname = $1`;

const membersSql = (hasSchemas: boolean): string => `
  SELECT c.oid, nspname AS schema, relname AS name, concat_ws(' ', r.oid, s.oid) AS token, r.oid IS NOT NULL AS listed,
    coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL AS filtered,
    (SELECT array_agg(attnum::int) FROM jsonb_array_elements_text(nullif(to_jsonb(r) -> 'prattrs', 'null')) attnum) AS columns,
    CASE WHEN r.oid IS NULL AND s.oid IS NOT NULL THEN (SELECT min(d.xmin::text) FROM pg_depend d
      WHERE classid = 'pg_class'::regclass AND objid = c.oid AND refclassid = 'pg_namespace'::regclass) END AS "schemaLink"
  FROM pg_publication p CROSS JOIN pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = c.oid
  LEFT JOIN ${hasSchemas ? "pg_publication_namespace s ON pnpubid = p.oid AND pnnspid = relnamespace" : "(SELECT 0 AS oid) s ON false"}
  WHERE p.oid = $1 AND relkind IN ('r', 'p') AND (puballtables OR r.oid IS NOT NULL OR s.oid IS NOT NULL)`;

export async function readPublication(session: Session, name: string): Promise<Publication | undefined> {
  const [row] = await session.query<Omit<Publication, "members"> & { hasSchemas: boolean }>(PUBLICATION, [name]);
  if (!row) return undefined;
  const members = await session.query<Member>(membersSql(row.hasSchemas), [row.oid]);
  return { ...row, members: new Map(members.map((member) => [member.oid, member])) };
}

/** A replicated table: its pipe, its OID, and as in `identityText`, the database in which that OID means it. */
export interface Published {
  pipe: string;
  oid: number;
  identity: string | undefined;
}

export const DATABASE_ID = `SELECT system_identifier || '/' || oid FROM pg_control_system(), pg_database WHERE datname = current_database()`;

const COVERAGE = `
  SELECT puballtables AS "allTables", r.oid IS NOT NULL AS listed, to_jsonb(r) ->> 'prqual' IS NOT NULL AS "hasFilter",
    current_setting('server_version_num')::int >= 150000 AS "hasSchemas", (${DATABASE_ID}) AS database
  FROM pg_publication p LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = $2 WHERE pubname = $1`;

const IN_PUBLISHED_SCHEMA = `SELECT FROM pg_publication p JOIN pg_publication_namespace ON pnpubid = p.oid
  JOIN pg_class c ON relnamespace = pnnspid WHERE pubname = $1 AND c.oid = $2`;

const ROW_FILTER = `SELECT pg_get_expr(prqual, prrelid) AS filter FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
  WHERE pubname = $1 AND prrelid = $2`;

/**
 * The condition that the publication's rows of a table meet, as it stands now. Every read of the table applies it, as
 * pgoutput does for the stream. It names columns without their table. It is undefined if nothing may be read: the table
 * is not published now, or this is another database.
 */
export async function rowFilterOf(session: Session, { pipe, oid, identity }: Published): Promise<string | undefined> {
  type Coverage = Record<"allTables" | "listed" | "hasFilter" | "hasSchemas", boolean> & { database: string };
  const [found] = await session.query<Coverage>(COVERAGE, [pipe, oid]);
  if (!found || identity?.startsWith(`${found.database}/`) === false) return undefined;
  if (found.allTables || (found.listed && !found.hasFilter)) return "true";
  // Postgres itself ignores the filter of a table whose schema is published too.
  if (found.hasSchemas && (await session.query(IN_PUBLISHED_SCHEMA, [pipe, oid])).length > 0) return "true";
  const [row] = found.listed ? await session.query<{ filter: string | null }>(ROW_FILTER, [pipe, oid]) : [];
  return row && `(${row.filter ?? "true"})`;
}

export const createPublicationSql = (name: string, version: number): string =>
  `CREATE PUBLICATION ${quoteName(name)} WITH (publish_via_partition_root = true${version >= 180000 ? ", publish_generated_columns = stored" : ""});`;

export const alterPublicationSql = (name: string, verb: "ADD" | "DROP", table: TableName): string =>
  `ALTER PUBLICATION ${quoteName(name)} ${verb} TABLE ONLY ${quoteTable(table)};`;

export const allOperationsSql = (name: string): string =>
  `ALTER PUBLICATION ${quoteName(name)} SET (publish = 'insert, update, delete, truncate');`;

export function requireUsable(publication: Publication | undefined, name: string): Publication {
  if (!publication) throw new WalhouseError("POSTGRES_BUSY", `Publication ${name} has just been dropped`);
  if (!publication.allOperations)
    throw new WalhouseError("POSTGRES_NOT_READY", `Publication ${name} leaves out some operations`);
  return publication;
}
