import type { ColumnFormat } from "../../../engine/table/layout.ts";
import { isSeekable } from "../checksums.ts";

// These expressions restate the type table and the rules for unfit values in SQL. They share no code with the
// encoder, so that verify can catch its faults. clickhouse/canonical.ts gives the same text from the other side.

const INTEGER_BITS: Record<string, number> = { int2: 16, int4: 32, int8: 64 };
const TIMESTAMP_BOUNDS = ["'1900-01-01'", "'2299-12-31 23:59:59.999999'"] as const;

const printed = (value: string): string => `concat(${value}) COLLATE "C"`;
const timestampText = (value: string): string => `to_char(${value}, 'YYYY-MM-DD HH24:MI:SS.US')`;
const asNumeric = (value: string, base: string): string => `${value}${base === "oid" ? "::int8" : ""}::numeric`;

/** `IS NULL` would also hold for a composite whose fields are all NULL. */
const unlessNull = (value: string, text: string): string => `CASE WHEN num_nulls(${value}) = 0 THEN ${text} END`;

export const printedOrNull = (value: string): string => unlessNull(value, printed(value));

function exactNumber(value: string, { source, target, nullable }: ColumnFormat): string {
  const [size = 0, scale = 0] = (target.match(/\d+/g) ?? []).map(Number);
  if (target.startsWith("Int") && size >= (INTEGER_BITS[source.base] ?? Infinity)) return `${value}::text`;
  const rounded = `round(${asNumeric(value, source.base)}, ${scale})`;
  const limit = 2n ** BigInt(target.startsWith("Int") ? size - 1 : size);
  const fits = target.startsWith("Decimal")
    ? `abs(${rounded}) < 1e${size - scale}`
    : `${rounded} BETWEEN ${target.startsWith("Int") ? -limit : 0} AND ${limit - 1n}`;
  return `CASE WHEN ${fits} THEN trim_scale(${rounded})::text ELSE ${nullable ? "NULL" : "'0'"} END`;
}

/** The plain cast raises an error where the nearest double is zero or infinite. */
const numericToDouble = (value: string, nullable: boolean): string => `CASE
  WHEN ${value} IN ('NaN', 'Infinity', '-Infinity', 0) THEN ${value}::float8
  WHEN abs(${value}) >= 2::numeric ^ 1024 - 2::numeric ^ 970 THEN ${nullable ? "NULL" : "0"}
  WHEN abs(${value}) * 2::numeric ^ 1075 <= 1 THEN sign(${value})::float8 * 0
  ELSE ${value}::float8 END`;

/** Floats are compared by their bits, since the two databases print them differently. */
function float(value: string, { source: { base }, nullable }: ColumnFormat): string {
  const double = base.startsWith("float") ? `${value}::float8` : numericToDouble(asNumeric(value, base), nullable);
  return `CASE WHEN ${double} = 'NaN' THEN 'NaN' ELSE encode(float8send(${double}), 'hex') END`;
}

/** What ClickHouse should hold for a value that is not NULL. */
function scalarText(value: string, format: ColumnFormat): string {
  const { source, target } = format;
  if (/^(U?Int|Decimal)/.test(target)) return exactNumber(value, format);
  if (target.startsWith("Float")) return float(value, format);
  if (target === "Date32") return `least(greatest(${value}, '1900-01-01'), '2299-12-31')::text`;
  if (target.startsWith("DateTime64")) {
    return timestampText(`least(greatest(${value}, ${TIMESTAMP_BOUNDS[0]}), ${TIMESTAMP_BOUNDS[1]})`);
  }
  if (target === "Bool" || target === "UUID") return `${value}::text`;
  return source.base === "hstore" && source.delimiter === undefined ? `${value}::json::text` : printed(value);
}

export const joinFields = (array: string): string => `array_to_string(${array}, ',', 'N')`;

/** A column's canonical text, or NULL. Strings are quoted, so that joining fields loses nothing. */
export function field(value: string, format: ColumnFormat): string {
  const element = /^Array\((.*)\)$/.exec(format.target)?.[1]?.replace(/Nullable\((.*)\)/, "$1");
  if (element && format.source.base === "vector" && format.source.delimiter === undefined) {
    const floats = `translate(${printedOrNull(value)}, '[]', '{}')::real[]`;
    return field(floats, { ...format, source: { base: "float4", typmod: -1, delimiter: "," } });
  }
  if (element) {
    const each = field("u.element", {
      source: { base: format.source.base, typmod: -1 },
      target: element,
      nullable: true,
    });
    return `'[' || ${joinFields(`ARRAY(SELECT ${each} FROM (SELECT unnest(${value}) AS element) u)`)} || ']'`;
  }
  const text = scalarText(value, format);
  return unlessNull(value, format.target.includes("String") ? `'"' || replace(${text}, '"', '""') || '"'` : text);
}

/** A key column's shared spelling. An unfit key keeps its own value, so that it is reported as missing. */
export function keyText(value: string, format: ColumnFormat): string {
  const { source, target } = format;
  if (!isSeekable(format)) return field(value, format);
  if (target.startsWith("DateTime64")) {
    return `CASE WHEN ${value} BETWEEN ${TIMESTAMP_BOUNDS.join(" AND ")} THEN ${timestampText(value)} ELSE ${value}::text END`;
  }
  if (target.includes("String")) return printed(value);
  return source.base === "numeric" ? `trim_scale(${value})::text` : `${value}::text`;
}

export const array = (texts: string[]): string => `ARRAY[${texts.join(", ")}]::text[]`;
export const md5 = (texts: string[]): string => `md5(convert_to(${joinFields(array(texts))}, 'UTF8'))`;
export const leadingBits = (hex: string, bits: number): string => `('x' || ${hex})::bit(${bits})::int8`;

/** 64 bits of the hash of some fields. */
export const digest = (fields: string[]): string => leadingBits(md5(fields), 64);
