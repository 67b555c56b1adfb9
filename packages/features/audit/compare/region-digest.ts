// A hash for each row costs Postgres several times as much as a copy does. So where both databases can read a region in
// one order, each column's values are joined and hashed at once, in the cheapest form that the two share. That form need
// not fit every value: if the digests differ, the region is compared again by the rows' canonical text.

import { quoteName } from "../../../clickhouse/quote.ts";
import type { LayoutColumn } from "../../../engine/table/layout.ts";
import * as clickhouse from "./clickhouse-text.ts";
import * as postgres from "./postgres-text.ts";

/** An expression for each side that gives NULL, or else the same text, or with `binary` the same bytes. */
interface SharedForm {
  postgres: (value: string) => string;
  clickhouse: (value: string) => string;
  binary?: boolean;
}

/** Postgres counts time from the year 2000. */
const POSTGRES_EPOCH_SECONDS = 946_684_800;

const bigEndian = (integer: string): string => `concat(reverse(reinterpretAsFixedString(${integer})), '')`;

function cheapForm({ source: { base, typmod, delimiter }, target, exact }: LayoutColumn): SharedForm | undefined {
  if (delimiter !== undefined || exact !== undefined) return undefined;
  const asText = (value: string): string => `${value}::text`;
  if (target.includes("String"))
    return /^(text|varchar|jsonb?)$/.test(base)
      ? { postgres: asText, clickhouse: (value) => `toString(${value})` }
      : undefined;
  if (/^(int[248]|uuid|bool)$/.test(base) && /^(U?Int|UUID|Bool)/.test(target))
    return { postgres: asText, clickhouse: (value) => `toString(${value})` };
  const scale = /^Decimal\(\d+, (\d+)\)$/.exec(target)?.[1];
  if (base === "numeric" && typmod >= 0 && scale)
    return { postgres: asText, clickhouse: (value) => `toDecimalString(${value}, ${scale})` };
  if (!/^timestamp(tz)?$/.test(base) || !target.startsWith("DateTime64(6")) return undefined;
  return {
    postgres: (value) => `${base}_send(${value})`,
    clickhouse: (value) => bigEndian(`toUnixTimestamp64Micro(${value}) - ${POSTGRES_EPOCH_SECONDS}000000`),
    binary: true,
  };
}

const formOf = (column: LayoutColumn): SharedForm =>
  cheapForm(column) ?? {
    postgres: (value) => `coalesce(${postgres.field(value, column)}, 'N')`,
    clickhouse: (value) => clickhouse.field(value, column),
  };

/** Longer text is hashed first, which bounds the memory that a region takes. */
const LONG_BYTES = 256;
const mayBeLong = ({ target }: LayoutColumn): boolean => /String|Array/.test(target);

/** `select` reads each column from a table, and `digest` aggregates the rows of that which meet `counts`. */
interface RegionDigestSql {
  select: string;
  digest: string;
}

export function postgresRegionDigest(
  columns: LayoutColumn[],
  valueOf: (column: LayoutColumn) => string,
  counts: string,
): RegionDigestSql {
  const hashes = columns.map((column, place) => {
    const cell = `c${place}`;
    const short = mayBeLong(column)
      ? `CASE WHEN octet_length(${cell}) > ${LONG_BYTES} THEN md5(convert_to(${cell}, 'UTF8')) ELSE ${cell} END`
      : cell;
    const joined = formOf(column).binary
      ? `string_agg(coalesce(${cell}, '\\x1e'::bytea), '\\x1f'::bytea) FILTER (WHERE ${counts})`
      : `convert_to(string_agg(coalesce(${short}, chr(30)), chr(31)) FILTER (WHERE ${counts}), 'UTF8')`;
    return `encode(sha256(coalesce(${joined}, '')), 'hex')`;
  });
  return {
    select: columns.map((column, place) => `${formOf(column).postgres(valueOf(column))} AS c${place}`).join(", "),
    digest: `md5(array_to_string(${postgres.array(hashes)}, ''))`,
  };
}

export function clickhouseRegionDigest(columns: LayoutColumn[], counts: string): string {
  const hashes = columns.map((column) => {
    const cell = formOf(column).clickhouse(quoteName(column.name));
    const short = mayBeLong(column) ? `if(length(${cell}) > ${LONG_BYTES}, lower(hex(MD5(${cell}))), ${cell})` : cell;
    return `lower(hex(SHA256(arrayStringConcat(groupArrayIf(ifNull(${short}, '\\x1e'), ${counts}), '\\x1f'))))`;
  });
  return `lower(hex(MD5(arrayStringConcat(${clickhouse.array(hashes)}))))`;
}
