// What is read of each selected table: its partitions, the indexes that can serve as its key, and its columns. These
// read the catalogs directly: pg_partition_tree and pg_publication_tables would wait for a migration's lock.
import type { TableName } from "../../settings/table-names.ts";
import { quoteName, quoteTable } from "../connection/session.ts";

export interface UniqueIndex {
  /** Its constraint's OID if it has one, since that outlasts a rebuild of the index. */
  id: number;
  name: string;
  primary: boolean;
  identity: boolean;
  columns: string[];
}

export interface Indexed extends TableName {
  /** As in `pg_class.relreplident`: default, nothing, full or index. */
  identity: "d" | "n" | "f" | "i";
  /** The primary key first. */
  keys: UniqueIndex[];
}

/** A condition on `pg_index`. */
export const USABLE_INDEX = "indisunique AND indisvalid AND indimmediate AND indpred IS NULL AND indexprs IS NULL";

/** A subquery that gives the `keys` of the relation `c`. */
export const UNIQUE_INDEXES = `
  (SELECT coalesce(json_agg(json_build_object(
      'id', coalesce((SELECT oid FROM pg_constraint WHERE conrelid = c.oid AND conindid = indexrelid AND contype IN ('p', 'u')), indexrelid)::int8,
      'name', (SELECT relname FROM pg_class WHERE oid = indexrelid), 'primary', indisprimary, 'identity', indisreplident,
      'columns', k.columns) ORDER BY indisprimary DESC, indisreplident DESC, indexrelid), '[]')
    FROM pg_index, LATERAL (
      SELECT array_agg(attname ORDER BY place) AS columns, bool_and(attnotnull) AS required
      FROM unnest(indkey::int2[]) WITH ORDINALITY u(attnum, place)
      JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = u.attnum WHERE place <= indnkeyatts) k
    WHERE indrelid = c.oid AND ${USABLE_INDEX} AND k.required)`;

/** What every update and delete carries of the old row. */
export type Identity = UniqueIndex | "full";

export function identityOf({ identity, keys }: Indexed): Identity | undefined {
  if (identity === "f") return "full";
  return keys.find((index) => (identity === "d" ? index.primary : identity === "i" && index.identity));
}

export function identitySql(table: TableName, identity: Identity): string {
  const choice =
    identity === "full" ? "FULL" : identity.primary ? "DEFAULT" : `USING INDEX ${quoteName(identity.name)}`;
  return `ALTER TABLE ${quoteTable(table)} REPLICA IDENTITY ${choice};`;
}

/** A selected table, or a partition of one at any depth. */
export interface RelationRow extends Indexed {
  root: number;
  oid: number;
  kind: string;
  logged: boolean;
  filenode: number;
  lastAttnum: number;
  link: string;
  /** The relation that it is a partition of, and its bound there as Postgres prints it. For the root, 0 and "". */
  parent: number;
  bound: string;
  /** The columns by which it is partitioned; null for an expression, or a column with a comparison of its own. */
  partitionKey: (string | null)[];
  /** `attmissingval` by column name, as the text of an array of one. */
  stored: Record<string, string>;
}

/**
 * DETACH PARTITION CONCURRENTLY commits twice, and can be interrupted in between for good. From the first commit on,
 * queries of the parent leave the partition out, so it counts as detached.
 */
export const RELATIONS = `
  WITH RECURSIVE tree(root, parent, oid, link) AS (
    SELECT oid, 0::oid, oid, '' FROM unnest($1::oid[]) oid
    UNION ALL SELECT root, inhparent, inhrelid, link || i.xmin || ' ' FROM tree JOIN pg_inherits i ON inhparent = tree.oid
      JOIN pg_class c ON c.oid = inhrelid WHERE relispartition AND NOT inhdetachpending)
  SELECT root, c.oid, nspname AS schema, relname AS name, relkind AS kind, relpersistence = 'p' AS logged,
    relreplident AS identity, relfilenode AS filenode, relnatts AS "lastAttnum", link, parent,
    CASE WHEN parent = 0 THEN '' ELSE pg_get_expr(relpartbound, 0) END AS bound,
    ARRAY(SELECT (SELECT attname::text FROM pg_attribute a, pg_opclass o WHERE attrelid = c.oid AND a.attnum = k.attnum
          AND o.oid = k.class AND opcdefault AND opcnamespace = 'pg_catalog'::regnamespace
          AND NOT EXISTS (SELECT FROM pg_collation WHERE oid = k.coll AND NOT collisdeterministic))
      FROM pg_partitioned_table,
        unnest(partattrs::int2[], partclass::oid[], partcollation::oid[]) WITH ORDINALITY k(attnum, class, coll, place)
      WHERE partrelid = c.oid ORDER BY place) AS "partitionKey",
    ${UNIQUE_INDEXES} AS keys,
    (SELECT coalesce(json_object_agg(attname, attmissingval::text ORDER BY attnum), '{}') FROM pg_attribute
      WHERE attrelid = c.oid AND atthasmissing AND NOT attisdropped) AS stored
  FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace ORDER BY c.oid`;

export interface ColumnRow {
  table: number;
  attnum: number;
  name: string;
  typeOid: number;
  typmod: number;
  typeName: string;
  notNull: boolean;
  generated: "" | "s" | "v";
  xmin: string;
}

/** From 18 on, a NOT NULL that is NOT VALID sets attnotnull while old rows may still hold NULL. */
export const COLUMNS = `
  SELECT attrelid AS table, attnum, attname AS name, atttypid AS "typeOid", atttypmod AS typmod,
    format_type(atttypid, atttypmod) AS "typeName", attgenerated AS generated, xmin::text,
    attnotnull AND (attrelid, attnum) NOT IN
      (SELECT conrelid, conkey[1] FROM pg_constraint WHERE contype = 'n' AND NOT convalidated AND conrelid <> 0) AS "notNull"
  FROM pg_attribute WHERE attrelid = ANY($1) AND attnum > 0 AND NOT attisdropped ORDER BY attrelid, attnum`;
