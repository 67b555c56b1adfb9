import type { Session } from "../connection/session.ts";
import { publicationNames } from "./publication.ts";

/** A replicated table: its pipe, its OID, and as in `identityText`, the database in which that OID means it. */
export interface Published {
  pipe: string;
  oid: number;
  identity: string | undefined;
  /** Set for a table that no publication can hold, such as a materialized view. */
  needsNoPublication?: boolean;
}

export const DATABASE_ID = `SELECT system_identifier || '/' || oid FROM pg_control_system(), pg_database WHERE datname = current_database()`;

type Coverage = Record<"allTables" | "listed" | "hasFilter" | "hasSchemas", boolean> &
  Record<"name" | "database", string>;

const COVERAGE = `
  SELECT pubname AS name, puballtables AS "allTables", r.oid IS NOT NULL AS listed, to_jsonb(r) ->> 'prqual' IS NOT NULL AS "hasFilter",
    current_setting('server_version_num')::int >= 150000 AS "hasSchemas", (${DATABASE_ID}) AS database
  FROM pg_publication p LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = $2 WHERE pubname = ANY($1)`;

const IN_PUBLISHED_SCHEMA = `SELECT FROM pg_publication p JOIN pg_publication_namespace ON pnpubid = p.oid
  JOIN pg_class c ON relnamespace = pnnspid WHERE pubname = $1 AND c.oid = $2`;

const ROW_FILTER = `SELECT pg_get_expr(prqual, prrelid) AS filter FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
  WHERE pubname = $1 AND prrelid = $2`;

async function filterIn(session: Session, found: Coverage, oid: number): Promise<string | undefined> {
  if (found.allTables || (found.listed && !found.hasFilter)) return "true";
  // Postgres itself ignores the filter of a table whose schema is published too.
  if (found.hasSchemas && (await session.query(IN_PUBLISHED_SCHEMA, [found.name, oid])).length > 0) return "true";
  const [row] = found.listed ? await session.query<{ filter: string | null }>(ROW_FILTER, [found.name, oid]) : [];
  return row && `(${row.filter ?? "true"})`;
}

/**
 * The condition that the published rows of a table meet, as it stands now. Every read of the table applies it, as
 * pgoutput does for the stream. It names columns without their table. It is undefined if nothing may be read: the table
 * is not published now, or this is another database.
 */
export async function rowFilterOf(session: Session, table: Published): Promise<string | undefined> {
  const { pipe, oid, identity } = table;
  const all = await session.query<Coverage>(COVERAGE, [Object.values(publicationNames(pipe)), oid]);
  if (!all[0] || identity?.startsWith(`${all[0].database}/`) === false) return undefined;
  const filters: (string | undefined)[] = [];
  for (const found of all) filters.push(await filterIn(session, found, oid));
  return filters.filter(Boolean).join(" AND ") || (table.needsNoPublication ? "true" : undefined);
}
