import { expect, test } from "vitest";
import { walhouse } from "../../support/cli.ts";
import { begin, lines, migrate } from "../../support/expectations.ts";
import { withHashKey } from "../../support/hashing.ts";
import { newPipe } from "../../support/new-pipe.ts";
import { recordTraffic, tracesOf } from "../../support/traces.ts";

const refused = (work, code) => expect(work).rejects.toMatchObject({ code });

test("erase removes every version of a key, hidden and retained ones too, and leaves the other rows as they were", async () => {
  const pipe = await newPipe({ truncate: "ignore", overrides: { t: { orderBy: ["city"] } } });
  await begin(
    pipe,
    `CREATE TABLE t (login text, since date, email text, city text, PRIMARY KEY (login, since));
     INSERT INTO t VALUES ('planted 1', '2020-01-01', 'planted@x', 'Oslo'), ('bo', '2020-01-01', 'bo@x', 'Oslo')`,
  );
  // Merges would remove the old versions by themselves. Stopping them would stop mutations too.
  await pipe.clickhouse("ALTER TABLE t__versions MODIFY SETTING max_bytes_to_merge_at_max_space_in_pool = 1");
  await migrate(
    pipe,
    "TRUNCATE t; INSERT INTO t SELECT 'planted ' || n, '2021-01-01', 'planted@x', 'Rome' FROM generate_series(2, 3) n",
  );
  await migrate(pipe, "UPDATE t SET email = 'planted@y', city = 'Bern' WHERE login = 'planted 2'");
  await pipe.clickhouse("DELETE FROM t__versions WHERE login LIKE '% 3'");
  const where = "email = 'planted@x' -- the person";
  const others = () => lines(pipe, "SELECT login, _version, _synced_at FROM t__versions WHERE login = 'bo'");
  const before = await others();

  await refused(pipe.api.erase("t", { where }), "ROWS_IN_POSTGRES");
  await refused(pipe.api.erase("t", { where: "mail = 'planted@x'" }), "CONDITION_INVALID");
  await refused(pipe.api.erase("t", { where: " " }), "CONDITION_INVALID");
  await refused(pipe.api.erase("u", { where }), "TABLE_MISSING");
  await pipe.postgres("DELETE FROM t");
  const unasked = await walhouse(pipe.env, "erase", "t", "--where", where);
  expect(unasked).toMatchObject({ code: 1, output: expect.stringMatching(/public.t: 3 keys[^]*Nothing was erased/) });
  expect(await tracesOf(pipe, "planted")).toEqual(expect.arrayContaining(["ClickHouse table t__versions"]));

  const [[stored]] = await pipe.clickhouse(
    "SELECT count() FROM t__versions WHERE login != 'bo' SETTINGS apply_deleted_mask = 0",
  );
  const traffic = recordTraffic(pipe);
  expect(await pipe.api.erase("t", { where })).toEqual({
    erasedAt: expect.stringMatching(/^\d{4}-/),
    tables: [{ table: "public.t", keys: 3, rows: { t__versions: Number(stored) } }],
    notes: [],
  });
  const logged = traffic.filter(([place, sent]) => !place.endsWith("Postgres") && !sent.includes("log_queries = 0"));
  expect(await tracesOf(pipe, "planted", logged)).toEqual([]);
  expect([await others(), await pipe.differences()]).toEqual([before, []]);
});

test("erase takes a pattern, and reaches stopped tables and the retained rows of a table with no key", async () => {
  const pipe = await newPipe();
  await begin(
    pipe,
    `CREATE TABLE p_gone (id int PRIMARY KEY, who text); CREATE TABLE p_log (id int, who text) PARTITION BY LIST (id);
     CREATE TABLE old PARTITION OF p_log FOR VALUES IN (1, 2); CREATE TABLE new PARTITION OF p_log FOR VALUES IN (3);
     INSERT INTO p_gone VALUES (1, 'planted'), (2, 'bo'); INSERT INTO p_log VALUES (1, 'planted'), (2, 'bo'), (3, 'planted')`,
  );
  await migrate(pipe, "DROP TABLE p_gone, old");
  const where = "who = 'planted'";
  await refused(pipe.api.erase("p_*", { where }), "ROWS_IN_POSTGRES");
  await pipe.postgres("DELETE FROM p_log");
  const { stdout } = await walhouse(pipe.env, "erase", "p_*", "--where", where, "--yes", "--json");
  expect(JSON.parse(stdout).tables).toEqual([
    { table: "public.p_gone", keys: 1, rows: { p_gone__versions: 1 } },
    { table: "public.p_log", keys: 1, rows: { p_log__versions: 1 } },
  ]);
  expect(await lines(pipe, "SELECT id, who FROM p_gone UNION ALL SELECT id, who FROM p_log")).toEqual([
    "2 | bo",
    "2 | bo",
  ]);
  expect(await tracesOf(pipe, "planted")).toEqual([]);
});

