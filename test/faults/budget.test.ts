import { setTimeout as sleep } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { PostgresError } from "../../packages/postgres/connection/errors.ts";
import { provision } from "../../packages/tools/setup.ts";
import { begin, expectSame, migrate } from "../support/expectations.ts";
import { newAwsPipe } from "../support/new-pipe.ts";
import { openSession } from "../support/session.ts";
import { expectEqual } from "./support/compare.ts";
import { Fifo } from "./support/fifo.ts";
import { invoke, pollOnce, withTables } from "./support/fixtures.ts";
import { interceptCalls } from "./support/outside-calls.ts";

const timeout = () => new PostgresError("POSTGRES_BUSY", "57014", "canceling statement due to statement timeout");

test("a chunk gives way to a migration that waits for its lock", async () => {
  const pipe = await withTables(await newAwsPipe());
  await pipe.refresh("t");
  const [reading, migrated] = [Promise.withResolvers(), Promise.withResolvers()];
  interceptCalls(async ({ text }, proceed) => {
    if (text.includes("WHERE ctid ")) {
      reading.resolve();
      await migrated.promise;
    }
    return proceed();
  });
  const syncing = pipe.sync();
  await reading.promise;
  // Left alone, the lock would be held until the timeout for idle transactions, which is 15 s.
  await pipe.postgres("SET lock_timeout = '10s'; ALTER TABLE t ADD n int").finally(migrated.resolve);
  await syncing;
  await pipe.sync();
  await expectEqual(pipe);
});

test("a chunk that times out is split until it gets through", async () => {
  const pipe = await newAwsPipe();
  const widths = [];
  interceptCalls(({ text }, proceed) => {
    const [, from, to] = /ctid \S+ '\((\d+),0\)' AND ctid \S+ '\((\d+),0\)'/.exec(text) ?? [];
    if (to) widths.push(to - from);
    return to - from > 3 ? Promise.reject(timeout()) : proceed();
  });
  await withTables(pipe, 5000);
  expect([widths[0] > 3, widths.at(-1) <= 3]).toEqual([true, true]);
  await expectEqual(pipe);
});

