import { isPattern, matcher, type TableName } from "../../core/settings/table-names.ts";
import type { Session } from "../connection/session.ts";

export interface SelectedTable extends TableName {
  oid: number;
  partitioned: boolean;
  ancestors: number[];
  owned: boolean;
  /** Whether it is a partition, or belongs to an extension. A pattern never selects those. */
  secondary: boolean;
}

const TABLES = `
  WITH RECURSIVE lineage(child, ancestor) AS (
    SELECT inhrelid, inhparent FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid WHERE relispartition AND relkind IN ('r', 'p')
    UNION ALL SELECT child, inhparent FROM lineage JOIN pg_inherits ON inhrelid = ancestor)
  SELECT c.oid, nspname AS schema, relname AS name, relkind = 'p' AS partitioned, coalesce(ancestors, '{}') AS ancestors,
    pg_has_role(relowner, 'USAGE') AS owned,
    relispartition OR c.oid IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e') AS secondary
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  LEFT JOIN (SELECT child, array_agg(ancestor) AS ancestors FROM lineage GROUP BY child) l ON child = c.oid
  WHERE relkind IN ('r', 'p') AND nspname !~ '^pg_' AND nspname <> 'information_schema' ORDER BY c.oid`;

/** The tables that the `tables` setting selects, and its entries that select none. */
export async function selectTables(
  session: Session,
  entries: string[],
): Promise<{ tables: SelectedTable[]; unmatched: string[] }> {
  const all = await session.query<SelectedTable>(TABLES);
  const matches = entries.map((entry) =>
    all.filter(matcher(entry)).filter((table) => !(table.secondary && isPattern(entry))),
  );
  const oids = new Set(matches.flat().map((table) => table.oid));
  return {
    tables: all.filter((table) => oids.has(table.oid) && !table.ancestors.some((oid) => oids.has(oid))),
    unmatched: entries.filter((_, index) => matches[index]?.length === 0),
  };
}
