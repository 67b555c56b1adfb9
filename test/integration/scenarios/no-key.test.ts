import { expect, test } from "vitest";
import { walhouse } from "../../support/cli.ts";
import { begin, expectSame, lines, migrate, tablesOf } from "../../support/expectations.ts";
import { batch, keylessPipe, LOG, reloadsOf, untilBatchesBring } from "../../support/keyless.ts";
import { newPipe } from "../../support/new-pipe.ts";
import { openSession, serverVersion } from "../../support/session.ts";

const ROWS = "SELECT n, line, count(*) FROM log GROUP BY n, line ORDER BY n, line";
const publications = async (pipe) => (await pipe.postgres("SELECT pubname FROM pg_publication ORDER BY 1")).flat();

test("a log that only grows is streamed, with its equal rows, through migrations, partitions and TRUNCATE", async () => {
  const pipe = await keylessPipe();
  await begin(
    pipe,
    `CREATE TABLE log (n int, line text) PARTITION BY RANGE (n); CREATE TABLE low PARTITION OF log FOR VALUES FROM (0) TO (5);
     INSERT INTO log VALUES (1, 'a'), (1, 'a')`,
  );
  await migrate(
    pipe,
    "INSERT INTO log VALUES (1, 'a'), (2, 'b'), (2, 'b')",
    "ALTER TABLE log ADD level text DEFAULT 'info'",
    "CREATE TABLE high PARTITION OF log FOR VALUES FROM (5) TO (9)",
    "INSERT INTO log VALUES (6, 'c', 'warn'), (6, 'c', 'warn')",
  );
  await migrate(pipe, "VACUUM FULL log");
  await expectSame(pipe, "SELECT n, line, level, count(*) FROM log GROUP BY 1, 2, 3 ORDER BY 1");
  expect(await pipe.table("public.log")).toMatchObject({
    state: "streaming",
    replication: "append",
    keyless: { reloads: 0 },
  });
  await migrate(pipe, "TRUNCATE log", "INSERT INTO log VALUES (3, 'd'), (3, 'd')");
  await expectSame(pipe, ROWS);
  expect(await pipe.differences()).toEqual([]);
  expect(pipe.metrics.Refreshes).toBe(0);
});

test("a copy and the stream share out the transactions that race with it", async () => {
  const pipe = await keylessPipe();
  await pipe.postgres(LOG);
  await pipe.api.setup();
  pipe.host.triggers = false;
  await batch(pipe, ["poller", "batch-sync"]);
  const open = await openSession(pipe);
  await open.query("BEGIN; SAVEPOINT s; INSERT INTO log VALUES (1, 'a'); RELEASE s");
  await pipe.postgres("BEGIN; SAVEPOINT s; INSERT INTO log VALUES (1, 'a'); COMMIT");
  await pipe.host.call("copy", {});
  expect(await tablesOf(pipe)).not.toContain("log");
  await open.query("COMMIT; INSERT INTO log VALUES (1, 'a')");
  await batch(pipe);
  await expectSame(pipe, ROWS);
  expect(await reloadsOf(pipe, "log")).toBe(0);
});

test("a column that is added between the start of a copy and its snapshot gets the values of the rows between", async () => {
  const pipe = await keylessPipe();
  await pipe.postgres(LOG);
  await pipe.api.setup();
  pipe.host.triggers = false;
  await batch(pipe, ["poller", "batch-sync"]);
  await pipe.postgres("ALTER TABLE log ADD late int DEFAULT 1; INSERT INTO log VALUES (9, 'z', 2)");
  await pipe.host.call("copy", {});
  await untilBatchesBring(pipe, "SELECT n, late FROM log ORDER BY n");
});

test("updates and deletes are never refused, and reach ClickHouse by the counters alone, under manual refreshes too", async () => {
  const pipe = await keylessPipe({ refresh: "manual" });
  await begin(pipe, LOG);
  await pipe.postgres("UPDATE log SET line = 'c' WHERE n = 2; DELETE FROM log WHERE ctid = '(0,1)'");
  await untilBatchesBring(pipe, ROWS);
  expect(await pipe.postgres("SELECT relreplident FROM pg_class WHERE relname = 'log'")).toEqual([["d"]]);
  expect(pipe.metrics.Refreshes).toBe(0);
  expect((await walhouse(pipe.env, "status")).output).toMatch(
    /inserts are appended.*a key would make it cheaper: ALTER TABLE/s,
  );
});

