import { quoteName, quoteText } from "../../../clickhouse/quote.ts";
import type { ColumnFormat, LayoutColumn } from "../../../engine/table/layout.ts";
import { byHashing, isSeekable } from "./sides.ts";

// These expressions give the same text as postgres-text.ts does for a correctly replicated value.

const holdsRawBytes = ({ source, target }: ColumnFormat): boolean =>
  source.base === "bytea" && (source.delimiter === undefined || target.startsWith("Array"));

function scalarText(value: string, format: ColumnFormat): string {
  if (holdsRawBytes(format)) return `concat('\\\\x', lower(hex(${value})))`;
  if (format.target.includes("DateTime64(0")) return `replaceOne(toString(${value}), ' 00:00:00', '')`;
  if (!format.target.includes("Float")) return `toString(${value})`;
  return `if(isNaN(${value}), 'NaN', lower(hex(reverse(reinterpretAsFixedString(toFloat64(${value}))))))`;
}

const quoted = (text: string): string => `concat('"', replaceAll(${text}, '"', '""'), '"')`;

function scalarField(value: string, format: ColumnFormat): string {
  const text = scalarText(`assumeNotNull(${value})`, format);
  return `if(isNull(${value}), 'N', ${format.target.includes("String") ? quoted(text) : text})`;
}

export const joinFields = (array: string): string => `arrayStringConcat(${array}, ',')`;

function typedField(value: string, format: ColumnFormat): string {
  if (!format.target.startsWith("Array")) return scalarField(value, format);
  return `concat('[', ${joinFields(`arrayMap(element -> ${scalarField("element", format)}, ${value})`)}, ']')`;
}

/** A column's canonical text, with that of its exact column. */
export function field(value: string, format: ColumnFormat): string {
  const typed = typedField(value, format);
  if (format.exact === undefined) return typed;
  return `concat(${typed}, ifNull(concat('=', ${quoted(quoteName(format.exact))}), ''))`;
}

/** A key column's shared spelling. */
export const keyText = (value: string, format: ColumnFormat): string =>
  isSeekable(format) ? scalarText(value, format) : typedField(value, format);

/** The reverse of `keyText` for a seekable column; NULL if the type has no such value. */
export function keyValue(text: string, format: ColumnFormat): string {
  if (holdsRawBytes(format)) return `unhex(substring(${text}, 3))`;
  return format.target.includes("String") ? text : `accurateCastOrNull(${text}, ${quoteText(format.target)})`;
}

export const array = (texts: string[]): string => `[${texts.join(", ")}]`;
export const md5 = (texts: string[]): string => `MD5(${joinFields(array(texts))})`;
export const leadingBytes = (hash: string, bytes: number): string => `reverse(substring(${hash}, 1, ${bytes}))`;

/** 64 bits of the hash of some fields. */
const digest = (fields: string[]): string => `reinterpretAsInt64(${leadingBytes(md5(fields), 8)})`;

/** Beside hashed columns, the others are digested first, since Postgres can get no further than that (see hashed.ts). */
export function rowDigest(columns: LayoutColumn[]): string {
  const fieldsOf = (some: LayoutColumn[]): string[] => some.map((column) => field(quoteName(column.name), column));
  const { plain, hashed } = byHashing(columns);
  if (hashed.length === 0) return digest(fieldsOf(plain));
  return digest([`lower(hex(${md5(fieldsOf(plain))}))`, ...fieldsOf(hashed)]);
}
