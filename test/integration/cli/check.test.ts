import fs from "node:fs";
import { expect, inject, test } from "vitest";
import { walhouse } from "../../support/cli.ts";
import { expectSame, tablesOf } from "../../support/expectations.ts";
import { runFixes } from "../../support/fix-script.ts";
import { newAwsPipe } from "../../support/new-pipe.ts";

const ok = (pattern) => ({ code: 0, output: expect.stringMatching(pattern) });
const fails = (pattern) => ({ code: 1, output: expect.stringMatching(pattern) });
const errorsOf = async (pipe) =>
  (await pipe.api.check()).findings.flatMap(({ level, message }) => (level === "error" ? [message] : []));

test("--version prints the package's version", async () => {
  const { version } = JSON.parse(fs.readFileSync(new URL("../../../package.json", import.meta.url), "utf8"));
  expect(await walhouse({}, "--version")).toMatchObject({ code: 0, stdout: `${version}\n` });
});

test("check fails with nothing to replicate, in JSON too, and setup goes on", async () => {
  const pipe = await newAwsPipe({ keyless: "skip" });
  await pipe.postgres("CREATE TABLE trail (line text)");
  const { code, stdout } = await walhouse(pipe.env, "check", "--json");
  const { ready, findings } = JSON.parse(stdout);
  expect([code, ready]).toEqual([1, false]);
  expect(findings.filter(({ level }) => level === "error")).toEqual([
    {
      side: "postgres",
      level: "error",
      message: expect.stringMatching(/no table to replicate/),
      fix: expect.any(String),
      sql: null,
    },
  ]);
  expect(findings.at(-1)).toMatchObject({ side: "clickhouse", level: "ok", fix: null, sql: null });
  expect(await walhouse(pipe.env, "setup")).toMatchObject(ok(/set up for no table yet/));

  await pipe.postgres("CREATE TABLE t (id int PRIMARY KEY)");
  expect(JSON.parse((await walhouse(pipe.env, "check", "--json")).stdout).ready).toBe(true);
});

test("refused writes fail check, setup goes on, and the script mends them whatever the names", async () => {
  const pipe = await newAwsPipe({ keyless: "skip" });
  const names = ['"a\nDROP TABLE t; --"', '"b\rDROP TABLE t; \\ \t\'"'];
  await pipe.postgres(`CREATE TABLE t (id int PRIMARY KEY); CREATE PUBLICATION ${pipe.name} FOR ALL TABLES`);
  for (const name of names) await pipe.postgres(`CREATE TABLE ${name} (n int)`);
  expect(await walhouse(pipe.env, "check")).toMatchObject(fails(/refuse UPDATE and DELETE on public.a/));
  expect(await walhouse(pipe.env, "setup")).toMatchObject(ok(/refuse UPDATE and DELETE[^]*set up for public.t/));

  expect(await runFixes(pipe, inject("stackEnv"))).toMatch(/^-- Fix: .*ADD PRIMARY KEY/m);
  for (const name of [...names, "t"]) await pipe.postgres(`DELETE FROM ${name}`);
  expect(await walhouse(pipe.env, "check")).toMatchObject(ok(/Ready/));
});

test("one table's wrong override fails check, and setup goes on for the others", async () => {
  const pipe = await newAwsPipe({ overrides: { bad: { exclude: ["id"] } } });
  await pipe.postgres(
    "CREATE TABLE bad (id int PRIMARY KEY); CREATE TABLE t AS SELECT 1 AS id; ALTER TABLE t ADD PRIMARY KEY (id)",
  );
  expect(await walhouse(pipe.env, "check")).toMatchObject(fails(/public.bad.*\n.*OVERRIDE_INVALID/));
  expect(await walhouse(pipe.env, "setup")).toMatchObject(ok(/error +public.bad[^]*is set up/));
  await expect(pipe.sync()).rejects.toThrow(/public.bad/);
  await expectSame(pipe, "SELECT id FROM t");
});

test("ClickHouse tries each expression, and nothing is left behind", async () => {
  const expressions = {
    good: "toYYYYMM(day)",
    typo: "toYYYMM(day)",
    twin: "toYYYMM(day)",
    typed: "toYYYYMM(id)",
    random: "rand()",
  };
  const overrides = Object.fromEntries(
    Object.entries(expressions).map(([name, partitionBy]) => [name, { partitionBy }]),
  );
  const pipe = await newAwsPipe({ overrides });
  for (const name of Object.keys(expressions))
    await pipe.postgres(`CREATE TABLE ${name} (id int, day date, ${name}_note text, PRIMARY KEY (id, day))`);
  await pipe.clickhouse(
    "CREATE TABLE _walhouse_trial_1 (n Int8) ORDER BY n COMMENT 'walhouse format 1, pipe (none: a trial by walhouse check)'",
  );
  expect(await errorsOf(pipe)).toEqual([
    expect.stringMatching(/^public.typo .*"toYYYMM\(day\)".*UNKNOWN_FUNCTION/),
    expect.stringMatching(/^public.twin .*UNKNOWN_FUNCTION/),
    expect.stringMatching(/^public.typed .*"toYYYYMM\(id\)".*ILLEGAL_TYPE/),
    expect.stringMatching(/^public.random .*deterministic/),
  ]);
  expect(await tablesOf(pipe)).toEqual([]);
});

test("a column whose name ClickHouse reserves is named", async () => {
  const pipe = await newAwsPipe();
  await pipe.postgres("CREATE TABLE t (id int PRIMARY KEY, _block_number int8, _id text)");
  expect(await errorsOf(pipe)).toContainEqual(expect.stringMatching(/_block_number.* public.t /));
});

test("a view, a materialized view and a foreign table in `tables` are refused as what they are", async () => {
  const pipe = await newAwsPipe({ keyless: "skip", tables: ["t", "v", "m", "f"] });
  await pipe.postgres(`CREATE TABLE t (id int PRIMARY KEY); CREATE VIEW v AS TABLE t; CREATE MATERIALIZED VIEW m AS TABLE t;
    CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w; CREATE FOREIGN TABLE f (id int) SERVER s`);
  expect(await walhouse(pipe.env, "setup")).toMatchObject(
    fails(/public.v .* a view.*\npublic.m .* a materialized view.*\npublic.f .* a foreign table/),
  );
});

test("a read-only database is named, and the script opens it for the role", async () => {
  const pipe = await newAwsPipe();
  await pipe.postgres(
    `CREATE TABLE t (id int PRIMARY KEY); ALTER DATABASE ${pipe.name} SET default_transaction_read_only = on`,
  );
  expect(await walhouse(pipe.env, "check")).toMatchObject(fails(/is read-only/));
  await runFixes(pipe, inject("stackEnv"));
  expect(await walhouse(pipe.env, "setup")).toMatchObject(ok(/set up for public.t/));
});

test("the script never publishes whole a table that had a column list", async ({ skip }) => {
  const pipe = await newAwsPipe();
  skip(Number(await pipe.postgres("SHOW server_version_num")) < 150000);
  await pipe.postgres(
    `CREATE TABLE t (id int PRIMARY KEY, secret text); CREATE PUBLICATION ${pipe.name} FOR TABLE t (id)`,
  );
  await pipe.setup();
  await pipe.postgres(`ALTER PUBLICATION ${pipe.name} DROP TABLE t`);
  expect(await runFixes(pipe, inject("stackEnv"))).toMatch(/public.t is left out: .*column list/);
  expect(await pipe.postgres("SELECT prrelid FROM pg_publication_rel")).toEqual([]);
});
