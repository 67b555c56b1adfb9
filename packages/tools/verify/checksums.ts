import { type ColumnFormat, isComparable, keyColumns, type Layout } from "../../engine/table/layout.ts";

/**
 * The two databases sort uuids and collated text differently, so no range of keys means the same to both. Each
 * therefore scans in its own order, and adds every row to one of these buckets, chosen by the key alone.
 */
export const BUCKET_BITS = 12;

/** An integer key is bucketed in ranges of 2^10, so that writes to recent rows disturb few buckets. */
export const RANGE_BITS = 10;

export interface BucketSum {
  bucket: number;
  rows: number;
  /** The sum of the rows' digests, in decimal. */
  sum: string;
}

export interface RowDigest {
  /** The key's columns, in a spelling that both databases share. */
  key: string[];
  /** 64 bits of the MD5 of the row's canonical text, in decimal. */
  digest: string;
}

export interface RowState extends RowDigest {
  /** Changes whenever the row is written. */
  stamp: string;
  /** One digest per live column, if asked for; else empty. */
  columns: string[];
  /** Set for a row in ClickHouse that Postgres need not have. */
  retained?: boolean;
}

/** One database's view of a table. A scan yields pieces of bounded size, with no snapshot across them. */
export interface Checksums {
  sums(): AsyncIterable<BucketSum[]>;
  digests(buckets: number[]): AsyncIterable<RowDigest[]>;
  /** May also return rows whose keys are equal to the given ones but spelled differently. */
  find(keys: string[][], withColumns: boolean): Promise<RowState[]>;
}

export type Query = <Row>(sql: string, values?: unknown[]) => Promise<Row[]>;

export function hasIntegerKey(layout: Layout): boolean {
  const [first, ...others] = keyColumns(layout);
  return others.length === 0 && /^int[248]$/.test(first?.source.base ?? "") && /^U?Int/.test(first?.target ?? "");
}

/** The shared spelling of a float, an array or an hstore is not one that both databases can read back. */
export const isSeekable = (format: ColumnFormat): boolean => isComparable(format) && format.source.base !== "hstore";
