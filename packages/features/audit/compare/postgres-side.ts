import pg from "pg";
import { keyColumns, type Layout, type LayoutColumn, liveColumns } from "../../../engine/table/layout.ts";
import { type KeyMatch, keyMatches } from "../../../postgres/scan/key-match.ts";
import { array, digest as digestOf, field, keyText, leadingBits, md5, printedOrNull } from "./postgres-text.ts";
import { postgresRegionDigest } from "./region-digest.ts";
import {
  BUCKET_BITS,
  hasIntegerKey,
  inRegion,
  isSeekable,
  type Query,
  RANGE_BITS,
  type Region,
  type RegionDigest,
  type Scanned,
  type ScanScope,
  type Side,
} from "./sides.ts";

/** The table as one transaction has it locked. */
export interface PostgresTable {
  query: Query;
  oid: number;
  /** Ready for a FROM clause. */
  from: string;
  /** The condition that the published rows meet. */
  filter: string;
}

export type ReadTable = <T>(read: (table: PostgresTable) => Promise<T>) => Promise<T>;

const valueOf = (column: LayoutColumn): string => `t.${pg.escapeIdentifier(column.name)}`;
const fieldOf = (column: LayoutColumn): string => field(valueOf(column), column);
const spelledKey = (column: LayoutColumn): string => keyText(valueOf(column), column);

/** The condition that a key column equals the text `wanted`, in a form that its index can serve. */
function keyMatch(found: KeyMatch | undefined, column: LayoutColumn, wanted: string): string {
  if (!found || !isSeekable(column)) return `${spelledKey(column)} = ${wanted}`;
  // ClickHouse may hold a label that has since been renamed, which a cast would refuse.
  const typed =
    column.source.base === "enum" && column.source.delimiter === undefined
      ? `(SELECT label FROM unnest(enum_range(NULL::${found.type})) label WHERE label::text = ${wanted})`
      : wanted;
  return found.equals(valueOf(column), typed);
}

/** Pages that hold wide rows cost no less to read, since TOAST is elsewhere. */
const ROWS_PER_PAGE = 100;

const LEAF_PAGES = `
  SELECT (pg_relation_size(relid) / current_setting('block_size')::int)::float8 AS pages
  FROM (SELECT relid FROM pg_partition_tree($1::regclass) UNION SELECT $1::regclass) tree`;

/**
 * Unlike a range of keys, one of pages reads the disk in order and needs no operator of the key's type. A row that is
 * written meanwhile may be seen twice or never, and is out of scope.
 */
async function nextPages(
  { query, oid }: PostgresTable,
  { piece }: ScanScope,
): Promise<{ condition: string; next?: number }> {
  if (!piece) return { condition: "true" };
  const first = typeof piece.from === "number" ? piece.from : 0;
  const leaves = (await query<{ pages: number | null }>(LEAF_PAGES, [oid])).map(({ pages }) => pages ?? 0);
  // The range is read from every partition that is long enough.
  const unfinished = leaves.filter((pages) => pages > first);
  const end = first + Math.ceil(piece.rows / ROWS_PER_PAGE / Math.max(unfinished.length, 1));
  return {
    condition: `t.ctid >= '(${first},0)'::tid AND t.ctid < '(${end},0)'::tid`,
    next: unfinished.some((pages) => pages > end) ? end : undefined,
  };
}

/** A very old id has wrapped round, and may have a negative age. */
const isRecent = ({ mark }: ScanScope): string =>
  `(age(t.xmin) BETWEEN 0 AND (SELECT age('${mark.xid % 2 ** 32}'::xid)))`;

export interface PostgresSide extends Side {
  /** Some columns of the rows with these keys, as Postgres prints them. */
  texts(keys: string[][], columns: LayoutColumn[]): Promise<{ key: string[]; texts: (string | null)[] }[]>;
}

