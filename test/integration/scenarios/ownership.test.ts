import { expect, test, vi } from "vitest";
import { WalhouseError } from "../../../packages/common/errors.ts";
import { begin, expectSame, lines, migrate, tablesOf } from "../../support/expectations.ts";
import { batch } from "../../support/keyless.ts";
import { newPipe } from "../../support/new-pipe.ts";

async function twoRows() {
  const pipe = await newPipe();
  await begin(pipe, "CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1), (2)");
  return pipe;
}

const rowsOf = (pipe, table) => lines(pipe, `SELECT id FROM ${table} ORDER BY id`);

async function expectLeftAlone(pipe, table) {
  await expect(migrate(pipe, `CREATE TABLE ${table} (id int PRIMARY KEY)`)).rejects.toThrow(/TARGET_FOREIGN/);
  await pipe.refresh(table);
  await expect(pipe.sync()).rejects.toThrow(/TARGET_FOREIGN/);
  expect((await pipe.api.check()).findings).toContainEqual(
    expect.objectContaining({ level: "error", message: expect.stringContaining(`a table ${table}`) }),
  );
  expect(await rowsOf(pipe, table)).toEqual(["1", "2"]);
}

test("a table that the user has renamed to keep it outlasts a refresh, and a Postgres table of its new name", async () => {
  const pipe = await twoRows();
  await pipe.clickhouse("RENAME TABLE a__versions TO a_archive");
  await expect(migrate(pipe, "DELETE FROM a WHERE id = 1")).rejects.toThrow(/walhouse refresh/);
  await pipe.refresh("a");
  await pipe.sync();
  await expectSame(pipe, "SELECT id FROM a");
  await expectLeftAlone(pipe, "a_archive");
});

test("so does a stopped table that the user has renamed", async () => {
  const pipe = await twoRows();
  await migrate(pipe, "DROP TABLE a");
  await pipe.clickhouse("RENAME TABLE a__versions TO a_archive");
  await expectLeftAlone(pipe, "a_archive");
});

test.for(["with", "without"])("a user's copy of a table is not taken for walhouse's, %s the state", async (state) => {
  const pipe = await twoRows();
  await pipe.clickhouse("CREATE TABLE a_2025 AS a__versions");
  await pipe.clickhouse("INSERT INTO a_2025 SELECT * FROM a");
  if (state === "without") await pipe.api.teardown().then(() => pipe.setup());
  await expectLeftAlone(pipe, "a_2025");
});

test("a copy that has taken the table's place is replaced only when a refresh is asked for", async () => {
  const pipe = await twoRows();
  await pipe.clickhouse("CREATE TABLE restored AS a__versions");
  await pipe.clickhouse("INSERT INTO restored SELECT * FROM a");
  await pipe.clickhouse("RENAME TABLE a__versions TO a_archive, restored TO a__versions");
  await expect(migrate(pipe, "ALTER TABLE a ALTER id TYPE bigint", "DELETE FROM a WHERE id = 1")).rejects.toThrow(
    /paused/,
  );
  expect(await rowsOf(pipe, "a")).toEqual(["1", "2"]);

  await pipe.refresh("a");
  await pipe.sync();
  await expectSame(pipe, "SELECT id FROM a");
  expect([await tablesOf(pipe), await rowsOf(pipe, "a_archive")]).toEqual([
    ["a", "a_archive"],
    ["1", "2"],
  ]);
});

test("a table that walhouse has renamed is still known after a loss of state", async () => {
  const pipe = await twoRows();
  await migrate(pipe, "ALTER TABLE a RENAME TO b");
  await pipe.api.teardown();
  await begin(pipe, "DELETE FROM b WHERE id = 1");
  await expectSame(pipe, "SELECT id FROM b");
  expect(await tablesOf(pipe)).toEqual(["b"]);
});

test("a new table that a killed run had just named is known, though it must be rebuilt at once", async () => {
  const pipe = await newPipe();
  await pipe.setup();
  await pipe.postgres("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 2)");
  const { target } = pipe.host.services;
  const command = target.command.bind(target);
  const killing = vi.spyOn(target, "command").mockImplementation(async (sql) => {
    await command(sql);
    if (sql.startsWith("RENAME")) throw new WalhouseError("LEASE_LOST", "It was killed");
  });
  pipe.host.triggers = false;
  await expect(batch(pipe, ["poller", "batch-sync"])).rejects.toThrow("It was killed");
  killing.mockRestore();
  pipe.host.triggers = true;
  await migrate(pipe, "ALTER TABLE t DROP id");
  await expectSame(pipe, "SELECT n FROM t");
});
