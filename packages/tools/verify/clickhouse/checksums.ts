import { quoteName, quoteText, selectSql } from "../../../clickhouse/quote.ts";
import { inRanges } from "../../../clickhouse/rows/conditions.ts";
import { keyRanges } from "../../../clickhouse/rows/key-ranges.ts";
import type { RowRange } from "../../../engine/catalog/bounds.ts";
import {
  keyColumns,
  type Layout,
  type LayoutColumn,
  liveColumns,
  metadataNames,
} from "../../../engine/table/layout.ts";
import {
  BUCKET_BITS,
  type BucketSum,
  type Checksums,
  hasIntegerKey,
  isSeekable,
  type Query,
  RANGE_BITS,
  type RowDigest,
  type RowState,
} from "../checksums.ts";
import { array, digest as digestOf, field, keyText, keyValue, leadingBytes, md5 } from "./canonical.ts";

const nameOf = (column: LayoutColumn): string => quoteName(column.name);
const keyOf = (column: LayoutColumn): string => keyText(nameOf(column), column);

function keyIn(keys: LayoutColumn[], values: string[][]): string {
  const stored = keys.map((column) => (isSeekable(column) ? nameOf(column) : keyOf(column)));
  const wanted = keys.map((column, i) => (isSeekable(column) ? keyValue(`k[${i + 1}]`, column) : `k[${i + 1}]`));
  const list = array(values.map((key) => array(key.map(quoteText))));
  return `(${stored.join()}) IN (SELECT ${wanted.join()} FROM (SELECT arrayJoin(${list}) AS k))`;
}

export interface ClickHouseChecksums extends Checksums {
  /** The retained rows that the scans leave out. */
  countApart(): Promise<number>;
}

export function clickhouseChecksums(
  query: Query,
  { name, layout, retained }: { name: string; layout: Layout; retained: RowRange[] },
  rangeRows: number,
): ClickHouseChecksums {
  const table = quoteName(name);
  const exact = retained.filter((region) => region.exact);
  const apart = inRanges(exact, layout);
  const keys = keyColumns(layout);
  const fields = liveColumns(layout).map((column) => field(nameOf(column), column));
  const digest = digestOf(fields);
  const keyAndDigest = { key: array(keys.map(keyOf)), digest: `toString(${digest})` };
  const bucket = hasIntegerKey(layout)
    ? `toUInt16(bitAnd(bitShiftRight(toInt64(${keys.map(nameOf).join()}), ${RANGE_BITS}), ${2 ** BUCKET_BITS - 1}))`
    : `bitShiftRight(reinterpretAsUInt16(${leadingBytes(md5(keys.map(keyOf)), 2)}), ${16 - BUCKET_BITS})`;

  const select = <Row>(columns: Record<string, string>, rest: string): Promise<Row[]> =>
    query<Row>(selectSql(columns, `${table} FINAL WHERE ${rest}`));

  async function* scan<Row>(columns: Record<string, string>, rest: string): AsyncGenerator<Row[]> {
    for await (const { condition } of keyRanges(query, { name, layout }, rangeRows))
      yield await select<Row>(columns, `${condition} AND NOT ${apart} ${rest}`);
  }

  return {
    sums: () =>
      scan<BucketSum>(
        { bucket, rows: "toUInt32(count())", sum: `toString(sum(toInt128(${digest})))` },
        `GROUP BY ${bucket}`,
      ),
    digests: (buckets) => scan<RowDigest>(keyAndDigest, `AND ${bucket} IN (${buckets.join()})`),
    find(values, withColumns) {
      const version = quoteName(metadataNames(layout.metadataPrefix).version);
      const columns = array(withColumns ? fields.map((text) => `lower(hex(MD5(${text})))`) : []);
      const state = { stamp: `toString(${version})`, columns, retained: `toBool(${inRanges(retained, layout)})` };
      return select<RowState>({ ...keyAndDigest, ...state }, keyIn(keys, values));
    },
    async countApart() {
      const [row] = exact.length > 0 ? await select<{ rows: string }>({ rows: "toString(count())" }, apart) : [];
      return Number(row?.rows ?? 0);
    },
  };
}