test("sync is exact when the counters show nothing, and a reset of them reloads", async () => {
  const pipe = await keylessPipe();
  await begin(pipe, LOG);
  await migrate(pipe, "SET track_counts = off; UPDATE log SET line = 'unseen' WHERE n = 2");
  await expectSame(pipe, ROWS);
  await pipe.postgres("SET track_counts = off; DELETE FROM log WHERE n = 2");
  await pipe.postgres("SELECT pg_stat_reset()");
  await untilBatchesBring(pipe, ROWS);
});

test("a table that owes a rest is reported as stale, goes on taking inserts, and is reloaded at once for sync", async () => {
  const pipe = await keylessPipe();
  await pipe.postgres(LOG);
  const { progress } = pipe.host.services.state;
  const write = progress.write.bind(progress);
  progress.write = ([[id, { read, ...rest }]]) =>
    write([[id, { ...rest, read: read && { ...read, readMs: 600_000 } }]]);
  await pipe.setup();
  await pipe.postgres("DELETE FROM log WHERE n = 2; INSERT INTO log VALUES (7, 'new')");
  await expect
    .poll(() => batch(pipe).then(() => pipe.table("public.log")), { timeout: 30_000 })
    .toMatchObject({
      state: "stale",
      waitsFor: expect.stringMatching(/budget on the source/),
    });
  expect(await lines(pipe, "SELECT n FROM log ORDER BY n")).toEqual(["1", "1", "2", "7"]);
  await pipe.sync();
  await expectSame(pipe, ROWS);
});

test("without track_counts, a table is never at rest, and sync still ends", async () => {
  const pipe = await keylessPipe();
  await begin(pipe, `${LOG}; ALTER DATABASE ${pipe.name} SET track_counts = off`);
  pipe.configure({ keyless: "replicate" });
  await migrate(pipe, "UPDATE log SET line = 'c'");
  await expectSame(pipe, ROWS);
  expect((await pipe.api.check()).findings.map(({ message }) => message)).toContainEqual(
    expect.stringMatching(/^track_counts is off/),
  );
});

test("verify counts equal rows, names the columns that differ, and passes beside a writer", async () => {
  const pipe = await keylessPipe();
  await begin(pipe, LOG);
  const writer = await openSession(pipe);
  const writing = writer.query(
    "DO $$ BEGIN FOR n IN 1..150 LOOP INSERT INTO log VALUES (1, 'a'); COMMIT; PERFORM pg_sleep(0.01); END LOOP; END $$",
  );
  expect(await pipe.differences()).toEqual([]);
  await writing;
  await pipe.clickhouse("ALTER TABLE log__versions UPDATE line = 'x' WHERE n = 2 SETTINGS mutations_sync = 2");
  expect(await pipe.differences()).toEqual([{ table: "public.log", key: [], kind: "different", columns: ["line"] }]);
  await pipe.clickhouse("INSERT INTO log__versions (n, line, _version, _row_id) VALUES (1, 'a', 1, 1), (1, 'a', 1, 2)");
  expect(await pipe.differences()).toEqual([{ table: "public.log", key: [], kind: "extra", rows: 2 }]);
});

test("a table moves between the two ways, in a pipe that was set up before the setting", async () => {
  const pipe = await newPipe({ keyless: "skip" });
  await begin(pipe, `${LOG}; CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 1)`);
  expect(await publications(pipe)).toEqual([pipe.name]);
  // Its change is older than the publication that is about to be made.
  const open = await openSession(pipe);
  await open.query("BEGIN; INSERT INTO t VALUES (3, 3); INSERT INTO log VALUES (3, 'open')");
  pipe.configure({ keyless: "replicate" });
  await batch(pipe);
  await batch(pipe);
  await open.query("COMMIT");
  await migrate(pipe, "ALTER TABLE t DROP CONSTRAINT t_pkey");
  await migrate(pipe, "INSERT INTO t VALUES (1, 1); DELETE FROM t WHERE id = 2", "INSERT INTO log VALUES (4, 'd')");
  await expectSame(pipe, "SELECT id, n FROM t ORDER BY id");
  await expectSame(pipe, ROWS);
  await migrate(pipe, "ALTER TABLE t ADD serial serial PRIMARY KEY");
  await migrate(pipe, "UPDATE t SET n = 9 WHERE id = 3");
  expect(await pipe.table("public.t")).toMatchObject({ replication: "key", keyless: null });
  expect(await pipe.differences()).toEqual([]);
  expect(pipe.metrics.Gaps).toBe(0);

  await migrate(pipe, `DROP PUBLICATION "${pipe.name}-appends"`, "INSERT INTO log VALUES (5, 'unpublished')");
  await expectSame(pipe, ROWS);
  await pipe.api.teardown();
  expect(await publications(pipe)).toEqual([]);
});

