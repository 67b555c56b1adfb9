import { afterEach, expect, test, vi } from "vitest";
import { begin, lines } from "../../support/expectations.ts";
import { newAwsPipe } from "../../support/new-pipe.ts";

afterEach(() => vi.useRealTimers());

async function hourly() {
  const pipe = await newAwsPipe({ syncInterval: 3600, batchSize: 10 });
  await begin(pipe, "CREATE TABLE t (id serial PRIMARY KEY)");
  const insert = (rows) => pipe.postgres(`INSERT INTO t SELECT FROM generate_series(1, ${rows})`);
  const fire = async (name) => {
    await pipe.host.call(name, {});
    await pipe.host.idle("batch-sync");
    return Number(await lines(pipe, "SELECT count() FROM t"));
  };
  return { insert, fire };
}

function anHourPasses() {
  vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + 3_601_000, shouldAdvanceTime: true });
}

test("the poller starts batch-sync when the queued changes reach batchSize", async () => {
  const { insert, fire } = await hourly();
  await insert(9);
  expect([await fire("poller"), await fire("batch-sync")]).toEqual([0, 0]);
  await insert(1);
  expect(await fire("poller")).toBe(10);
});

test("the poller starts batch-sync when syncInterval has passed", async () => {
  const { insert, fire } = await hourly();
  await insert(1);
  expect(await fire("poller")).toBe(0);
  anHourPasses();
  expect(await fire("poller")).toBe(1);
});

test("batch-sync's own schedule ends a batch that the poller has not", async () => {
  const { insert, fire } = await hourly();
  await insert(1);
  expect(await fire("poller")).toBe(0);
  anHourPasses();
  expect(await fire("batch-sync")).toBe(1);
});

test("an idle pipe leaves ClickHouse alone", async () => {
  const pipe = await newAwsPipe();
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY)");
  const calls = ["query", "command", "insert"].map((method) => vi.spyOn(pipe.host.services.target, method));
  const { timeMs } = await pipe.host.services.state.sync.head();
  for (const name of ["poller", "batch-sync", "copy"]) await pipe.host.call(name, {});
  expect((await pipe.host.services.state.sync.head()).timeMs).toBeGreaterThan(timeMs);
  expect(calls.flatMap((spy) => spy.mock.calls)).toEqual([]);
});
