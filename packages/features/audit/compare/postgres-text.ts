import type { ColumnFormat } from "../../../engine/table/layout.ts";
import { isSeekable } from "./sides.ts";

// These expressions restate the type table and the rules for unfit values in SQL. They share no code with the
// encoder, so that verify can catch its faults. clickhouse-text.ts gives the same text from the other side.

const INTEGER_BITS: Record<string, number> = { int2: 16, int4: 32, int8: 64 };

/** As a date, the last one loses its time of day. */
const timeBounds = ({ years }: ColumnFormat): [first: string, last: string] =>
  years === "far" ? ["'0001-01-01'", "'9999-12-31 23:59:59.999999'"] : ["'1900-01-01'", "'2299-12-31 23:59:59.999999'"];

const printed = (value: string): string => `concat(${value}) COLLATE "C"`;
const timestampText = (value: string): string => `to_char(${value}, 'YYYY-MM-DD HH24:MI:SS.US')`;
const asNumeric = (value: string, base: string): string => `${value}${base === "oid" ? "::int8" : ""}::numeric`;

/** `IS NULL` would also hold for a composite whose fields are all NULL. */
const unlessNull = (value: string, text: string): string => `CASE WHEN num_nulls(${value}) = 0 THEN ${text} END`;

export const printedOrNull = (value: string): string => unlessNull(value, printed(value));

/** For a value that is not NULL: what ClickHouse should hold, and the condition that this is exact, if it may not be. */
type Expected = { text: string; fits?: string };

function exactNumber(value: string, { source, target }: ColumnFormat): Expected {
  const [size = 0, scale = 0] = (target.match(/\d+/g) ?? []).map(Number);
  if (target.startsWith("Int") && size >= (INTEGER_BITS[source.base] ?? Infinity)) return { text: `${value}::text` };
  const number = asNumeric(value, source.base);
  const rounded = `round(${number}, ${scale})`;
  const limit = 2n ** BigInt(target.startsWith("Int") ? size - 1 : size);
  const isBare = source.base === "numeric" && source.typmod < 0 && target === "Decimal(76, 20)";
  const inRange = target.startsWith("Decimal")
    ? `abs(${rounded}) < 1e${isBare ? 38 : size - scale}`
    : `${rounded} BETWEEN ${target.startsWith("Int") ? -limit : 0} AND ${limit - 1n}`;
  return {
    text: `CASE WHEN ${inRange} THEN trim_scale(${rounded})::text END`,
    fits: `${inRange} AND ${rounded} = ${number}`,
  };
}

/** The plain cast raises an error where the nearest double is zero or infinite. */
const numericToDouble = (value: string): string => `CASE
  WHEN ${value} IN ('NaN', 'Infinity', '-Infinity', 0) THEN ${value}::float8
  WHEN abs(${value}) >= 2::numeric ^ 1024 - 2::numeric ^ 970 THEN NULL
  WHEN abs(${value}) * 2::numeric ^ 1075 <= 1 THEN sign(${value})::float8 * 0
  ELSE ${value}::float8 END`;

/** Floats are compared by their bits, since the two databases print them differently. */
function float(value: string, { source: { base } }: ColumnFormat): Expected {
  const bits = (double: string): string =>
    `CASE WHEN ${double} = 'NaN' THEN 'NaN' ELSE encode(float8send(${double}), 'hex') END`;
  if (base.startsWith("float")) return { text: bits(`${value}::float8`) };
  const number = asNumeric(value, base);
  const double = numericToDouble(number);
  // A cast gives 15 digits, and the text as many as tell the double from its neighbours.
  const back = `CASE WHEN abs(${number}) >= 2::numeric ^ 53 THEN ${double}::numeric ELSE ${double}::text::numeric END`;
  return { text: bits(double), fits: `coalesce(${back} = ${number}, false)` };
}

function time(value: string, format: ColumnFormat): Expected {
  const [first, last] = timeBounds(format);
  const nearest = `least(greatest(${value}, ${first}), ${last})`;
  const text = format.source.base === "date" ? `${nearest}::text` : timestampText(nearest);
  return { text, fits: `${value} BETWEEN ${first} AND ${last}` };
}

