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
}

export interface Publication {
  name: string;
  oid: number;
  owned: boolean;
  allOperations: boolean;
  viaRoot: boolean;
  generated: boolean;
  members: Map<number, Member>;
}

// to_jsonb reaches columns that older servers lack.
const PUBLICATION = `
  SELECT oid, pubname AS name, pg_has_role(pubowner, 'USAGE') AS owned, pubviaroot AS "viaRoot",
    pubinsert AND pubupdate AND pubdelete AND pubtruncate AS "allOperations",
    coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false) AS generated,
    current_setting('server_version_num')::int >= 150000 AS "hasSchemas"
  FROM pg_publication p WHERE pubname = $1`;

const membersSql = (hasSchemas: boolean): string => `
  SELECT c.oid, nspname AS schema, relname AS name, concat_ws(' ', p.xmin, r.oid, s.oid) AS token, r.oid IS NOT NULL AS listed,
    coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL AS filtered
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
