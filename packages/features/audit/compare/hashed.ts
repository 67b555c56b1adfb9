// Postgres has a hashed column's values and ClickHouse its hashes, and neither may get the key. So those values are read
// and hashed here. Postgres still digests the rest of each row, and that digest is finished here.

import { hash } from "node:crypto";
import { type HashKey, requireKey } from "../../../common/hash-key.ts";
import { sumOf } from "../../../common/lists.ts";
import type { LayoutColumn } from "../../../engine/table/layout.ts";
import { array, field, md5, printedOrNull } from "./postgres-text.ts";
import { byHashing, type Query } from "./sides.ts";

export type Texts = (string | null)[];

/** Turns the texts of some columns in Postgres into what ClickHouse should hold. */
export function hasherOf(columns: LayoutColumn[], hashKey: HashKey | undefined): (texts: Texts) => Texts {
  const keys = columns.map(({ hashedWith }) => (hashedWith ? requireKey(hashKey, hashedWith) : undefined));
  return (texts) => texts.map((text, place) => (text === null ? null : (keys[place]?.hashText(text) ?? text)));
}

const fieldOf = (hashed: string | null): string => (hashed === null ? "N" : `"${hashed}"`);

/** What `rowDigest` in clickhouse-text.ts gives for columns of which some are hashed. */
export interface SplitDigest {
  /** A text array: the MD5 of the other columns, and then the hashed columns' values. */
  sql: string;
  finish(parts: Texts): bigint;
  /** The MD5 of each hashed column's canonical text. */
  ofColumns(parts: Texts): string[];
}

export function splitDigest(
  columns: LayoutColumn[],
  valueOf: (column: LayoutColumn) => string,
  hashKey: HashKey | undefined,
): SplitDigest {
  const { plain, hashed } = byHashing(columns);
  const hashAll = hasherOf(hashed, hashKey);
  const fieldsOf = (parts: Texts): string[] => hashAll(parts.slice(1)).map(fieldOf);
  const rest = md5(plain.map((column) => field(valueOf(column), column)));
  return {
    sql: array([rest, ...hashed.map(valueOf).map(printedOrNull)]),
    finish: (parts) =>
      BigInt.asIntN(64, BigInt(`0x${hash("md5", [parts[0], ...fieldsOf(parts)].join()).slice(0, 16)}`)),
    ofColumns: (parts) => fieldsOf(parts).map((text) => hash("md5", text)),
  };
}

const FETCH = { firstRows: 10, mostRows: 10_000, chars: 8_000_000 };

/** A query's rows, a few megabytes at a time. It must run in a transaction. */
export async function* inBatches<Row>(query: Query, sql: string, values?: unknown[]): AsyncGenerator<Row[]> {
  await query(`DECLARE rows NO SCROLL CURSOR FOR ${sql}`, values);
  for (let size = FETCH.firstRows; ; ) {
    const rows = await query<Row & object>(`FETCH ${size} FROM rows`);
    yield rows;
    if (rows.length < size) break;
    const fitting = Math.ceil((size * FETCH.chars) / charsIn(rows));
    size = Math.min(8 * size, fitting, FETCH.mostRows);
  }
  await query("CLOSE rows");
}

function charsIn(value: unknown): number {
  if (typeof value === "string") return value.length;
  return value && typeof value === "object" ? sumOf(Object.values(value), charsIn) : 1;
}
