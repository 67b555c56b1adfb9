import { type Finding, someNames, sqlFix, tableError } from "../../common/finding.ts";
import type { TableSnapshot } from "../../engine/catalog/catalog.ts";
import { isNegated, parseTableName, qualified, type TableName } from "../../settings/table-names.ts";
import { quoteName, quoteTable, type Session } from "../connection/session.ts";

interface Access extends TableName {
  role: string;
  seesSchema: boolean;
  readsTable: boolean;
  readsColumns: boolean;
  filtered: boolean;
}

const ACCESS = `
  SELECT nspname AS schema, relname AS name, quote_ident(current_user) AS role, row_security_active(c.oid) AS filtered,
    has_schema_privilege(relnamespace, 'USAGE') AS "seesSchema", has_table_privilege(c.oid, 'SELECT') AS "readsTable",
    has_any_column_privilege(c.oid, 'SELECT') AS "readsColumns"
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ANY($1) ORDER BY nspname, relname`;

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
    ...(seesSchema ? [] : [`GRANT USAGE ON SCHEMA ${quoteName(schema)} TO ${role};`]),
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

/** The copy reads each table and partition directly. `entries` is the `tables` setting. */
export async function accessFindings(session: Session, tables: TableSnapshot[], entries: string[]): Promise<Finding[]> {
  const oids = tables.flatMap((table) => [table.oid, ...table.leaves.map((leaf) => leaf.oid)]);
  const rows = await session.query<Access>(ACCESS, [oids]);
  return [
    ...[...Map.groupBy(rows, (row) => row.schema).values()].flatMap((inSchema) => unreadable(inSchema, entries)),
    ...rows.filter(hasColumnGrants).map(columnGrants),
    ...rowSecurity(rows),
  ];
}
