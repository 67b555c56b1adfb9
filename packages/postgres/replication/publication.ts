import { WalhouseError } from "../../common/errors.ts";
import type { TableName } from "../../settings/table-names.ts";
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
  /** As in `TableSnapshot`. */
  schemaLink: string | null;
}

export interface Publication {
  name: string;
  oid: number;
  xmin: string;
  owner: number;
  owned: boolean;
  /** As in its `publish` option. */
  operations: string;
  viaRoot: boolean;
  generated: boolean;
  members: Map<number, Member>;
  /** The OIDs of the tables in its FOR ALL TABLES EXCEPT, which came with 19. */
  exceptions: number[];
}

/**
 * A pipe publishes tables with a key through `main`. Publishing the updates and deletes of a table with no key would
 * make Postgres refuse them, so such tables go through `appends`, which publishes only inserts and TRUNCATE.
 */
export interface Publications {
  main?: Publication;
  appends?: Publication;
}

export type PublicationKind = keyof Publications;

export const EXTRA_PUBLICATIONS: PublicationKind[] = ["appends"];
export const PUBLICATION_KINDS: PublicationKind[] = ["main", ...EXTRA_PUBLICATIONS];

/** No pipe has a hyphen in its name. */
export const publicationNames = (pipe: string): Record<keyof Publications, string> => ({
  main: pipe,
  appends: `${pipe}-appends`,
});

/** A subquery for the `exceptions` of the publication `p`. They are in the catalog of its members, with a mark. */
export const EXCEPTIONS = `ARRAY(SELECT prrelid FROM pg_publication_rel r
  WHERE puballtables AND prpubid = p.oid AND (to_jsonb(r) ->> 'prexcept')::bool)`;

// to_jsonb reaches columns that older servers lack.
const PUBLICATIONS = `
  SELECT oid, xmin::text, pubowner AS owner, pubname AS name, pg_has_role(pubowner, 'USAGE') AS owned, pubviaroot AS "viaRoot",
    concat_ws(', ', CASE WHEN pubinsert THEN 'insert' END, CASE WHEN pubupdate THEN 'update' END,
      CASE WHEN pubdelete THEN 'delete' END, CASE WHEN pubtruncate THEN 'truncate' END) AS operations,
    coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false) AS generated, ${EXCEPTIONS} AS exceptions,
    current_setting('server_version_num')::int >= 150000 AS "hasSchemas"
  FROM pg_publication p WHERE pubname = ANY($1)`;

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

export async function readPublications(session: Session, pipe: string): Promise<Publications> {
  const { main, appends } = publicationNames(pipe);
  const rows = await session.query<Omit<Publication, "members"> & { hasSchemas: boolean }>(PUBLICATIONS, [
    [main, appends],
  ]);
  const publications: Publications = {};
  for (const { hasSchemas, ...row } of rows) {
    const members = await session.query<Member>(membersSql(hasSchemas), [row.oid]);
    publications[row.name === main ? "main" : "appends"] = {
      ...row,
      members: new Map(
        members.flatMap((member) => (row.exceptions.includes(member.oid) ? [] : [[member.oid, member]])),
      ),
    };
  }
  return publications;
}

const OPERATIONS = { main: "insert, update, delete, truncate", appends: "insert, truncate" };

export const isSound = ({ operations }: Publication, kind: keyof Publications): boolean =>
  operations === OPERATIONS[kind];

export function createPublicationSql(pipe: string, kind: keyof Publications, version: number): string {
  const options = [
    ...(kind === "appends" ? [`publish = '${OPERATIONS.appends}'`] : []),
    "publish_via_partition_root = true",
    ...(version >= 180000 ? ["publish_generated_columns = stored"] : []),
  ];
  return `CREATE PUBLICATION ${quoteName(publicationNames(pipe)[kind])} WITH (${options.join(", ")});`;
}

export const alterPublicationSql = (name: string, verb: "ADD" | "DROP", table: TableName): string =>
  `ALTER PUBLICATION ${quoteName(name)} ${verb} TABLE ONLY ${quoteTable(table)};`;

export const operationsSql = (name: string, kind: keyof Publications): string =>
  `ALTER PUBLICATION ${quoteName(name)} SET (publish = '${OPERATIONS[kind]}');`;

export function requireUsable(publication: Publication | undefined, name: string): void {
  if (!publication) throw new WalhouseError("POSTGRES_BUSY", `Publication ${name} has just been dropped`);
  if (!isSound(publication, "main"))
    throw new WalhouseError("POSTGRES_NOT_READY", `Publication ${name} leaves out some operations`);
}
