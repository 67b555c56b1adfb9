import { expect, onTestFinished, test, vi } from "vitest";
import { newAwsPipe } from "../support/new-pipe.ts";
import { expectEqual, refreshesOf } from "./support/compare.ts";
import { changeBoth, invoke, pollOnce, withTables } from "./support/fixtures.ts";

const refuseRows = (pipe) => pipe.clickhouse("ALTER TABLE t__versions ADD CONSTRAINT closed CHECK v = 'never'");
const acceptRows = (pipe) => pipe.clickhouse("ALTER TABLE t__versions DROP CONSTRAINT closed");
const problemOf = async (pipe) => (await pipe.table("public.t")).problem;

/** Stops the clock, so that a backoff ends only when the test says so. */
function stopClock() {
  vi.useFakeTimers({ toFake: ["Date"] });
  onTestFinished(() => vi.useRealTimers());
}

/** The function leaves the table alone until its retry is due, and waits twice as long after each failure. */
async function expectBackoff(pipe, name) {
  for (const attempts of [1, 2, 3]) {
    await invoke(pipe, name);
    await invoke(pipe, name);
    const problem = await problemOf(pipe);
    expect(problem).toMatchObject({ code: "CLICKHOUSE_REJECTED", attempts });
    expect(Date.parse(problem.retryAt) - Date.now()).toBe(1000 * 2 ** attempts);
    vi.setSystemTime(problem.retryAt);
  }
}

test("a table that refuses rows is paused, retried with backoff, and caught up without a refresh", async () => {
  const pipe = await withTables(await newAwsPipe());
  await refuseRows(pipe);
  await changeBoth(pipe);
  await pollOnce(pipe);
  stopClock();
  await expectBackoff(pipe, "batch-sync");
  vi.useRealTimers();

  for (const sql of [
    "TRUNCATE t; INSERT INTO t VALUES (5, 'kept'), (6, 'kept')",
    "ALTER TABLE t ADD w int DEFAULT 7",
  ]) {
    await pipe.postgres(sql);
    await expect(pipe.sync()).rejects.toThrow(/public.t is paused.*closed/);
  }
  expect(await pipe.clickhouse("SELECT v FROM u WHERE id = 5")).toEqual([["changed 1"]]);
  expect((await pipe.status()).queueDepth).toBe(0);

  await acceptRows(pipe);
  await pipe.sync();
  await expectEqual(pipe);
  expect(await pipe.table("public.t")).toMatchObject({ state: "streaming", problem: null });
  expect(await refreshesOf(pipe)).toEqual([]);
});

test("a copy that fails is retried with backoff, and does not hold up another", async () => {
  const pipe = await withTables(await newAwsPipe());
  await refuseRows(pipe);
  await pipe.refresh("t", "u");
  await pollOnce(pipe);
  await invoke(pipe, "batch-sync");
  stopClock();
  await expectBackoff(pipe, "copy");
  vi.useRealTimers();

  await expect(pipe.sync()).rejects.toThrow("public.t is paused");
  expect(await pipe.table("public.u")).toMatchObject({ state: "streaming" });
  await expectEqual(pipe);
  await acceptRows(pipe);
  await pipe.sync();
  await expectEqual(pipe);
  expect(await pipe.table("public.t")).toMatchObject({ state: "streaming", problem: null });
  expect(await refreshesOf(pipe)).toHaveLength(2);
});

test("too many parts is waited out", async () => {
  const pipe = await withTables(await newAwsPipe());
  await pipe.clickhouse("ALTER TABLE t__versions MODIFY SETTING parts_to_throw_insert = 1");
  await changeBoth(pipe);
  await pollOnce(pipe);
  await invoke(pipe, "batch-sync");
  expect(await problemOf(pipe)).toMatchObject({
    code: "CLICKHOUSE_BUSY",
    message: expect.stringContaining("TOO_MANY_PARTS"),
  });
  expect(await pipe.clickhouse("SELECT v FROM u WHERE id = 5")).toEqual([["changed 1"]]);

  await pipe.clickhouse("ALTER TABLE t__versions RESET SETTING parts_to_throw_insert");
  await pipe.sync();
  await expectEqual(pipe);
  expect(await refreshesOf(pipe)).toEqual([]);
});
