import type { Selectable } from "../../engine/catalog/selection.ts";
import type { Session } from "../connection/session.ts";

export interface Relation extends Selectable {
  partitioned: boolean;
  owned: boolean;
  /** The tables that inherit from it, other than partitions. */
  children: number[];
}

const RELATIONS = `
  WITH RECURSIVE lineage(child, ancestor, partition) AS (
    SELECT inhrelid, inhparent, relispartition FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid
      WHERE relkind IN ('r', 'p', 'f') AND NOT inhdetachpending
    UNION SELECT child, inhparent, partition FROM lineage JOIN pg_inherits ON inhrelid = ancestor WHERE NOT inhdetachpending)
  SELECT c.oid, nspname AS schema, relname AS name, relkind = 'p' AS partitioned, pg_has_role(relowner, 'USAGE') AS owned,
    CASE relkind WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view' WHEN 'f' THEN 'foreign table' ELSE 'table' END AS kind,
    coalesce(ancestors, '{}') AS ancestors, coalesce(children, '{}') AS children,
    relispartition OR c.oid IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e') AS secondary
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  LEFT JOIN (SELECT child, array_agg(ancestor) AS ancestors FROM lineage WHERE partition GROUP BY child) up ON child = c.oid
  LEFT JOIN (SELECT ancestor, array_agg(child ORDER BY child) AS children FROM lineage WHERE NOT partition GROUP BY ancestor) down
    ON ancestor = c.oid
  WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^pg_' AND nspname <> 'information_schema' ORDER BY c.oid`;

/** All that `tables` could name. */
export const listRelations = (session: Session): Promise<Relation[]> => session.query<Relation>(RELATIONS);

/** Citus keeps these tables' rows in shards, mostly on other servers, where this slot does not see them. */
export async function distributedTables(session: Session): Promise<Set<number>> {
  const rows = await session.query<{ oid: number }>(
    "SELECT logicalrelid::oid AS oid FROM pg_catalog.pg_dist_partition",
  );
  return new Set(rows.map(({ oid }) => oid));
}
