// What the settings, functions and indexes of a user's database must not do to walhouse's sessions, nor those to them.
import { expect, test } from "vitest";
import { begin, expectSame, lines, migrate } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";
import { serverVersion } from "../../support/session.ts";

const LONG_VALUES = "ALTER TABLE t ALTER body SET STORAGE EXTERNAL";

test("a session outlasts the database's timeouts", async () => {
  const pipe = await newPipe();
  const timeouts = ["statement", "idle_session", "idle_in_transaction_session"];
  if ((await serverVersion(pipe)) >= 170_000) timeouts.push("transaction");
  const { source } = pipe.host.services;
  const alter = (change) =>
    timeouts.map((name) => `ALTER DATABASE ${pipe.name} ${change(`${name}_timeout`)}`).join(";");
  await pipe.postgres(alter((name) => `SET ${name} = '1s'`));
  const isolation = await source.session(async (session) => {
    await source.query("SELECT pg_sleep(1.5)");
    await session.query("BEGIN");
    await source.query("SELECT pg_sleep(1.5)");
    await session.query("COMMIT");
    await session.query(alter((name) => `RESET ${name}`));
    return session.one("SHOW transaction_isolation");
  });
  expect(isolation).toEqual({ transaction_isolation: "read committed" });
});

test("an event trigger runs under the user's own settings", async () => {
  const pipe = await newPipe({ tables: ["public.t"] });
  await begin(
    pipe,
    `ALTER DATABASE ${pipe.name} SET TimeZone = 'Asia/Tokyo'; CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE log (tag text, zone text);
     CREATE FUNCTION log_ddl() RETURNS event_trigger LANGUAGE plpgsql AS $$BEGIN INSERT INTO log VALUES (tg_tag, current_setting('TimeZone')); END$$;
     CREATE EVENT TRIGGER log_ddl ON ddl_command_end EXECUTE FUNCTION log_ddl()`,
  );
  await pipe.api.teardown();
  expect((await pipe.postgres("SELECT DISTINCT concat(tag, ' in ', zone) FROM log ORDER BY 1")).flat()).toEqual(
    ["ALTER", "CREATE", "DROP"].map((verb) => `${verb} PUBLICATION in Asia/Tokyo`),
  );
});

// From 17 on, Postgres builds an index under a fixed path. So the function gets its body afterwards.
const PLAIN = "FUNCTION plain(text) RETURNS text IMMUTABLE LANGUAGE sql AS";
const withFunction = (sql) => `CREATE ${PLAIN} 'SELECT lower($1)'; ${sql};
  CREATE FUNCTION fold(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT lower($1)'; CREATE OR REPLACE ${PLAIN} 'SELECT fold($1)'`;

const COLUMNS = "id int PRIMARY KEY, name text, body text";

test.for([
  ["an index", `CREATE TABLE t (${COLUMNS}); CREATE INDEX ON t (plain(name))`],
  ["statistics", `CREATE TABLE t (${COLUMNS}); CREATE STATISTICS s ON (plain(name)), id FROM t`],
  [
    "a partition's index",
    `CREATE TABLE t (${COLUMNS}) PARTITION BY RANGE (id); CREATE TABLE p PARTITION OF t DEFAULT; CREATE INDEX ON p (id) WHERE plain(name) = 'a'`,
  ],
])("a table with %s on a function that needs the search path is copied, completed and verified", async ([, sql]) => {
  const pipe = await newPipe();
  await begin(pipe, `${withFunction(sql)}; ${LONG_VALUES}; INSERT INTO t VALUES (1, 'A', repeat('x', 5000))`);
  await migrate(pipe, "UPDATE t SET name = 'B'");
  await expectSame(pipe, "SELECT id, name, length(body) FROM t");
  expect(await pipe.differences()).toEqual([]);
});

test("so are a table with no key and a materialized view", async () => {
  const pipe = await newPipe({ keyless: "replicate", tables: ["public.t", "public.m"] });
  const sql = `CREATE TABLE t AS SELECT 'A' AS name; CREATE MATERIALIZED VIEW m AS TABLE t;
    CREATE INDEX ON t (plain(name)); CREATE INDEX ON m (plain(name))`;
  await begin(pipe, withFunction(sql));
  for (const table of ["t", "m"]) await expectSame(pipe, `SELECT name FROM ${table}`);
  expect(await pipe.differences()).toEqual([]);
});

test.for([
  ["an ordinary table", "SELECT"],
  ["a table that is read under the user's path", "CREATE INDEX ON t (plain(id))"],
])("functions and operators that share a built-in's name are not called for %s", async ([, sql]) => {
  const pipe = await newPipe();
  const fails = "LANGUAGE plpgsql AS $$BEGIN RAISE 'called'; END$$";
  await begin(
    pipe,
    `CREATE TABLE t (id varchar PRIMARY KEY, n int, body text); ${withFunction(sql)}; ${LONG_VALUES};
     INSERT INTO t VALUES ('a', 1, repeat('x', 5000));
     CREATE FUNCTION concat(text) RETURNS text ${fails}; CREATE FUNCTION num_nulls(text) RETURNS int ${fails};
     CREATE FUNCTION unnest(text[]) RETURNS SETOF text ${fails}; CREATE FUNCTION to_jsonb(pg_publication_rel) RETURNS jsonb ${fails};
     CREATE FUNCTION same(varchar, varchar) RETURNS bool ${fails};
     CREATE OPERATOR = (FUNCTION = same, LEFTARG = varchar, RIGHTARG = varchar)`,
  );
  await migrate(pipe, "UPDATE t SET n = 2");
  expect(await lines(pipe, "SELECT id, n, length(body) FROM t")).toEqual(["a | 2 | 5000"]);
});

test.for([
  [
    "collation",
    `CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
     CREATE TABLE t (code text COLLATE any_case NOT NULL, n int, body text); CREATE UNIQUE INDEX key ON t (code COLLATE "C")`,
  ],
  [
    "operator class",
    `CREATE EXTENSION citext; CREATE TABLE t (code citext NOT NULL, n int, body text); CREATE UNIQUE INDEX key ON t (code text_ops)`,
  ],
])("each row keeps its long value where the key's index has its own %s", async ([kind, sql], { skip }) => {
  const pipe = await newPipe();
  skip(kind === "collation" && (await pipe.postgres("SELECT FROM pg_collation WHERE collprovider = 'i'")).length === 0);
  await begin(
    pipe,
    `${sql}; ${LONG_VALUES}, REPLICA IDENTITY USING INDEX key; INSERT INTO t VALUES ('ab', 1, repeat('l', 5000)), ('AB', 2, repeat('U', 6000))`,
  );
  await migrate(pipe, "UPDATE t SET n = n + 10");
  await expectSame(pipe, "SELECT code, n, length(body) FROM t ORDER BY n");
  expect(await pipe.differences()).toEqual([]);
});
