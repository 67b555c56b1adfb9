import { expect, test, vi } from "vitest";
import { auditDocument } from "../../../packages/features/audit/state.ts";
import { interceptCalls } from "../../faults/support/outside-calls.ts";
import { damagedPipe, mutate, scheduledUntil, untilVerified } from "../../support/audit.ts";
import { begin, expectSame, lines } from "../../support/expectations.ts";
import { batch } from "../../support/keyless.ts";
import { newPipe } from "../../support/new-pipe.ts";

test.for([
  ["an integer", "id", "g"],
  ["a text", "id", "md5(g::text)"],
  ["one large tenant first in its", "tenant, id", "g"],
])("with %s key, a pass goes on in another process from where it was", async ([, key, id]) => {
  const pipe = await damagedPipe();
  await begin(
    pipe,
    `CREATE TABLE t AS SELECT 1 AS tenant, ${id} AS id, g AS n FROM generate_series(1, 30000) g; ALTER TABLE t ADD PRIMARY KEY (${key})`,
  );
  await mutate(pipe, "t", "UPDATE n = 0 WHERE n IN (5, 29999)");
  // Each invocation then has time for one step.
  const now = Date.now.bind(Date);
  let skewMs = 0;
  const stop = interceptCalls(({ text }, proceed) => {
    if (text.includes("pg_current_wal_insert_lsn")) skewMs += 2500;
    return proceed();
  });
  const clock = vi.spyOn(Date, "now").mockImplementation(() => now() + skewMs);
  const passes = [];
  try {
    while (passes.length < 3) {
      pipe.configure({ audit: 0.5 });
      await pipe.postgres("CREATE TEMP TABLE tick ()");
      await batch(pipe);
      skewMs += 5000;
      const [audit] = (await auditDocument(pipe.host.services).read((all) => all.keys())).entries.values();
      if (audit && JSON.stringify(audit.pass) !== JSON.stringify(passes.at(-1))) passes.push(audit.pass);
      expect(skewMs).toBeLessThan(60_000);
    }
  } finally {
    clock.mockRestore();
    stop();
  }
  expect(new Set(passes.map(({ mark }) => mark.at)).size).toBe(1);
  expect(await pipe.api.verify([], { repair: true })).toMatchObject([{ rows: 30000, differences: [] }]);
  await expectSame(pipe, "SELECT sum(n) FROM t");
});

test("rows that are in flight are no repairs, however many", async () => {
  const pipe = await newPipe({ audit: 0.5 });
  await begin(
    pipe,
    "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT g, 0 FROM generate_series(1, 20000) g",
  );
  let round = 0;
  const write = () =>
    pipe.postgres(`UPDATE t SET n = n + 1 WHERE id % 7 = ${round % 7}; DELETE FROM t WHERE id % 6 = ${round++};
      INSERT INTO t SELECT ${round * 100_000} + g, 0 FROM generate_series(1, 1500) g`);
  // The audit reads after each write, and before the stream has brought it.
  for (let passes = 0; passes < 3; passes++)
    await untilVerified(pipe, undefined, async () => {
      await batch(pipe, ["copy", "poller", "batch-sync"]);
      await write();
      await batch(pipe, ["copy"]);
    });
  expect(pipe.metrics.RepairedRows).toBe(0);
});

test("it leaves both databases alone when nothing has been written for a while, and when it is off", async () => {
  const pipe = await newPipe();
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
  const calls = [];
  interceptCalls(({ service, text }, proceed) => {
    if (service === "postgres" || service === "clickhouse") calls.push(text);
    return proceed();
  });
  const clock = vi.spyOn(Date, "now").mockReturnValue(Date.now() + 200_000);
  await batch(pipe, ["copy"]).finally(() => clock.mockRestore());
  pipe.configure({ audit: 0 });
  await batch(pipe, ["copy"]);
  expect(calls).toEqual([]);
  pipe.configure({});
  await untilVerified(pipe);
  expect(calls).not.toEqual([]);
});

test("what it cannot compare is said, and is not called verified", async () => {
  const pipe = await newPipe({ audit: 0.5 });
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)");
  await pipe.clickhouse("ALTER TABLE t__versions DROP COLUMN n");
  await scheduledUntil(pipe, async () =>
    expect(await pipe.table("public.t")).toMatchObject({
      verifiedAt: null,
      notes: [expect.stringContaining("the audit cannot compare it")],
    }),
  );
});

test("a status table of format 1 gets the audit's columns", async () => {
  const pipe = await newPipe({ statusTable: "health" });
  await pipe.clickhouse(`CREATE TABLE health (\`table\` String, target String, state LowCardinality(String),
    synced_to Nullable(DateTime64(3, 'UTC')), waits_for Nullable(String), updated_at DateTime64(3, 'UTC'))
    ENGINE = ReplacingMergeTree(updated_at) ORDER BY \`table\` COMMENT 'walhouse status format 1, pipe ${pipe.name}'`);
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY)");
  expect(await lines(pipe, "SELECT state, verified_at, repaired_rows FROM health")).toEqual(["streaming | NULL | 0"]);
});

test("a range that was found equal is not printed again, until either side has changed", async () => {
  const pipe = await damagedPipe();
  await begin(
    pipe,
    `CREATE TABLE t AS SELECT g AS id, nullif(g % 3, 0) AS n, ARRAY[g] AS list FROM generate_series(1, 120000) g;
     ALTER TABLE t ADD PRIMARY KEY (id)`,
  );
  await untilVerified(pipe);
  const digests = [];
  const stop = interceptCalls(({ text }, proceed) => {
    if (text.includes("string_agg(coalesce")) digests.push(text);
    return proceed();
  });
  await untilVerified(pipe).finally(stop);
  expect(digests).not.toEqual([]);
  expect(digests.filter((sql) => !sql.includes("> 120000"))).toEqual([]);

  await mutate(pipe, "t", "UPDATE n = 0 WHERE id = 3");
  await scheduledUntil(pipe, async () => expect(pipe.metrics.RepairedRows).toBe(1));
  await untilVerified(pipe);
  await untilVerified(pipe);
  // This change is lost on its way.
  const { target } = pipe.host.services;
  const losing = vi.spyOn(target, "insert").mockResolvedValue(undefined);
  await pipe.postgres("UPDATE t SET n = 7 WHERE id = 60000");
  await pipe.sync().finally(() => losing.mockRestore());
  await scheduledUntil(pipe, () => expectSame(pipe, "SELECT sum(n), count(n) FROM t"));
});
