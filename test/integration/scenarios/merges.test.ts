import { expect, test } from "vitest";
import { interceptCalls } from "../../faults/support/outside-calls.ts";
import { begin, expectSame, lines, migrate, withoutCopying } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";

const HOLD = "max_bytes_to_merge_at_max_space_in_pool";

/** A table of eight parts, which ClickHouse merges as soon as it may. */
async function manyParts(settings) {
  const pipe = await newPipe(settings);
  await begin(
    pipe,
    "CREATE TABLE t (id int PRIMARY KEY, a int NOT NULL, b int NOT NULL); INSERT INTO t VALUES (1, 7, 8)",
  );
  await pipe.clickhouse("SYSTEM STOP MERGES t__versions");
  for (let id = 2; id <= 8; id++) await migrate(pipe, `INSERT INTO t VALUES (${id}, 7, 8)`);
  return pipe;
}

/** Lets merges start once walhouse waits for a mutation, so that they get to the parts before it does. */
async function migrateBesideMerges(pipe, ...statements) {
  const migrating = migrate(pipe, ...statements);
  const waiting = "SELECT count() > 0 FROM system.mutations WHERE database = currentDatabase() AND NOT is_done";
  await expect.poll(() => lines(pipe, waiting), { timeout: 60_000, interval: 10 }).toEqual(["1"]);
  await pipe.clickhouse("SYSTEM START MERGES t__versions");
  await migrating;
}

const definitionOf = async (pipe) => (await lines(pipe, "SHOW CREATE TABLE t__versions")).join();

test.for([
  ["a rename", "ALTER TABLE t RENAME a TO c", "c"],
  ["a dropped column's name being used again", "ALTER TABLE t DROP a, ADD a int", "a__dropped_2"],
  ["a change of type", "ALTER TABLE t ALTER a DROP NOT NULL", "a"],
])("a merge beside %s loses no value", async ([, statement, column]) => {
  const pipe = await manyParts();
  await withoutCopying(pipe, "t", () => migrateBesideMerges(pipe, statement));
  expect(await lines(pipe, `SELECT ${column}, b, count() FROM t GROUP BY ALL`)).toEqual(["7 | 8 | 8"]);
  expect(await definitionOf(pipe)).not.toMatch(/walhouse_hold|max_bytes/);
});

test("a merge beside the removal of a column leaves the others as they are", async () => {
  const pipe = await manyParts();
  pipe.configure({ overrides: { t: { exclude: ["a"] } } });
  await migrateBesideMerges(pipe);
  expect(await lines(pipe, "SELECT b, count() FROM t GROUP BY ALL")).toEqual(["8 | 8"]);
});

test("a rename gives back the user's own limit on merges, even when it is refused", async () => {
  const pipe = await newPipe();
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY, a int); INSERT INTO t VALUES (1, 7)");
  await pipe.clickhouse(`ALTER TABLE t__versions MODIFY SETTING ${HOLD} = 123456`);
  await pipe.clickhouse("ALTER TABLE t__versions ADD COLUMN c Int8");
  await expect(migrate(pipe, "ALTER TABLE t RENAME a TO c")).rejects.toThrow(/paused/);
  expect(await definitionOf(pipe)).toMatch(new RegExp(`${HOLD} = '?123456`));

  await pipe.clickhouse("ALTER TABLE t__versions DROP COLUMN c");
  await pipe.sync();
  await expectSame(pipe, "SELECT id, c FROM t");
  expect(await definitionOf(pipe)).toMatch(new RegExp(`${HOLD} = '?123456`));
});

test("a column that a rename has emptied all the same is copied again", async () => {
  const pipe = await newPipe();
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY, a int NOT NULL); INSERT INTO t VALUES (1, 7)");
  interceptCalls(async ({ text }, proceed) => {
    const result = await proceed();
    if (text.includes("RENAME COLUMN"))
      await pipe.clickhouse("ALTER TABLE t__versions UPDATE c = 0 WHERE 1 SETTINGS mutations_sync = 1");
    return result;
  });
  await migrate(pipe, "ALTER TABLE t RENAME a TO c");
  await expectSame(pipe, "SELECT id, c FROM t");
  expect((await pipe.table("public.t")).history.at(-1).refresh).toMatch(/column c/);
});
