import fs from "node:fs";
import { expect, test } from "vitest";
import { begin, columnsOf, migrate } from "../../support/expectations.ts";
import { changes, notesOf, ON, TABLE } from "../../support/history.ts";
import { clock, moment, NOT_COVERED } from "../../support/moments.ts";
import { newPipe } from "../../support/new-pipe.ts";

test("every moment of one batch can be read, with long values from their own time", async () => {
  const pipe = await newPipe(ON);
  const before = await clock(pipe);
  await begin(
    pipe,
    `${TABLE}; ALTER TABLE t ALTER note SET STORAGE EXTERNAL; UPDATE t SET note = repeat('a', 5000) WHERE id = 1`,
  );
  const moments = [];
  for (const sql of [
    "UPDATE t SET n = 11 WHERE id = 1",
    "UPDATE t SET id = 4 WHERE id = 1",
    "UPDATE t SET n = 12 WHERE id = 4",
    "UPDATE t SET note = repeat('b', 6000) WHERE id = 4; DELETE FROM t WHERE id = 2",
    "UPDATE t SET n = 13 WHERE id = 4",
    "TRUNCATE t; INSERT INTO t VALUES (3, 31, repeat('c', 7000))",
    "UPDATE t SET n = 32",
  ]) {
    moments.push(await moment(pipe, "t"));
    await pipe.postgres(sql);
  }
  await pipe.sync();
  for (const each of [...moments, await moment(pipe, "t")]) await each.holds();
  expect(await changes(pipe, "id, n, length(note)")).toEqual([
    "copy | 1 | 10 | 5000",
    "copy | 2 | 20 | NULL",
    "copy | 3 | 30 | 1",
    "update | 1 | 11 | 5000",
    "delete | 1 | NULL | NULL",
    "insert | 4 | 11 | 5000",
    "update | 4 | 12 | 5000",
    "update | 4 | 12 | 6000",
    "delete | 2 | NULL | NULL",
    "update | 4 | 13 | 6000",
    "truncate | 3 | NULL | NULL",
    "truncate | 4 | NULL | NULL",
    "insert | 3 | 31 | 7000",
    "update | 3 | 32 | 7000",
  ]);
  for (const time of [`'${before}'`, "NULL"])
    await expect(pipe.clickhouse(`SELECT * FROM t__at(time = ${time}) WHERE id = 99`)).rejects.toThrow(NOT_COVERED);
  const inTokyo = (time) =>
    pipe.clickhouse(`SELECT * FROM t__at(time = ${time}) ORDER BY id SETTINGS session_timezone = 'Asia/Tokyo'`);
  expect(await inTokyo(`'${moments[1].time}+00:00'`)).toEqual(moments[1].rows);
  await expect(inTokyo("now()")).rejects.toThrow(/ambiguous/);
});

test("it follows columns that are added, renamed, widened and dropped, and misses no change among them", async () => {
  const pipe = await newPipe(ON);
  await begin(pipe, TABLE);
  await pipe.postgres("UPDATE t SET n = 11 WHERE id = 1");
  const first = await moment(pipe, "t", "SELECT id, n, note FROM $t ORDER BY id");
  await pipe.postgres(
    "ALTER TABLE t DROP note, ADD day date NOT NULL DEFAULT '2020-01-02'; UPDATE t SET day = '9999-12-31' WHERE id = 1",
  );
  const second = await moment(pipe, "t", "SELECT id, n, day FROM $t ORDER BY id");
  await pipe.sync();
  await pipe.postgres(
    "UPDATE t SET n = 12 WHERE id = 1; ALTER TABLE t ALTER id TYPE bigint; ALTER TABLE t RENAME n TO m; UPDATE t SET m = 13 WHERE id = 1",
  );
  const third = await moment(pipe, "t", "SELECT id, m FROM $t ORDER BY id");
  await pipe.sync();
  await first.holds("SELECT id, m, note FROM $t ORDER BY id");
  await second.holds("SELECT id, m, left(toString(day), 10) FROM $t ORDER BY id");
  await third.holds();
  expect((await changes(pipe, "id, m")).slice(3)).toEqual([11, 11, 12, 13].map((m) => `update | 1 | ${m}`));
  expect(await notesOf(pipe)).not.toMatch(/missed/);
});

test("a table with no key, a taken name and a column with one of history's names are refused, and nothing is overwritten", async () => {
  const pipe = await newPipe({ overrides: { "*.*": { history: true }, log: { history: true } } });
  await pipe.clickhouse("CREATE TABLE t__history (mine Int8) ENGINE = Memory");
  await pipe.postgres(`${TABLE}; CREATE TABLE log (n int); CREATE TABLE ops (id int PRIMARY KEY, _operation text)`);
  const errors = JSON.stringify(await pipe.api.check());
  await pipe.api.setup();
  const problems = (await pipe.api.sync()).problems.join();
  for (const cause of ["needs a table with a key", "already has a table t__history", "Column _operation"])
    expect([errors, problems]).toEqual([expect.stringContaining(cause), expect.stringContaining(cause)]);
  expect(await columnsOf(pipe, "t__history")).toEqual(["mine"]);
});

test("the queries in the manual give what they say", async () => {
  const pipe = await newPipe({ statusTable: "replication_status", overrides: { orders: { history: true } } });
  await begin(
    pipe,
    "CREATE TABLE orders (id int PRIMARY KEY, status text); INSERT INTO orders VALUES (1, 'new'), (2, 'new')",
  );
  await pipe.postgres("UPDATE orders SET status = 'paid' WHERE id = 1");
  const monthEnd = await clock(pipe);
  await migrate(
    pipe,
    "SELECT pg_sleep(0.2)",
    "UPDATE orders SET status = 'sent' WHERE id = 1",
    "DELETE FROM orders WHERE id = 2",
  );
  const manual = fs.readFileSync(new URL("../../../docs/history.md", import.meta.url), "utf8");
  const queries = [...manual.matchAll(/```sql\n((?:SELECT|WITH).*?);?\n```/gs)].map(([, sql]) =>
    sql.replace("2026-11-30 23:59:59.999999", monthEnd),
  );
  const [snapshot, now, states, deleted, intervals] = await Promise.all(queries.map((sql) => pipe.clickhouse(sql)));
  expect(snapshot).toEqual([
    ["new", "1"],
    ["paid", "1"],
  ]);
  expect(now).toEqual([["1", "sent"]]);
  expect(states.map(([id, status]) => `${id} ${status}`)).toEqual(["1 new", "1 paid", "1 sent", "2 new"]);
  expect(Number(states[1][2])).toBeGreaterThanOrEqual(0.2);
  expect(deleted).toEqual([["2", "new", expect.stringMatching(/^2/)]]);
  expect(intervals.map(([id, status, , to]) => [id, status, to])).toEqual([
    ["1", "new", intervals[1][2]],
    ["1", "paid", intervals[2][2]],
    ["1", "sent", null],
    ["2", "new", deleted[0][2]],
  ]);
});