test("a lookup of unchanged values that times out is split until it gets through", async () => {
  const pipe = await newAwsPipe();
  await begin(
    pipe,
    `CREATE TABLE t (id int PRIMARY KEY, n int, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
    INSERT INTO t SELECT n, 0, repeat(n::text, 3000) FROM generate_series(1, 40) n`,
  );
  const keyCounts = [];
  interceptCalls(({ text }, proceed) => {
    const keys = /unnest\(ARRAY\[((?:'\d+',?)+)\]/.exec(text)?.[1].split(",").length;
    if (keys) keyCounts.push(keys);
    return keys > 5 ? Promise.reject(timeout()) : proceed();
  });
  await migrate(pipe, "UPDATE t SET n = 1");
  expect(keyCounts[0]).toBe(40);
  expect(keyCounts.filter((keys) => keys <= 5).reduce((sum, keys) => sum + keys)).toBe(40);
  await expectEqual(pipe);
});

test("a pass waits for one lock, however many partitions are locked", async () => {
  const pipe = await newAwsPipe();
  const partitions = [0, 1, 2, 3].map((n) => `CREATE TABLE p${n} PARTITION OF p FOR VALUES IN (${n})`);
  await begin(pipe, `CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id); ${partitions.join(";")}`);
  await pipe.postgres("VACUUM FULL p");
  const session = await openSession(pipe);
  await session.query("BEGIN; LOCK p");
  const waits = [];
  const stop = interceptCalls(async ({ text, client }, proceed) => {
    if (text.startsWith("LOCK")) waits.push((await client.one("SHOW lock_timeout")).lock_timeout);
    return proceed();
  });
  await pollOnce(pipe);
  stop();
  expect(waits).toEqual(["2s", "1ms", "1ms", "1ms"]);
});

test("a new owner for the publication, or many enum labels at one spot, cause no copy", async () => {
  const pipe = await newAwsPipe();
  await begin(
    pipe,
    "CREATE TYPE size AS ENUM ('s', 'l'); CREATE TABLE t (id int PRIMARY KEY, size size); INSERT INTO t VALUES (1, 's')",
  );
  await migrate(
    pipe,
    `GRANT CREATE ON DATABASE ${pipe.name} TO pg_monitor; ALTER PUBLICATION ${pipe.name} OWNER TO pg_monitor`,
  );
  await migrate(pipe, Array.from({ length: 40 }, (_, n) => `ALTER TYPE size ADD VALUE 'm${n}' BEFORE 'l'`).join(";"));
  await migrate(pipe, "INSERT INTO t VALUES (2, 'm39')");
  await expectSame(pipe, "SELECT id, size FROM t ORDER BY id");
  expect(pipe.metrics.Refreshes).toBe(0);
});

/** Has the pipe use a queue with SQS's own rules. */
function useFifo(around = (_, proceed) => proceed()) {
  const fifo = new Fifo();
  interceptCalls(
    async (call, proceed) => (call.service === "sqs" && fifo.answer(call.request)) || around(call, proceed),
  );
  return fifo;
}

test("a batch that outlasts the visibility timeout still has its message deleted", async () => {
  const pipe = await withTables(await newAwsPipe({}, { leaseMs: 6000 }));
  const fifo = useFifo(({ text }, proceed) => (text.startsWith("INSERT") ? sleep(7000).then(proceed) : proceed()));
  await pipe.postgres("UPDATE t SET v = 'slow'");
  await pollOnce(pipe);
  expect(fifo.depth).toBe(1);
  await invoke(pipe, "batch-sync");
  expect(fifo.depth).toBe(0);
  await expectEqual(pipe);
});

test("a pipe that is set up again right after a teardown loses no message", async () => {
  const pipe = await withTables(await newAwsPipe());
  const fifo = useFifo();
  await pipe.api.teardown();
  await provision(pipe.host);
  await pollOnce(pipe);
  expect(fifo.depth).toBeGreaterThan(0);
});

test("a transaction that cannot be decoded in time names its cause, and is not decoded again at once", async () => {
  const pipe = await withTables(await newAwsPipe());
  let peeks = 0;
  interceptCalls(async ({ text }, proceed) => {
    if (!text.startsWith("COPY") || !text.includes("peek_binary_changes")) return proceed();
    peeks++;
    await sleep(2000);
    throw timeout();
  });
  await expect(pollOnce(pipe)).rejects.toMatchObject({ code: "POSTGRES_LIMIT" });
  const before = peeks;
  await expect(invoke(pipe, "poller", { trigger: "tick" })).rejects.toMatchObject({ code: "POSTGRES_LIMIT" });
  expect(peeks).toBe(before);
});

test("a lookup by a key that is a domain over a domain can use the index", async () => {
  const pipe = await newAwsPipe();
  await begin(
    pipe,
    `CREATE DOMAIN a AS int; CREATE DOMAIN b AS a; CREATE TABLE t (id b PRIMARY KEY, n int, body text);
     ALTER TABLE t ALTER body SET STORAGE EXTERNAL; INSERT INTO t SELECT generate_series(2, 5000);
     INSERT INTO t VALUES (1, 0, repeat('x', 3000)); ANALYZE t`,
  );
  const lookups = [];
  interceptCalls(({ text }, proceed) => {
    if (text.includes("WITH ORDINALITY k(") && text.startsWith("COPY"))
      lookups.push(/^COPY \((.*)\) TO STDOUT/s.exec(text)[1]);
    return proceed();
  });
  await migrate(pipe, "UPDATE t SET n = 1 WHERE id = 1");
  expect((await pipe.postgres(`EXPLAIN ${lookups[0]}`)).join()).toContain("Index Cond");
});

test("a batch that ends just before batch-sync lets go of its lease is not left for the next schedule", async () => {
  const pipe = await withTables(await newAwsPipe());
  await pipe.postgres("UPDATE t SET v = 'first batch'");
  await pollOnce(pipe);
  let wakeUp;
  const stop = interceptCalls(async ({ text }, proceed) => {
    if (text.includes("batch-sync REMOVE holder")) {
      stop();
      await pipe.postgres("UPDATE u SET v = 'second batch'");
      await pollOnce(pipe);
      wakeUp = await invoke(pipe, "batch-sync");
    }
    return proceed();
  });
  await invoke(pipe, "batch-sync");
  expect(wakeUp).toEqual({ outcome: "busy" });
  await expectEqual(pipe);
});

test("verify has all tables checked once, and not again for each that it compares", async () => {
  const pipe = await newAwsPipe({ keyless: "replicate" });
  await begin(pipe, "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int); CREATE TABLE c (id int)");
  await pipe.postgres("INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)");
  const call = vi.spyOn(pipe.host, "call");
  expect(await pipe.differences()).toEqual([]);
  expect(call.mock.calls.filter(([name, event]) => name === "batch-sync" && event.retry)).toHaveLength(1);
});