test("unlogged tables and materialized views are reloaded only if they are named in full", async () => {
  const pipe = await keylessPipe({ tables: ["public.*", "named", "totals"] });
  await begin(
    pipe,
    `CREATE UNLOGGED TABLE named (id int PRIMARY KEY); CREATE UNLOGGED TABLE other (id int PRIMARY KEY);
     CREATE MATERIALIZED VIEW totals AS SELECT count(*) AS n FROM named WITH NO DATA`,
  );
  expect(await tablesOf(pipe)).toEqual(["named", "totals"]);
  await pipe.sync();
  expect(await reloadsOf(pipe, "totals")).toBe(0);
  await pipe.postgres("INSERT INTO named VALUES (1), (2); REFRESH MATERIALIZED VIEW totals");
  await untilBatchesBring(pipe, "SELECT id, n FROM named, totals ORDER BY id");
  expect(await pipe.table("public.totals")).toMatchObject({ replication: "reload" });
});

test("a table that is too large to compare is copied, and sync says what it has not checked", async () => {
  const pipe = await keylessPipe({}, { snapshotBytes: 4096 });
  await begin(pipe, LOG);
  await expectSame(pipe, ROWS);
  expect((await pipe.api.sync()).waiting).toEqual([expect.stringMatching(/^public.log may lack .* one snapshot can/)]);
});

test("a filter is honoured, and outlasts the table's key and its WAL", async (context) => {
  const pipe = await keylessPipe({ tables: ["log"] });
  if ((await serverVersion(pipe)) < 150000) context.skip();
  await begin(
    pipe,
    `${LOG}; CREATE PUBLICATION "${pipe.name}-appends" FOR TABLE log (n) WHERE (n < 2) WITH (publish = 'insert, truncate')`,
  );
  await migrate(pipe, "INSERT INTO log VALUES (0, 'x'), (5, 'y')");
  expect(await lines(pipe, "SELECT * EXCEPT (_version, _is_deleted, _synced_at, _row_id) FROM log ORDER BY n")).toEqual(
    ["0", "1", "1"],
  );
  await pipe.postgres(`ALTER PUBLICATION "${pipe.name}-appends" DROP TABLE log; ALTER TABLE log SET UNLOGGED`);
  await expect(pipe.sync()).rejects.toThrow(/had a row filter/);
});

test("a table is not called fresh past a change whose session has yet to report it", async () => {
  const pipe = await keylessPipe({}, { countersLateMs: 1 });
  await begin(
    pipe,
    `${LOG}; CREATE PROCEDURE nightly() LANGUAGE plpgsql AS $$ BEGIN
       UPDATE log SET line = 'new'; COMMIT; PERFORM pg_advisory_xact_lock(6); END $$`,
  );
  const [gate, worker] = [await openSession(pipe), await openSession(pipe)];
  await gate.query("SELECT pg_advisory_lock(6)");
  await batch(pipe);
  const called = worker.query("CALL nightly()");
  await expect.poll(() => pipe.postgres("SELECT DISTINCT line FROM log")).toEqual([["new"]]);
  const committedMs = Date.now();
  for (let round = 0; round < 3; round++) await batch(pipe);
  expect(await lines(pipe, "SELECT count() FROM log WHERE line = 'new'")).toEqual(["0"]);
  expect(Date.parse((await pipe.table("public.log")).syncedTo)).toBeLessThan(committedMs);

  await gate.query("SELECT pg_advisory_unlock(6)");
  await called;
  await untilBatchesBring(pipe, "SELECT n, line FROM log ORDER BY n");
});
