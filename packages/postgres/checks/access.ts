// What the role must be granted to read the selected tables, now and when more are made.
import { type Finding, someNames, sqlFix, tableError } from "../../common/finding.ts";
import type { TableSnapshot } from "../../engine/catalog/catalog.ts";
import {
  isNegated,
  isPattern,
  matcher,
  parseTableName,
  qualified,
  type TableName,
} from "../../settings/table-names.ts";
import { quoteName, quoteTable, type Session } from "../connection/session.ts";

interface Access extends TableName {
  oid: number;
  role: string;
  owner: string;
  seesSchema: boolean;
  readsTable: boolean;
  readsColumns: boolean;
  filtered: boolean;
  /** Whether the role could read another table that this one's owner made beside it. */
  readsNext: boolean;
}

/** In an ACL, the grantee 0 is PUBLIC. Default privileges with the schema 0 hold in every schema. */
const ACCESS = `
  SELECT c.oid, nspname AS schema, relname AS name, quote_ident(current_user) AS role, relowner::regrole::text AS owner,
    row_security_active(c.oid) AS filtered,
    has_schema_privilege(relnamespace, 'USAGE') AS "seesSchema", has_table_privilege(c.oid, 'SELECT') AS "readsTable",
    has_any_column_privilege(c.oid, 'SELECT') AS "readsColumns",
    pg_has_role(relowner, 'USAGE') OR pg_has_role('pg_read_all_data', 'USAGE') OR EXISTS (
      SELECT FROM pg_default_acl, aclexplode(defaclacl)
      WHERE defaclrole = relowner AND defaclnamespace IN (0, relnamespace) AND defaclobjtype = 'r'
        AND privilege_type = 'SELECT' AND CASE grantee WHEN 0 THEN true ELSE pg_has_role(grantee, 'USAGE') END) AS "readsNext"
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ANY($1) ORDER BY nspname, relname`;

/** The schemas that the role may not use, of the given types with their domains removed, and of their `=`. */
const CLOSED_TYPE_SCHEMAS = `
  WITH RECURSIVE chain(oid) AS (
    SELECT unnest($1::oid[]) UNION SELECT typbasetype FROM chain JOIN pg_type USING (oid) WHERE typbasetype <> 0)
  SELECT nspname AS schema, quote_ident(current_user) AS role, array_agg(DISTINCT typname::text) AS types
  FROM chain JOIN pg_type t USING (oid)
  LEFT JOIN pg_operator ON oprname = '=' AND oprleft = t.oid AND oprright = t.oid
  JOIN pg_namespace n ON n.oid IN (typnamespace, oprnamespace)
  WHERE typbasetype = 0 AND NOT has_schema_privilege(n.oid, 'USAGE') GROUP BY nspname ORDER BY nspname`;

const usageSql = (schema: string, role: string): string => `GRANT USAGE ON SCHEMA ${quoteName(schema)} TO ${role};`;

const hasColumnGrants = ({ readsTable, readsColumns }: Access): boolean => readsColumns && !readsTable;

function selectsWholeSchema(entries: string[], schema: string): boolean {
  if (entries.some(isNegated)) return false;
  return entries.map(parseTableName).some((entry) => entry.name === "*" && [schema, "*"].includes(entry.schema));
}

/** One finding for a schema's tables. It grants the whole schema only if the settings select all of it. */
function unreadable(tables: Access[], entries: string[]): Finding[] {
  const closed = tables.filter((table) => !table.seesSchema || !table.readsColumns);
  if (!closed[0]) return [];
  const { schema, role, seesSchema } = closed[0];
  const ungranted = closed.filter((table) => !table.readsColumns);
  const whole = ungranted.length > 1 && selectsWholeSchema(entries, schema) && !tables.some(hasColumnGrants);
  const scope = whole ? `ALL TABLES IN SCHEMA ${quoteName(schema)}` : ungranted.map(quoteTable).join(", ");
  const grants = [
    ...(seesSchema ? [] : [usageSql(schema, role)]),
    ...(ungranted.length > 0 ? [`GRANT SELECT ON ${scope} TO ${role};`] : []),
  ];
  return [tableError(`${role} may not read ${someNames(closed.map(qualified))}`, sqlFix(grants.join(" ")))];
}