const HISTORY = { overrides: { t: { history: true } } };
const stored = (pipe, columns, table) => lines(pipe, `SELECT DISTINCT ${columns} FROM ${table} ORDER BY ALL`);

test("erase goes by real values, whatever a tombstone has in their place, and takes only one whole expression", async () => {
  const pipe = await withHashKey(await newPipe({ overrides: { t: { history: true, hash: ["email"] } } }));
  await begin(
    pipe,
    `CREATE TABLE t (id int PRIMARY KEY, age int NOT NULL, born date NOT NULL, nick text, email text, old text);
     INSERT INTO t SELECT n, 10 * n, '2000-01-01', 'nick ' || n, n || '@x', 'old ' || n FROM generate_series(1, 9) n;
     CREATE TABLE requests (id int PRIMARY KEY); INSERT INTO requests VALUES (2)`,
  );
  await migrate(pipe, "ALTER TABLE t DROP old", "DELETE FROM t WHERE id < 9");
  await pipe.clickhouse("OPTIMIZE TABLE t__versions FINAL");
  const erase = (where, dryRun) => pipe.api.erase("t", { where, dryRun });
  for (const where of [
    "id =",
    "id = 1; DROP TABLE t__history",
    "id = 1) OR (1",
    "id = 1 UNION ALL SELECT 1",
    "id = 1 SETTINGS max_threads = 1",
    "id = 1 FORMAT CSV",
    "id = 1 /*",
    "-- nothing",
    "nick",
    "count() > 0",
    "id = 'planted'",
    "id IN (SELECT id FROM nowhere)",
    "mail = 'planted'",
    undefined,
  ]) {
    const { code, message } = await erase(where).catch((error) => error);
    expect([where, code, message]).toEqual([where, "CONDITION_INVALID", expect.not.stringContaining("planted")]);
  }
  for (const where of ["nick IS NULL", "born > '2001-01-01'", "age = 0", "email LIKE '%@x'"])
    expect((await erase(where, true)).notes[0]).toBe("No stored row meets the condition");

  const traffic = recordTraffic(pipe);
  expect((await erase('"age" < 18;')).tables).toEqual([
    { table: "public.t", keys: 1, rows: { t__versions: 1, t__history: 2 } },
  ]);
  await erase("id IN (SELECT id FROM requests) or old = 'old 3' or email in ('4@x', 'none@x')");
  expect((await erase("_operation = 'delete' AND id = 5")).notes).toEqual([
    expect.stringMatching(/^t__versions lacks/),
  ]);
  for (const table of ["t__versions", "t__history"])
    expect(await stored(pipe, "id", table)).toEqual(["6", "7", "8", "9"]);
  expect(traffic.filter(([, sent]) => sent.includes("4@x") && !sent.includes("log_queries = 0"))).toEqual([]);
  expect(await lines(pipe, "SELECT id FROM t__at(time = now64(6))")).toEqual(["9"]);
});

test("erase reaches a history under its earlier key, while it is off, and after its table is dropped", async () => {
  const pipe = await newPipe(HISTORY);
  await begin(
    pipe,
    "CREATE TABLE t (login text PRIMARY KEY, note text); INSERT INTO t VALUES ('planted 1', 'a'), ('planted 2', 'b'), ('planted 3', 'c'), ('bo', 'd')",
  );
  await migrate(pipe, "UPDATE t SET note = 'later' WHERE note = 'a'", "DELETE FROM t WHERE note = 'later'");
  await migrate(pipe, "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD id serial PRIMARY KEY");
  expect((await pipe.api.erase("t", { where: "note = 'a'" })).tables[0].rows).toEqual({
    t__versions: 0,
    t__history: 3,
  });
  pipe.configure({});
  await migrate(pipe, "DELETE FROM t WHERE note = 'b'");
  await pipe.api.erase("t", { where: "note = 'b'" });
  await migrate(pipe, "DROP TABLE t");
  await pipe.api.erase("t", { where: "note = 'c'" });
  expect([await tracesOf(pipe, "planted"), await stored(pipe, "login", "t__history")]).toEqual([[], ["bo"]]);
});
