import { quoteText } from "../../clickhouse/quote.ts";
import type { ColumnFormat } from "../../core/table/layout.ts";
import { isSeekable } from "../checksums.ts";

// These expressions give the same text as postgres/canonical.ts does for a correctly replicated value.

/** A user's profile could change how values print. */
const CANONICAL_SETTINGS = `SETTINGS output_format_decimal_trailing_zeros = 0, date_time_output_format = 'simple',
  bool_true_representation = 'true', bool_false_representation = 'false'`;

/** Longer than any name in Postgres. */
const safeAlias = (name: string): string => `walhouse_${name}`.padEnd(64, "_");

/**
 * Selects expressions under the given names. An alias would hide a column of the same name from the rest of its query,
 * so the names are given in an outer query, which sees no column of the table.
 */
export function selectSql(expressions: Record<string, string>, from: string): string {
  const inner = Object.entries(expressions).map(([name, expression]) => `${expression} AS ${safeAlias(name)}`);
  const outer = Object.keys(expressions).map((name) => `${safeAlias(name)} AS ${name}`);
  return `SELECT ${outer.join(", ")} FROM (SELECT ${inner.join(", ")} FROM ${from}) ${CANONICAL_SETTINGS}`;
}

const holdsRawBytes = ({ source, target }: ColumnFormat): boolean =>
  source.base === "bytea" && (source.delimiter === undefined || target.startsWith("Array"));

function scalarText(value: string, format: ColumnFormat): string {
  if (holdsRawBytes(format)) return `concat('\\\\x', lower(hex(${value})))`;
  if (!format.target.includes("Float")) return `toString(${value})`;
  return `if(isNaN(${value}), 'NaN', lower(hex(reverse(reinterpretAsFixedString(toFloat64(${value}))))))`;
}

function scalarField(value: string, format: ColumnFormat): string {
  const text = scalarText(`assumeNotNull(${value})`, format);
  const quoted = format.target.includes("String") ? `concat('"', replaceAll(${text}, '"', '""'), '"')` : text;
  return `if(isNull(${value}), 'N', ${quoted})`;
}

export const joinFields = (array: string): string => `arrayStringConcat(${array}, ',')`;

/** A column's canonical text. */
export function field(value: string, format: ColumnFormat): string {
  if (!format.target.startsWith("Array")) return scalarField(value, format);
  return `concat('[', ${joinFields(`arrayMap(element -> ${scalarField("element", format)}, ${value})`)}, ']')`;
}

/** A key column's shared spelling. */
export const keyText = (value: string, format: ColumnFormat): string =>
  isSeekable(format) ? scalarText(value, format) : field(value, format);

/** The reverse of `keyText` for a seekable column; NULL if the type has no such value. */
export function keyValue(text: string, format: ColumnFormat): string {
  if (holdsRawBytes(format)) return `unhex(substring(${text}, 3))`;
  return format.target.includes("String") ? text : `accurateCastOrNull(${text}, ${quoteText(format.target)})`;
}
