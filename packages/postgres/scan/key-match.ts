// How to find a row by its key. An index can have a collation and an operator class of its own, so a column's plain `=`
// may match rows that the key tells apart, and the index could not serve it either.
import { USABLE_INDEX } from "../catalog/queries.ts";

export interface KeyMatch {
  /** The column's type, with its domains removed. */
  type: string;
  /** The condition that `column` equals `wanted`, which is of its type or is text. It needs no search path. */
  equals: (column: string, wanted: string) => string;
}

const typeName = (oid: string): string =>
  `(SELECT format('%s.%I', typnamespace::regnamespace, typname) FROM pg_type WHERE oid = ${oid})`;

/**
 * Any unique index within the key's columns finds at most the one row. A column that is in none is compared as a new
 * index would compare it. A domain may be over another domain, and an index holds the type at the bottom.
 */
const KEY_COLUMNS = `
  WITH RECURSIVE key AS (
    SELECT attnum, attname, atttypid AS base FROM pg_attribute WHERE attrelid = $1::regclass AND attname = ANY($2)
    UNION ALL SELECT attnum, attname, typbasetype FROM key JOIN pg_type t ON t.oid = base WHERE typbasetype <> 0),
  index AS (
    SELECT indkey, indclass, indcollation FROM pg_index WHERE indrelid = $1::regclass AND ${USABLE_INDEX}
      AND (indkey::int2[])[0:indnkeyatts - 1] <@ ARRAY(SELECT attnum FROM key)
    ORDER BY indisreplident DESC, indisprimary DESC, indexrelid LIMIT 1)
  SELECT DISTINCT ON (attname) attname AS name, ${typeName("base")} AS type,
    ${typeName("opcintype AND typtype <> 'p'")} AS "indexedAs",
    (SELECT format('%s.%I', collnamespace::regnamespace, collname) FROM pg_collation WHERE oid = part.coll) AS collation,
    (SELECT format('%s.%s', oprnamespace::regnamespace, oprname) FROM pg_amop JOIN pg_operator o ON o.oid = amopopr
     WHERE amopfamily = opcfamily AND amoplefttype = opcintype AND amoprighttype = opcintype AND amopstrategy = 3) AS operator
  FROM key JOIN pg_type t ON t.oid = base AND typbasetype = 0
  LEFT JOIN (SELECT u.* FROM index, unnest(indkey::int2[], indclass::oid[], indcollation::oid[]) u(attnum, class, coll)) part USING (attnum)
  LEFT JOIN pg_opclass c ON opcmethod = (SELECT oid FROM pg_am WHERE amname = 'btree')
    AND coalesce(c.oid = part.class, opcdefault AND opcintype = base)`;

type Row = Record<"name" | "type", string> & Record<"indexedAs" | "collation" | "operator", string | null>;

/** By the name of each of the key's columns that `table` has. */
export async function keyMatches(
  query: (sql: string, values: unknown[]) => Promise<Row[]>,
  table: number | string,
  names: string[],
): Promise<Map<string, KeyMatch>> {
  const rows = await query(KEY_COLUMNS, [table, names]);
  return new Map(
    rows.map(({ name, type, indexedAs, collation, operator }) => {
      const cast = indexedAs && indexedAs !== type ? `::${type}::${indexedAs}` : `::${type}`;
      const equals = (column: string, wanted: string): string =>
        `${column}${cast} OPERATOR(${operator ?? "pg_catalog.="}) ${wanted}${cast}${collation ? ` COLLATE ${collation}` : ""}`;
      return [name, { type, equals }];
    }),
  );
}
