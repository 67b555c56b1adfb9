import { literal, SQL_TYPES, TYPE_SETUP } from "../values/generators.ts";

export const MARKER = "never-leaves-postgres";

export const SETUP = `${TYPE_SETUP}
  CREATE TYPE stage AS ENUM ('s0', 's1', 's2');
  CREATE TYPE duo AS (a int, b text);
  CREATE DOMAIN label AS text;
  CREATE DOMAIN whole AS int4;
  CREATE DOMAIN nested AS whole;
  CREATE SCHEMA away;`;

const word = (random) => `'w${random.int(0, 9999)}'`;
const year = (random) => (random.chance(0.1) ? random.pick(["0001", "1492", "9999"]) : "2020");
const stage = (random) => `(enum_range(NULL::stage))[${random.int(1, 3)}]`;

/** These are the types that migrations convert between, so their values must fit one another. */
const COMMON = {
  int4: (random) => String(random.int(-999, 999)),
  int8: (random) => String(random.int(-999, 999)),
  "numeric(9,2)": (random) => `${random.int(0, 999)}.25`,
  "numeric(14,2)": (random) => `${random.int(0, 999)}.75`,
  "varchar(40)": word,
  label: word,
  nested: (random) => String(random.int(-999, 999)),
  timestamp: (random) => `'${year(random)}-01-${random.int(10, 28)} 01:02:03.5'`,
  timestamptz: (random) => `'${year(random)}-01-${random.int(10, 28)} 01:02:03+04'`,
  // Hex digits of hashes do not compress, so this goes to the TOAST table.
  text: (random) => (random.chance(0.5) ? word(random) : `noise(${random.int(0, 9999)})`),
  stage,
  "stage[]": (random) => `ARRAY[${stage(random)}, NULL]`,
  duo: (random) => `jsonb_populate_record(NULL::duo, '{"a": ${random.int(0, 99)}, "b": "x y"}')`,
};

export const FUNCTIONS = `CREATE FUNCTION noise(seed int) RETURNS text IMMUTABLE LANGUAGE sql
  AS 'SELECT string_agg(md5(seed || ''/'' || n), '''') FROM generate_series(1, 90) n'`;

/** Conversions that Postgres makes without a rewrite. */
export const RELAXED = {
  "varchar(40)": "text",
  label: "text",
  nested: "int4",
  text: "label",
  "numeric(9,2)": "numeric(14,2)",
  timestamp: "timestamptz",
  timestamptz: "timestamp",
};

export const KEY_TYPES = ["int4", "int4", "int8", "text", "varchar(40)", "uuid", "nested"];

export function randomType(random) {
  if (random.chance(0.2)) return random.pick(SQL_TYPES).sql;
  return random.chance(0.3) ? "text" : random.pick(Object.keys(COMMON));
}

export function valueOf(type, random) {
  if (type === "secret") return `'${MARKER}'`;
  if (COMMON[type]) return `(${COMMON[type](random)})::${type}`;
  return literal(
    SQL_TYPES.find(({ sql }) => sql === type),
    random,
    { unfit: 0.05 },
  );
}

/** Keys come from a small range, so that they are deleted and used again. */
export const keyValue = (type, number) => (type === "uuid" ? `md5((${number})::text)::uuid` : `(${number})::${type}`);
