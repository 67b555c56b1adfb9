import pg from "pg";
import { resize } from "../../../common/throttle.ts";
import { keyColumns, type Layout, type LayoutColumn, liveColumns } from "../../../engine/table/layout.ts";
import { tookTooLong } from "../../../postgres/connection/errors.ts";
import { type KeyMatch, keyMatches } from "../../../postgres/scan/key-match.ts";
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

export interface PostgresTable {
  schema: string;
  name: string;
  partitioned: boolean;
  /** The condition that the published rows meet. */
  filter?: string;
}

const valueOf = (column: LayoutColumn): string => `t.${pg.escapeIdentifier(column.name)}`;
const fieldOf = (column: LayoutColumn): string => field(valueOf(column), column);
const keyOf = (column: LayoutColumn): string => keyText(valueOf(column), column);

/** The condition that a key column equals the text `wanted`, in a form that its index can serve. */
function keyMatch(found: KeyMatch | undefined, column: LayoutColumn, wanted: string): string {
  if (!found || !isSeekable(column)) return `${keyOf(column)} = ${wanted}`;
  // ClickHouse may hold a label that has since been renamed, which a cast would refuse.
  const typed =
    column.source.base === "enum" && column.source.delimiter === undefined
      ? `(SELECT label FROM unnest(enum_range(NULL::${found.type})) label WHERE label::text = ${wanted})`
      : wanted;
  return found.equals(valueOf(column), typed);
}

const FIRST_STEP_PAGES = 4;
/** Holds about 100,000 of the narrowest rows. */
const LARGEST_STEP_PAGES = 512;

const LEAF_PAGES = `
  SELECT (pg_relation_size(relid) / current_setting('block_size')::int)::float8 AS pages
  FROM (SELECT relid FROM pg_partition_tree($1::regclass) UNION SELECT $1::regclass) tree`;

/**
 * Runs `select` on one range of pages after another, given as the tids $1 and $2. Unlike ranges of keys, this reads
 * the disk in order and needs no operator of the key's type. A row that is written meanwhile may be seen twice or never.
 */
async function* queryByPages<Row>(query: Query, table: string, select: string): AsyncGenerator<Row[]> {
  const leaves = await query<{ pages: number | null }>(LEAF_PAGES, [table]);
  let budget = FIRST_STEP_PAGES;
  for (let page = 0; ; ) {
    // A range of pages is read from every partition that is long enough.
    const unfinished = leaves.filter(({ pages }) => (pages ?? 0) > page).length;
    if (unfinished === 0) return;
    const step = Math.ceil(budget / unfinished);
    const began = performance.now();
    const rows = await query<Row>(select, [`(${page},0)`, `(${page + step},0)`]).catch((error: unknown) => {
      if (step === 1 || !tookTooLong(error)) throw error;
    });
    budget = resize(budget, rows ? performance.now() - began : "failed", LARGEST_STEP_PAGES);
    if (!rows) continue;
    page += step;
    yield rows;
  }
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

  const byName = await keyMatches(
    query,
    table,
    keys.map(({ name }) => name),
  );
  const matches = keys.map((column, i) => keyMatch(byName.get(column.name), column, `wanted."key ${i}"`));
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
