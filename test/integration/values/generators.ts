import pg from "pg";
import type { Random } from "../../support/random.ts";
import * as texts from "./texts.ts";
import { oneOf, type Text } from "./texts.ts";

export { Random } from "../../support/random.ts";

export interface SqlType {
  /** As written in a column definition. */
  sql: string;
  /** Input text for a value that ClickHouse holds exactly. */
  text: Text;
  /** Input text for a value that it cannot hold, if the type has any. */
  unfit?: Text;
  /** Whether it has enough distinct values, and the operators, to be a primary key. */
  key: boolean;
}

/** Run once per database, before the types are used. */
export const TYPE_SETUP = `
  CREATE EXTENSION IF NOT EXISTS hstore SCHEMA public;
  CREATE TYPE public.mood AS ENUM ('ok', 'it''s "fine"', 'NULL', 'a,b', '');
  CREATE TYPE public.pair AS (n int, s text);
  CREATE DOMAIN public.price AS numeric(12,3);
  CREATE DOMAIN public.net_price AS public.price;
  CREATE DOMAIN public.moment AS timestamptz;
  CREATE DOMAIN public.tags AS public.hstore;
  CREATE DOMAIN public.scores AS int[];`;

const keyType = (sql: string, text: Text, unfit?: Text): SqlType => ({ sql, text, unfit, key: true });
const type = (sql: string, text: Text, unfit?: Text): SqlType => ({ sql, text, unfit, key: false });

const NAN = oneOf("NaN");
const smallInteger = texts.integer(16);
const RANGES: Record<string, Text> = {
  int4: smallInteger,
  int8: smallInteger,
  num: texts.decimal(5, 5),
  date: texts.date,
  ts: texts.timestamp(),
  tstz: texts.timestamp(texts.zone),
};