/** Someone chose those columns, so the wider grant is left to them and stays out of the script. */
const columnGrants = (table: Access): Finding =>
  tableError(
    `${table.role} has column grants on ${qualified(table)}, which are not enough whichever columns they cover: a copy locks the table, and that takes SELECT on all of it`,
    {
      fix: `Withhold columns with \`exclude\` or the publication's column list, then run GRANT SELECT ON ${quoteTable(table)} TO ${table.role};`,
    },
  );

function rowSecurity(tables: Access[]): Finding[] {
  const hidden = tables.filter((table) => table.filtered);
  if (!hidden[0]) return [];
  const { role } = hidden[0];
  const message = `Row security hides rows of ${someNames(hidden.map(qualified))} from ${role}`;
  return [tableError(message, sqlFix(`ALTER ROLE ${role} BYPASSRLS;`))];
}

/**
 * A grant covers only the tables that exist, and a partition does not inherit its parent's. `growing` are the tables of
 * one schema beside which more will be selected. Their owners are the best guess at who will make those.
 */
function laterTables(growing: Access[]): Finding[] {
  const closed = growing.filter(({ readsNext }) => !readsNext);
  return [...Map.groupBy(closed, ({ owner }) => owner).values()].map((tables) => {
    const { schema, owner, role } = tables[0] as Access;
    const sql = `ALTER DEFAULT PRIVILEGES FOR ROLE ${owner} IN SCHEMA ${quoteName(schema)} GRANT SELECT ON TABLES TO ${role};`;
    return {
      level: "warning",
      message: `${role} will not be able to read the tables and partitions that ${owner} makes in schema ${schema} from now on`,
      ...(growing.some(hasColumnGrants) ? { fix: `Grant each new one, or all of them with ${sql}` } : sqlFix(sql)),
    };
  });
}

/** Reading a value needs no right to its type. Looking a row up by its key does, since that query names the type. */
async function keyTypeFindings(session: Session, tables: TableSnapshot[]): Promise<Finding[]> {
  const types = tables.flatMap(({ key, columns }) =>
    columns.flatMap(({ attnum, typeOid }) => (key.includes(attnum) ? typeOid : [])),
  );
  const closed = await session.query<{ schema: string; role: string; types: string[] }>(CLOSED_TYPE_SCHEMAS, [types]);
  return closed.map(({ schema, role, types }) =>
    tableError(
      `${role} may not use schema ${schema}, and so cannot look rows up by a key of type ${someNames(types)}`,
      sqlFix(usageSql(schema, role)),
    ),
  );
}

/** The copy reads each table and partition directly. `entries` is the `tables` setting. */
export async function accessFindings(session: Session, tables: TableSnapshot[], entries: string[]): Promise<Finding[]> {
  const oidsOf = (table: TableSnapshot): number[] => [table.oid, ...table.partitions.map((leaf) => leaf.oid)];
  const rows = await session.query<Access>(ACCESS, [tables.flatMap(oidsOf)]);
  const schemas = [...Map.groupBy(rows, (row) => row.schema).values()];
  const patterns = entries.filter((entry) => isPattern(entry) && !isNegated(entry)).map(matcher);
  const growing = new Set(
    tables.filter((table) => table.partitioned || patterns.some((matches) => matches(table))).flatMap(oidsOf),
  );
  return [
    ...schemas.flatMap((inSchema) => unreadable(inSchema, entries)),
    ...schemas.flatMap((inSchema) => laterTables(inSchema.filter(({ oid }) => growing.has(oid)))),
    ...rows.filter(hasColumnGrants).map(columnGrants),
    ...(await keyTypeFindings(session, tables)),
    ...rowSecurity(rows),
  ];
}