export function postgresSide(read: ReadTable, layout: Layout): PostgresSide {
  const keys = keyColumns(layout);
  const columns = liveColumns(layout);
  const first = valueOf(keys[0] as LayoutColumn);
  const fields = columns.map(fieldOf);
  const digest = digestOf(fields);
  const keyAndDigest = `${array(keys.map(spelledKey))} AS key, ${digest}::text AS digest`;
  const bucket = hasIntegerKey(layout)
    ? `((${first}::int8 >> ${RANGE_BITS}) & ${2 ** BUCKET_BITS - 1})::int`
    : `${leadingBits(md5(keys.map(spelledKey)), BUCKET_BITS)}::int`;
  const rowsIn = ({ from, filter }: PostgresTable, region: Region): string =>
    `${from} t WHERE ${filter} AND ${inRegion(first, region)}`;

  const scan = <Row>(scope: ScanScope, select: string, rest: string): Promise<Scanned<Row>> =>
    read(async (table) => {
      const { condition, next } = await nextPages(table, scope);
      const sql = `SELECT ${select} FROM ${rowsIn(table, scope.region)} AND ${condition} ${rest}`;
      return { found: await table.query<Row>(sql), next };
    });

  let matches: Map<string, KeyMatch> | undefined;
  const lookUp = <Row>(select: string, values: string[][]): Promise<Row[]> =>
    read(async ({ query, oid, from, filter }) => {
      matches ??= await keyMatches(
        query,
        oid,
        keys.map(({ name }) => name),
      );
      const on = keys.map((column, i) => keyMatch(matches?.get(column.name), column, `wanted."key ${i}"`));
      const wanted = `unnest(${keys.map((_, i) => `$${i + 1}::text[]`).join()}) wanted(${keys.map((_, i) => `"key ${i}"`).join()})`;
      // Postgres refuses a NUL in text, so no row has such a key.
      const possible = values.filter((key) => !key.some((text) => text.includes("\0")));
      return query<Row>(
        `SELECT ${select} FROM ${wanted} JOIN ${from} t ON ${on.join(" AND ")} WHERE ${filter}`,
        keys.map((_, i) => possible.map((key) => key[i])),
      );
    });

  return {
    cut: (after, rows) =>
      read(async (table) => {
        const order = rows === "last" ? "DESC" : `OFFSET ${rows - 1}`;
        const sql = `SELECT ${first}::text AS value FROM ${rowsIn(table, { after })} ORDER BY ${first} ${order} LIMIT 1`;
        return (await table.query<{ value: string }>(sql))[0]?.value;
      }),
    digest: (scope, mostRows) =>
      read(async (table) => {
        const sql = postgresRegionDigest(columns, valueOf, "NOT recent");
        const [row] = await table.query<RegionDigest>(
          `SELECT count(*)::int AS rows, count(*) FILTER (WHERE recent)::int AS recent, ${sql.digest} AS digest FROM (
             SELECT ${sql.select}, ${isRecent(scope)} AS recent FROM ${rowsIn(table, scope.region)}
             ORDER BY ${keys.map(valueOf).join()} LIMIT ${mostRows}) ordered`,
        );
        return row as RegionDigest;
      }),
    sums: (scope) =>
      scan(
        scope,
        `${bucket} AS bucket, count(*)::int AS rows, count(*) FILTER (WHERE ${isRecent(scope)})::int AS recent,
         coalesce(sum(${digest}) FILTER (WHERE NOT ${isRecent(scope)}), 0)::text AS sum`,
        `GROUP BY ${bucket}`,
      ),
    list: (scope, buckets) =>
      scan(scope, keyAndDigest, `AND NOT ${isRecent(scope)} AND ${bucket} = ANY('{${buckets.join()}}')`),
    find(values, withColumns) {
      const digests = array(withColumns ? fields.map((text) => md5([text])) : []);
      return lookUp(`${keyAndDigest}, t.xmin::text AS stamp, ${digests} AS columns`, values);
    },
    texts: (values, wanted) =>
      lookUp(
        `${array(keys.map(spelledKey))} AS key, ${array(wanted.map(valueOf).map(printedOrNull))} AS texts`,
        values,
      ),
  };
}