export const SCALAR_TYPES: SqlType[] = [
  type("bool", oneOf("t", "f")),
  keyType("int2", smallInteger),
  keyType("int4", texts.integer(32)),
  keyType("int8", texts.integer(64)),
  type("float4", texts.float4),
  type("float8", texts.float8),
  keyType("numeric(9,2)", texts.decimal(7, 2), NAN),
  keyType("numeric(18,0)", texts.decimal(18, 0), NAN),
  keyType("numeric(38,18)", texts.decimal(20, 18), NAN),
  keyType("numeric(76,40)", texts.decimal(36, 40), NAN),
  type("numeric(4,4)", texts.decimal(0, 4), NAN),
  type("numeric(90,5)", oneOf(texts.decimal(85, 5), NAN)),
  type(
    "numeric",
    texts.decimal(38, 20),
    oneOf("NaN", "Infinity", "-Infinity", "1e38", "-5e-21", (r) => `0.${r.digits(20, 60)}1`),
  ),
  type("money", texts.decimal(9, 2)),
  keyType("text", texts.prose),
  keyType("varchar(12)", texts.short(12)),
  keyType("char(5)", texts.short(5)),
  type('"char"', oneOf("a", "\\", '"', ",")),
  keyType("name", texts.word),
  keyType("bytea", (r) => `\\x${texts.hex(0, 40)(r)}`),
  keyType("uuid", texts.hex(16, 16)),
  keyType("date", texts.date, texts.farDate),
  keyType("timestamp", texts.timestamp(), texts.farDate),
  keyType("timestamptz", texts.timestamp(texts.zone), texts.farDate),
  keyType("time", texts.withEdges(texts.time, "24:00:00")),
  keyType("timetz", (r) => texts.time(r) + texts.zone(r)),
  keyType("interval", texts.interval),
  type("json", texts.json),
  type("jsonb", texts.json),
  type("jsonpath", (r) => `$.a[${r.int(0, 9)}] ? (@ == "x\\"y")`),
  type("xml", (r) => `<a b="${r.int(0, 99)}">é &amp; 'x'</a>`),
  keyType("inet", (r) => texts.address(r) + r.pick(["", "/24"])),
  keyType("cidr", texts.address),
  keyType("macaddr", texts.hex(6, 6)),
  keyType("macaddr8", texts.hex(8, 8)),
  keyType("bit(12)", texts.bits(12, 12)),
  keyType("varbit", texts.bits(0, 20)),
  type("point", texts.point),
  type("line", (r) => `{${r.int(1, 9)},${smallInteger(r)},0.5}`),
  type("lseg", texts.points(2, 2)),
  type("box", texts.points(2, 2)),
  type("path", (r) => `[${texts.points(1, 4)(r)}]`),
  type("polygon", texts.points(3, 5)),
  type("circle", (r) => `<${texts.point(r)},${r.int(0, 99)}>`),
  type("tsvector", (r) => `'it''s':${r.int(1, 99)}A cat`),
  type("tsquery", (r) => `cat & !'it''s' <${r.int(1, 9)}> dog:*`),
  keyType("oid", texts.unsigned),
  keyType("pg_lsn", (r) => `${texts.hex(1, 4)(r)}/${texts.hex(1, 4)(r)}`),
  ...["xid", "xid8", "cid"].map((sql) => type(sql, texts.unsigned)),
  type("tid", (r) => `(${texts.unsigned(r)},${r.int(0, 999)})`),
  ...["pg_snapshot", "txid_snapshot"].map((sql) => type(sql, (r) => `10:${r.int(20, 99)}:10,14`)),
  ...["int2vector", "oidvector"].map((sql) => type(sql, (r) => r.list(1, 4, () => r.int(0, 999)).join(" "))),
  type("refcursor", texts.word),
  type("aclitem", oneOf("pg_monitor=r/pg_monitor", "=w/pg_monitor")),
  type("regclass", oneOf("pg_class", "information_schema.tables")),
  type("regtype", oneOf("int4", "timestamptz[]")),
  type("regproc", oneOf("now", "pi")),
  type("regprocedure", oneOf("sum(int4)", "left(text,int4)")),
  type("regoper", oneOf("||/", "|/")),
  type("regoperator", oneOf("+(int4,int4)", "-(NONE,int8)")),
  type("regconfig", oneOf("simple", "english")),
  type("regdictionary", oneOf("simple", "english_stem")),
  type("regnamespace", oneOf("public", "pg_catalog")),
  type("regrole", oneOf("pg_monitor", "pg_signal_backend")),
  type("regcollation", oneOf('"C"', '"POSIX"')),
  ...Object.entries(RANGES).flatMap(([name, bound]) => [
    type(`${name}range`, texts.range(bound)),
    type(`${name}multirange`, (r) => `{${r.list(0, 2, () => texts.range(bound)(r)).join()}}`),
  ]),
  type("public.hstore", texts.hstore),
  type("public.mood", oneOf("ok", 'it\'s "fine"', "NULL", "a,b", "")),
  type(
    "public.pair",
    oneOf("(,)", (r) => `(${smallInteger(r)},${texts.quoted(texts.word(r))})`),
  ),
  keyType("public.net_price", texts.decimal(9, 3), NAN),
  keyType("public.moment", texts.timestamp(texts.zone), texts.farDate),
  type("public.tags", texts.hstore),
  type("public.scores", (r) => `{${r.list(0, 3, () => smallInteger(r)).join()}}`),
];

function arrayOf(element: SqlType): SqlType {
  const delimiter = element.sql === "box" ? ";" : ",";
  const list = (r: Random, text: Text, low: number, high: number) =>
    `{${r.list(low, high, () => (r.chance(0.15) ? "NULL" : texts.quoted(text(r)))).join(delimiter)}}`;
  const unfit = oneOf(
    (r) => `{${list(r, element.text, 2, 2)}${delimiter}${list(r, element.text, 2, 2)}}`,
    (r) => `[0:1]=${list(r, element.unfit ?? element.text, 2, 2)}`,
  );
  return type(`${element.sql}[]`, (r) => list(r, element.text, 0, 4), unfit);
}

export const ARRAY_TYPES: SqlType[] = SCALAR_TYPES.map(arrayOf);

/** Every type here exists in Postgres 14. */
export const SQL_TYPES: SqlType[] = [...SCALAR_TYPES, ...ARRAY_TYPES];

/** A typed SQL constant. `nulls` and `unfit` are probabilities. */
export function literal(sqlType: SqlType, random: Random, { nulls = 0, unfit = 0 } = {}): string {
  if (random.chance(nulls)) return `NULL::${sqlType.sql}`;
  const text = sqlType.unfit && random.chance(unfit) ? sqlType.unfit(random) : sqlType.text(random);
  // Postgres refuses a regrole constant in a default, but not a cast to one.
  return `${pg.escapeLiteral(text).trim()}${sqlType.sql === "regrole" ? "::text" : ""}::${sqlType.sql}`;
}
