import { expect, test } from "vitest";
import { WalhouseError } from "../../packages/common/errors.ts";
import { lockTable } from "../../packages/postgres/scan/lock-table.ts";
import { expectSame } from "../support/expectations.ts";
import { batch, keylessPipe, reloadsOf, untilBatchesBring } from "../support/keyless.ts";
import { openSession } from "../support/session.ts";
import { interceptCalls } from "./support/outside-calls.ts";

const ROWS = 6000;
const COUNTS = "SELECT n, count(*) FROM log GROUP BY n ORDER BY n";

/** Its rows are mostly equal, and each page has room, so that new rows land on pages that are still to be read. */
async function aboutToCopy(settings) {
  const pipe = await keylessPipe(settings, { chunkBytes: 16_384 });
  await pipe.postgres(`CREATE TABLE log (n int, side int) PARTITION BY LIST (side);
    CREATE TABLE log_0 PARTITION OF log FOR VALUES IN (0); CREATE TABLE log_1 PARTITION OF log FOR VALUES IN (1);
    INSERT INTO log SELECT i % 3, i % 2 FROM generate_series(1, ${ROWS}) i;
    INSERT INTO log SELECT 9, 1 FROM generate_series(1, 500); DELETE FROM log WHERE n = 9; INSERT INTO log VALUES (1, 1)`);
  await pipe.postgres("VACUUM log");
  await pipe.api.setup();
  pipe.host.triggers = false;
  await batch(pipe, ["poller", "batch-sync"]);
  return pipe;
}

/** Runs `work` before the copy's insert with this number. */
function beforeInsert(number, work) {
  let inserts = 0;
  return interceptCalls(async ({ text }, proceed) => {
    if (text.endsWith("FORMAT Native") && ++inserts === number) await work();
    return proceed();
  });
}

const outage = () => Promise.reject(new WalhouseError("CLICKHOUSE_REJECTED", "It is down"));

async function copyUntilOutage(pipe) {
  const stop = beforeInsert(8, outage);
  await pipe.host.call("copy", {});
  stop();
  expect(await pipe.table("public.log")).toMatchObject({ problem: { message: "It is down" } });
}

test("several invocations read one snapshot, whatever is updated meanwhile", async () => {
  const pipe = await aboutToCopy();
  const before = await pipe.postgres(COUNTS);
  const callWorker = pipe.host.callWorker.bind(pipe.host);
  let orders = 0;
  pipe.host.callWorker = (name, event) => ++orders && callWorker(name, JSON.parse(JSON.stringify(event)));
  const stop = beforeInsert(2, () => pipe.postgres("UPDATE log SET n = n + 10, side = 1 - side"));
  await pipe.host.call("copy", {});
  stop();
  expect(orders).toBeGreaterThan(2);
  const [[table]] = await pipe.clickhouse("SHOW TABLES");
  expect(await pipe.clickhouse(COUNTS.replace("log", table))).toEqual(before);
  await untilBatchesBring(pipe, COUNTS);
});

test("a copy carries on after a failure, and has each row once that was inserted meanwhile", async () => {
  const pipe = await aboutToCopy({ copyConnections: 1 });
  // The copy waits for those who began to write before it was asked for. This one begins later.
  const open = await openSession(pipe);
  await open.query("BEGIN; SAVEPOINT s; INSERT INTO log VALUES (1, 1); RELEASE s; INSERT INTO log VALUES (1, 1)");
  await pipe.postgres("INSERT INTO log VALUES (1, 1)");
  await copyUntilOutage(pipe);
  await open.query("SAVEPOINT s; INSERT INTO log VALUES (1, 1); COMMIT");
  await pipe.postgres("INSERT INTO log SELECT i % 4, i % 2 FROM generate_series(1, 300) i");
  await untilBatchesBring(pipe, COUNTS);
  expect(await reloadsOf(pipe, "log")).toBe(0);
  expect(pipe.metrics.Rows).toBeLessThan(ROWS + 700);
  expect(await pipe.differences()).toEqual([]);
});

test("a resumed copy keeps a row that seems newer than its snapshot, if the stream has not brought it", async () => {
  const pipe = await aboutToCopy({ copyConnections: 1 });
  await copyUntilOutage(pipe);
  await pipe.postgres("UPDATE log_1 SET n = 7 WHERE ctid = (SELECT max(ctid) FROM log_1)");
  await pipe.host.call("copy", { retry: true });
  await batch(pipe, ["poller", "batch-sync"]);
  await expectSame(pipe, COUNTS);
});

test("a copy that is known to have missed an update starts over", async () => {
  const pipe = await aboutToCopy({ copyConnections: 1 });
  await copyUntilOutage(pipe);
  await pipe.postgres("UPDATE log SET n = n + 10, side = 1 - side");
  await expect.poll(() => pipe.postgres("SELECT pg_stat_get_tuples_deleted('log_0'::regclass) > 0")).toEqual([["t"]]);
  await batch(pipe, ["poller", "batch-sync"]);
  await pipe.host.call("copy", { retry: true });
  await batch(pipe, ["poller", "batch-sync"]);
  await expectSame(pipe, COUNTS);
});

test("a worker can lock a table whose schema was renamed after the snapshot", async () => {
  const pipe = await keylessPipe();
  await pipe.postgres("CREATE SCHEMA old; CREATE TABLE old.log (n int)");
  const [[oid]] = await pipe.postgres("SELECT 'old.log'::regclass::oid");
  const holder = await openSession(pipe);
  await holder.query("BEGIN ISOLATION LEVEL REPEATABLE READ; LOCK old.log IN ACCESS SHARE MODE");
  const { rows } = await holder.query("SELECT pg_export_snapshot() AS name");
  await pipe.postgres(`ALTER SCHEMA old RENAME TO "New one"`);
  let tries = 0;
  const table = await pipe.host.services.source.session(async (session) => {
    const locked = await lockTable(session, Number(oid), Number(oid), () => {
      expect(++tries).toBe(1);
      return session.query(`SET TRANSACTION SNAPSHOT '${rows[0].name}'`);
    });
    await session.query("COMMIT");
    return locked;
  });
  await holder.query("COMMIT");
  expect(table.from).toBe('ONLY "New one"."log"');
});