function expected(value: string, format: ColumnFormat): Expected {
  const { source, target } = format;
  if (/^(U?Int|Decimal)/.test(target)) return exactNumber(value, format);
  if (target.startsWith("Float")) return float(value, format);
  if (target.startsWith("Date")) return time(value, format);
  if (target === "Bool" || target === "UUID") return { text: `${value}::text` };
  return { text: source.base === "hstore" && source.delimiter === undefined ? `${value}::json::text` : printed(value) };
}

export const joinFields = (array: string): string => `array_to_string(${array}, ',', 'N')`;

const quoted = (text: string): string => `'"' || replace(${text}, '"', '""') || '"'`;

const isVector = ({ source, target }: ColumnFormat): boolean => target === "Array(Float32)" && source.base === "vector";

function elementOf(format: ColumnFormat): ColumnFormat | undefined {
  const { base, typmod } = format.source;
  const target = /^Array\((.*)\)$/.exec(format.target)?.[1]?.replace(/Nullable\((.*)\)/, "$1");
  return target === undefined ? undefined : { ...format, source: { base, typmod }, target };
}

const elementsOf = (value: string): string => `(SELECT unnest(${value}) AS element) u`;

/** The canonical text of what the typed column should hold, or NULL. Strings are quoted, so that joining loses nothing. */
function typedField(value: string, format: ColumnFormat): string {
  if (isVector(format)) {
    const floats = `translate(${printedOrNull(value)}, '[]', '{}')::real[]`;
    return typedField(floats, { ...format, source: { base: "float4", typmod: -1, delimiter: "," } });
  }
  const element = elementOf(format);
  if (element)
    return `'[' || ${joinFields(`ARRAY(SELECT ${typedField("u.element", element)} FROM ${elementsOf(value)})`)} || ']'`;
  const { text } = expected(value, format);
  return unlessNull(value, format.target.includes("String") ? quoted(text) : text);
}

/** The condition that a value does not fit. It is undefined if all do. */
function isUnfit(value: string, format: ColumnFormat): string | undefined {
  const element = elementOf(format);
  if (!element) {
    const { fits } = expected(value, format);
    return fits && `${value} IS NOT NULL AND NOT (${fits})`;
  }
  if (isVector(format)) return `${value} IS NULL`;
  const unfitElement = isUnfit("u.element", element);
  const anyElement = unfitElement ? ` OR EXISTS (SELECT FROM ${elementsOf(value)} WHERE ${unfitElement})` : "";
  return `${value} IS NULL OR array_ndims(${value}) > 1 OR array_lower(${value}, 1) <> 1${anyElement}`;
}

/**
 * A column's canonical text, or NULL. That of an unfit value ends in its exact text, whether or not ClickHouse has a
 * column for it.
 */
export function field(value: string, format: ColumnFormat): string {
  const typed = typedField(value, format);
  const unfit = isUnfit(value, format);
  if (!unfit) return typed;
  const exact = quoted(`coalesce(${printedOrNull(value)}, 'NULL')`);
  return `coalesce(${typed}, 'N') || CASE WHEN ${unfit} THEN '=' || ${exact} ELSE '' END`;
}

/** A key column's shared spelling. An unfit key keeps its own value, so that it is reported as missing. */
export function keyText(value: string, format: ColumnFormat): string {
  const { source, target } = format;
  if (!isSeekable(format)) return typedField(value, format);
  if (target.startsWith("DateTime64(6")) {
    return `CASE WHEN ${value} BETWEEN ${timeBounds(format).join(" AND ")} THEN ${timestampText(value)} ELSE ${value}::text END`;
  }
  if (target.includes("String")) return printed(value);
  return source.base === "numeric" ? `trim_scale(${value})::text` : `${value}::text`;
}

export const array = (texts: string[]): string => `ARRAY[${texts.join(", ")}]::text[]`;
export const md5 = (texts: string[]): string => `md5(convert_to(${joinFields(array(texts))}, 'UTF8'))`;
export const leadingBits = (hex: string, bits: number): string => `('x' || ${hex})::bit(${bits})::int8`;

/** 64 bits of the hash of some fields. */
export const digest = (fields: string[]): string => leadingBits(md5(fields), 64);
