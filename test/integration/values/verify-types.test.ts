import { expect, test } from "vitest";
import { ARRAY_TYPES, literal, Random, SCALAR_TYPES, SQL_TYPES } from "./generators.ts";
import * as texts from "./texts.ts";
import { useWorkbench, widenedFor } from "./workbench.ts";

const bench = useWorkbench();
const CLEAN = { differences: [], more: false, unsettled: 0, retained: 0, expired: 0, uncompared: [] };

async function fill(types, { rows = 30, notNull = false } = {}) {
  const random = new Random(types[0].sql);
  const columns = types.map(({ sql }, i) => `c${i} ${sql} ${notNull ? "NOT NULL" : ""}`);
  const values = Array.from({ length: rows }, (_, id) =>
    [id, ...types.map((type) => literal(type, random, { nulls: notNull ? 0 : 0.1, unfit: 0.3 }))].join(),
  );
  await bench.postgres.query(`DROP TABLE IF EXISTS public.t; CREATE TABLE public.t (id int PRIMARY KEY, ${columns.join()});
    INSERT INTO public.t VALUES (${values.join("), (")})`);
}

const overriding = (types, as) => Object.fromEntries(types.map((_, i) => [`c${i}`, as]));

test.each([
  ["scalars", SCALAR_TYPES, undefined, false],
  ["NOT NULL scalars", SCALAR_TYPES, undefined, true],
  ["arrays", ARRAY_TYPES, undefined, false],
  ["types overridden to String", SQL_TYPES, "String", false],
  ["scalars overridden to LowCardinality", SCALAR_TYPES, "LowCardinality(String)", false],
])("a true replica of all %s passes, and a wrong value in any column is named", async (_, types, as, notNull) => {
  await fill(types, { notNull });
  const layout = await bench.mirror("t", ["id"], overriding(types, as));
  expect(await bench.verify("t", layout)).toEqual({ ...CLEAN, rows: 30 });

  // Row N + 1000 is a copy of row 0 in Postgres, but takes column N from another row in ClickHouse.
  const stored = await bench.clickhouse.query(
    `SELECT [${types.map((_, i) => `hex(toString(tuple(c${i})))`).join()}] AS c FROM t ORDER BY id`,
  );
  const rows = await bench.read("t", layout, "true ORDER BY id");
  const planted = types.map((_, i) => {
    const other = stored.findIndex((row) => row.c[i] !== stored[0].c[i]);
    return rows[0].with(0, String(1000 + i)).with(i + 1, rows[other][i + 1]);
  });
  await bench.postgres.query(`INSERT INTO public.t SELECT g, ${types.map((_, i) => `c${i}`).join()}
    FROM public.t, generate_series(1000, ${999 + types.length}) g WHERE id = 0`);
  await bench.insert("t", layout, planted);

  const { differences } = await bench.verify("t", layout, { limits: { listed: 1000 } });
  expect(differences).toEqual(
    types.map((_, i) => ({ key: [String(1000 + i)], kind: "different", columns: [`c${i}`] })),
  );
});

const NUMBERS = [
  ...SCALAR_TYPES.filter(({ sql }) => /^(int\d$|oid$|numeric)/.test(sql)),
  {
    sql: "numeric",
    text: texts.oneOf("1e400", "-1e-400", "3e-324", "2e-324", "1.7976931348623158e308", "127.5", "-128.49", "-0.4"),
  },
];

test.each([
  "Int8",
  "UInt16",
  "Int64",
  "UInt64",
  "Int256",
  "Decimal(5, 2)",
  "Decimal(3, 3)",
  "Decimal(30, 0)",
  "Float64",
])("the encoder and Postgres agree on numbers overridden to %s", async (as) => {
  for (const notNull of [false, true]) {
    await fill(NUMBERS, { rows: 100, notNull });
    expect(await bench.verify("t", await bench.mirror("t", ["id"], overriding(NUMBERS, as)))).toMatchObject(CLEAN);
  }
});

test("a negative scale, and a scale beyond the precision, are exact", async ({ skip }) => {
  const [{ server_version_num: version }] = await bench.postgres.query("SHOW server_version_num");
  skip(Number(version) < 150_000, "Postgres 14 has neither");
  await bench.postgres.query(`CREATE TABLE public.scales (id int PRIMARY KEY, big numeric(3,-4), small numeric(2,5));
    INSERT INTO public.scales VALUES (1, -9990000, 0.00099)`);
  expect(await bench.verify("scales", await bench.mirror("scales"))).toMatchObject(CLEAN);
  expect(await bench.clickhouse.query("SELECT toString((big, small)) AS row FROM scales")).toEqual([
    { row: "(-9990000,0.00099)" },
  ]);
});

test.each([
  ["float8", "0", "-0"],
  ["float8", "0.1", "0.10000000000000002"],
  ["numeric", "1", `1.${"0".repeat(19)}1`],
  ["numeric", `1.${"0".repeat(30)}1`, `1.${"0".repeat(30)}2`],
  ["numeric", "NaN", "Infinity"],
  ["numeric", "NaN", null],
  ["timestamp", "2020-01-01 00:00:00", "2020-01-01 00:00:00.000001"],
  ["date", "infinity", "9999-12-31"],
  ["date", "9999-12-31", "2299-12-31"],
  ["int[]", null, "{}"],
  ["int[]", "{}", null],
  ["int[]", "{{1},{2}}", "{1,2}"],
  ["int[]", "[0:1]={1,2}", "[2:3]={1,2}"],
  ["text", "", null],
  ["text", "N", null],
  ["char(3)", "a", "a"],
  ["text[]", '{"a,b"}', "{a,b}"],
  ["text[]", '{"a\\",\\"b"}', "{a,b}"],
  ["text[]", "{NULL}", "{N}"],
  ["text[]", "{}", '{""}'],
  ["public.pair", "(,)", null],
])("the %s %j is told from %j", async (sql, right, wrong) => {
  await bench.postgres.query(`DROP TABLE IF EXISTS public.t; CREATE TABLE public.t (id int PRIMARY KEY, v ${sql})`);
  await bench.postgres.query("INSERT INTO public.t VALUES (1, $1)", [right]);
  const layout = widenedFor(await bench.mirror("t"), [["1", wrong]]);
  await bench.create("t", layout);
  await bench.insert("t", layout, [["1", wrong]]);
  expect((await bench.verify("t", layout)).differences).toEqual([{ key: ["1"], kind: "different", columns: ["v"] }]);
});
