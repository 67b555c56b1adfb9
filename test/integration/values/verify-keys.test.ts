import { expect, test } from "vitest";
import { literal, Random, SQL_TYPES } from "./generators.ts";
import * as texts from "./texts.ts";
import { useWorkbench } from "./workbench.ts";

const bench = useWorkbench();
const named = (sql) => SQL_TYPES.find((type) => type.sql === sql);

const KEYS = [
  ...SQL_TYPES.filter((type) => type.key).map((type) => [type]),
  ...["float4", "float8", "numeric", "jsonb", "text[]", "public.hstore", "public.mood", "public.pair", "int4range"].map(
    (sql) => [named(sql)],
  ),
  [{ sql: "public.citext", text: texts.word }],
  [{ sql: "public.ltree", text: (random) => `a.b${random.int(0, 999)}` }],
  [named("bool"), named("uuid"), named("text")],
  [named("public.mood"), named("float8"), named("date")],
].map((types) => [types.map(({ sql }) => sql).join(", "), types]);

test.each(KEYS)("a key of %s leads to the missing, the extra and the different row", async (name, types) => {
  const random = new Random(name);
  const key = types.map((_, i) => `k${i}`);
  const values = Array.from({ length: 40 }, (_, v) => [v, ...types.map((type) => literal(type, random))].join());
  await bench.postgres.query(`
    CREATE EXTENSION IF NOT EXISTS citext SCHEMA public; CREATE EXTENSION IF NOT EXISTS ltree SCHEMA public;
    DROP TABLE IF EXISTS public.t;
    CREATE TABLE public.t (v int, ${types.map(({ sql }, i) => `k${i} ${sql}`).join()}, PRIMARY KEY (${key.join()}));
    INSERT INTO public.t VALUES (${values.join("), (")}) ON CONFLICT DO NOTHING`);
  const layout = await bench.mirror("t", key.toReversed());
  const limits = { firstRows: 15, mostRows: 15 };
  const rows = await bench.read("t", layout);
  expect(await bench.verify("t", layout, { limits })).toMatchObject({ rows: rows.length, differences: [] });

  // Every key is looked up, so that none of the edge values can get lost on the way.
  await bench.insert("t", layout, rows.slice(0, 1), true);
  await bench.postgres.query("DELETE FROM public.t WHERE v = $1", [rows[1][0]]);
  await bench.postgres.query("UPDATE public.t SET v = -1");
  const { differences } = await bench.verify("t", layout, { limits });
  const kinds = differences.map(({ kind, columns }) => `${kind} ${columns?.join() ?? ""}`.trim()).sort();
  expect(kinds).toEqual([...rows.slice(2).map(() => "different v"), "extra", "missing"]);
});

test("text that the two databases sort differently is compared in full", async ({ skip }) => {
  const icu = await bench.postgres.query("SELECT FROM pg_collation WHERE collprovider = 'i' AND collname <> 'unicode'");
  skip(icu.length === 0, "This build of Postgres has no ICU");
  await bench.postgres.query(`
    CREATE COLLATION public.loose (provider = icu, locale = 'und-u-ks-level1-kn', deterministic = false);
    CREATE TABLE public.words (id text COLLATE public.loose PRIMARY KEY);
    INSERT INTO public.words SELECT (ARRAY['a', 'B', 'é', 'Z'])[1 + g % 4] || g FROM generate_series(1, 3000) g`);
  const layout = await bench.mirror("words");
  await bench.postgres.query("UPDATE public.words SET id = 'E2' WHERE id = 'é2'");
  const { differences } = await bench.verify("words", layout, { limits: { firstRows: 500, mostRows: 500 } });
  expect(differences).toEqual([
    { key: ["E2"], kind: "missing" },
    { key: ["é2"], kind: "extra" },
  ]);
});

test("a key with an enum label that no longer exists is extra", async () => {
  await bench.postgres.query(`CREATE TYPE public.state AS ENUM ('open');
    CREATE TABLE public.states (id public.state PRIMARY KEY); INSERT INTO public.states VALUES ('open')`);
  const layout = await bench.mirror("states");
  await bench.postgres.query("ALTER TYPE public.state RENAME VALUE 'open' TO 'active'");
  expect((await bench.verify("states", layout)).differences).toEqual([
    { key: ["active"], kind: "missing" },
    { key: ["open"], kind: "extra" },
  ]);
});

test("a key that ClickHouse cannot hold is missing", async () => {
  await bench.postgres.query(
    "CREATE TABLE public.far (at timestamp, day date, n numeric, f float8, PRIMARY KEY (at, day, n, f))",
  );
  const layout = await bench.layoutOf("far", ["at", "day", "n", "f"]);
  await bench.create("far", layout);
  await bench.postgres.query("INSERT INTO public.far VALUES ('infinity', '0044-03-15 BC', 'NaN', 1.5)");
  expect((await bench.verify("far", layout)).differences).toEqual([
    { key: ["infinity", "0044-03-15 BC", "NaN", "1.5"], kind: "missing" },
  ]);
});
