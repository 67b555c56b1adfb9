import pg from "pg";
import { keyColumns, type Layout, type LayoutColumn, liveColumns } from "../../../engine/table/layout.ts";
import {
  BUCKET_BITS,
  type BucketSum,
  type Checksums,
  hasIntegerKey,
  isSeekable,
  type Query,
  RANGE_BITS,
  type RowDigest,
} from "../checksums.ts";
import { array, digest as digestOf, field, keyText, leadingBits, md5, printedOrNull } from "./canonical.ts";
import { queryByPages } from "./page-scan.ts";

export interface PostgresTable {
  schema: string;
  name: string;
  partitioned: boolean;
  /** The condition that the published rows meet. */
  filter?: string;
}

/** A type with its domains removed, and the schema of its `=`, which for an extension is outside the search path. */
const KEY_TYPE = `
  WITH RECURSIVE chain AS (
    SELECT oid, typbasetype FROM pg_type WHERE oid = $1
    UNION ALL SELECT t.oid, t.typbasetype FROM pg_type t JOIN chain ON t.oid = chain.typbasetype)
  SELECT format_type(chain.oid, -1) AS type, coalesce(oprnamespace::regnamespace::text, 'pg_catalog') AS schema
  FROM chain LEFT JOIN pg_operator ON oprname = '=' AND oprleft = chain.oid AND oprright = chain.oid
  WHERE typbasetype = 0`;

const valueOf = (column: LayoutColumn): string => `t.${pg.escapeIdentifier(column.name)}`;
const fieldOf = (column: LayoutColumn): string => field(valueOf(column), column);
const keyOf = (column: LayoutColumn): string => keyText(valueOf(column), column);

/** The condition that a key column equals the text `wanted`, in a form that its index can serve. */
async function keyMatch(query: Query, column: LayoutColumn, wanted: string): Promise<string> {
  const [found] = await query<{ type: string; schema: string }>(KEY_TYPE, [column.typeOid]);
  if (!found || !isSeekable(column)) return `${keyOf(column)} = ${wanted}`;
  // ClickHouse may hold a label that has since been renamed, which a cast would refuse.
  const typed =
    column.source.base === "enum" && column.source.delimiter === undefined
      ? `(SELECT label FROM unnest(enum_range(NULL::${found.type})) label WHERE label::text = ${wanted})`
      : `${wanted}::${found.type}`;
  return `${valueOf(column)}::${found.type} OPERATOR(${found.schema}.=) ${typed}`;
}

export interface PostgresChecksums extends Checksums {
  /** Some columns of the rows with these keys, as Postgres prints them. */
  texts(keys: string[][], columns: LayoutColumn[]): Promise<{ key: string[]; texts: (string | null)[] }[]>;
}

export async function postgresChecksums(
  query: Query,
  source: PostgresTable,
  layout: Layout,
): Promise<PostgresChecksums> {
  const table = `${pg.escapeIdentifier(source.schema)}.${pg.escapeIdentifier(source.name)}`;
  const from = `${source.partitioned ? "" : "ONLY "}${table} t`;
  const { filter = "true" } = source;
  const inPages = `${from} WHERE ${filter} AND t.ctid >= $1::tid AND t.ctid < $2::tid`;

  const keys = keyColumns(layout);
  const fields = liveColumns(layout).map(fieldOf);
  const digest = digestOf(fields);
  const keyAndDigest = `${array(keys.map(keyOf))} AS key, ${digest}::text AS digest`;
  const bucket = hasIntegerKey(layout)
    ? `((${keys.map(valueOf).join()}::int8 >> ${RANGE_BITS}) & ${2 ** BUCKET_BITS - 1})::int`
    : `${leadingBits(md5(keys.map(keyOf)), BUCKET_BITS)}::int`;

  const matches = await Promise.all(keys.map((column, i) => keyMatch(query, column, `wanted."key ${i}"`)));
  const wanted = `unnest(${keys.map((_, i) => `$${i + 1}::text[]`).join()}) wanted(${keys.map((_, i) => `"key ${i}"`).join()})`;

  function lookUp<Row>(select: string, values: string[][]): Promise<Row[]> {
    // Postgres refuses a NUL in text, so no row has such a key.
    const possible = values.filter((key) => !key.some((text) => text.includes("\0")));
    return query<Row>(
      `SELECT ${select} FROM ${wanted} JOIN ${from} ON ${matches.join(" AND ")} WHERE ${filter}`,
      keys.map((_, i) => possible.map((key) => key[i])),
    );
  }

  return {
    sums: () =>
      queryByPages<BucketSum>(
        query,
        table,
        `SELECT ${bucket} AS bucket, count(*)::int AS rows, sum(${digest})::text AS sum FROM ${inPages} GROUP BY ${bucket}`,
      ),
    digests: (buckets) =>
      queryByPages<RowDigest>(
        query,
        table,
        `SELECT ${keyAndDigest} FROM ${inPages} AND ${bucket} = ANY('{${buckets.join()}}')`,
      ),
    find(values, withColumns) {
      const columns = array(withColumns ? fields.map((text) => md5([text])) : []);
      return lookUp(`${keyAndDigest}, t.xmin::text AS stamp, ${columns} AS columns`, values);
    },
    texts: (values, columns) =>
      lookUp(`${array(keys.map(keyOf))} AS key, ${array(columns.map(valueOf).map(printedOrNull))} AS texts`, values),
  };
}
