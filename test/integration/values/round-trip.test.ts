import pg from "pg";
import { expect, test } from "vitest";
import { newPipe } from "../../support/new-pipe.ts";
import { ARRAY_TYPES, literal, Random, SCALAR_TYPES, TYPE_SETUP } from "./generators.ts";

const SEED = process.env.WALHOUSE_SEED ?? "1";
const FIT_ROWS = 40;
const UNFIT_ROWS = 6;

/** Whether each table that gets defaults gets unfit ones. */
const DEFAULT_TABLES = { fit_a: false, fit_b: false, fit_c: false, unfit: true };

const GROUPS = [
  ["scalar", SCALAR_TYPES],
  ["array", ARRAY_TYPES],
] as const;

/** Each column is named after its type, so that a failure names the type. */
const nameOf = ({ sql }) => `${sql.replace("public.", "")} value`;
const column = (type) => pg.escapeIdentifier(nameOf(type));
const isArray = ({ sql }) => sql.endsWith("[]") || sql === "public.scores";
const unfitCounts = (types, count, more = () => 0) =>
  Object.fromEntries(
    types.map((type) => [nameOf(type), (type.unfit ? count : 0) + more(type)]).filter(([, total]) => total > 0),
  );

// The oracle is `verify`: Postgres works out in its own SQL what ClickHouse should hold.

test.each(GROUPS)(`every %s type arrives exact, copied or streamed (seed ${SEED})`, async (_, types) => {
  const random = new Random(SEED);
  const values = Array.from({ length: FIT_ROWS + UNFIT_ROWS }, (_, id) =>
    types.map((type) => literal(type, random, id < FIT_ROWS ? { nulls: 0.1 } : { unfit: 1 })),
  );
  const rows = values.map((row, id) => [id, ...row].join());
  const nullArrays = (type) =>
    values.filter((row) => isArray(type) && row[types.indexOf(type)].startsWith("NULL")).length;
  const pipe = await newPipe();
  await pipe.postgres(`${TYPE_SETUP}
    CREATE TABLE copied (id int PRIMARY KEY, ${types.map((type) => `${column(type)} ${type.sql}`).join()});
    CREATE TABLE streamed (LIKE copied INCLUDING ALL);
    INSERT INTO copied VALUES (${rows.join("), (")})`);
  await pipe.setup();
  await pipe.postgres("INSERT INTO streamed SELECT * FROM copied");

  expect(await pipe.differences()).toEqual([]);
  for (const table of ["copied", "streamed"]) {
    expect(await pipe.clickhouse(`SELECT count() FROM ${table}`)).toEqual([[String(rows.length)]]);
    expect((await pipe.table(`public.${table}`)).unfitValues).toEqual(unfitCounts(types, UNFIT_ROWS, nullArrays));
  }
});

test.each(GROUPS)(`every %s type arrives exact as a default, with no refresh (seed ${SEED})`, async (_, types) => {
  const random = new Random(SEED);
  const tables = Object.keys(DEFAULT_TABLES);
  const pipe = await newPipe({ refresh: "manual" });
  await pipe.postgres(
    TYPE_SETUP +
      tables.map((name) => `CREATE TABLE ${name} (id int PRIMARY KEY); INSERT INTO ${name} VALUES (1);`).join(""),
  );
  await pipe.setup();
  for (const [name, unfit] of Object.entries(DEFAULT_TABLES)) {
    const additions = types.map(
      (type) => `ADD ${column(type)} ${type.sql} DEFAULT ${literal(type, random, { unfit: Number(unfit) })}`,
    );
    await pipe.postgres(`ALTER TABLE ${name} ${additions.join()}`);
  }

  expect(await pipe.differences()).toEqual([]);
  for (const [name, unfit] of Object.entries(DEFAULT_TABLES)) {
    const { refreshNeeded, unfitValues } = await pipe.table(`public.${name}`);
    expect({ refreshNeeded, unfitValues }).toEqual({
      refreshNeeded: null,
      unfitValues: unfit ? unfitCounts(types, 1) : {},
    });
    expect((await pipe.clickhouse(`SELECT * FROM ${name}`))[0].length).toBeGreaterThan(types.length);
  }
});

test("the catalogue has every built-in type that takes input", async () => {
  const pipe = await newPipe();
  const known = SCALAR_TYPES.map(({ sql }) => `pg_typeof(NULL::${sql})`);
  await pipe.postgres(TYPE_SETUP);
  const others = await pipe.postgres(`SELECT typname FROM pg_type
    WHERE typnamespace = 'pg_catalog'::regnamespace AND typtype IN ('b', 'r', 'm') AND typcategory <> 'Z'
      AND typoutput <> 'array_out'::regproc AND typname !~ '^(gtsvector|pg_(node_tree|ndistinct|dependencies|mcv_list|brin_.*))$'
      AND oid NOT IN (${known.join()})`);
  expect(others).toEqual([]);
});
