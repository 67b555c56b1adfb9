import { expect, test } from "vitest";
import { invoke, pollOnce } from "../../faults/support/fixtures.ts";
import { walhouse } from "../../support/cli.ts";
import { begin, expectSame, lines, migrate, withoutCopying } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";
import { openSession, serverVersion } from "../../support/session.ts";

const TABLE = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'first')";

test("a table whose rows live in inheriting tables that are not selected is incomplete, and fails verify", async () => {
  const pipe = await newPipe({ keyless: "skip" });
  await begin(pipe, `${TABLE}; CREATE SCHEMA chunks; CREATE TABLE chunks.t_1 (PRIMARY KEY (id)) INHERITS (t)`);
  expect(await pipe.table("public.t")).toMatchObject({
    state: "incomplete",
    waitsFor: expect.stringContaining("chunks.t_1"),
  });
  expect(await pipe.api.verify()).toMatchObject([{ outcome: "unproven", reason: expect.stringContaining("inherit") }]);
  pipe.configure({ keyless: "skip", tables: ["public.*", "chunks.*"] });
  expect(await pipe.differences()).toEqual([]);
  await migrate(pipe, "CREATE TABLE keyless () INHERITS (t)");
  expect((await pipe.table("public.t")).state).toBe("incomplete");
});

test("a retype with no rewrite is copied again if it prints differently, and not otherwise", async () => {
  const pipe = await newPipe();
  await begin(
    pipe,
    `CREATE EXTENSION citext; ${TABLE}; ALTER TABLE t ADD doc xml; UPDATE t SET doc = '<?xml version="1.0" encoding="UTF-8"?><a/>'`,
  );
  await migrate(pipe, "ALTER TABLE t ALTER v TYPE citext");
  expect(pipe.metrics.Refreshes).toBe(0);
  await migrate(pipe, "ALTER TABLE t ALTER doc TYPE text");
  await expectSame(pipe, "SELECT v, doc FROM t");
});

test("rows written while a table was in a schema that is not published are found", async ({ skip }) => {
  const pipe = await newPipe();
  skip((await serverVersion(pipe)) < 150000, "Publications for a schema came with Postgres 15");
  await begin(pipe, `${TABLE}; CREATE SCHEMA away; CREATE PUBLICATION ${pipe.name} FOR TABLES IN SCHEMA public`);
  await migrate(
    pipe,
    "ALTER TABLE t SET SCHEMA away; UPDATE away.t SET v = 'unseen'; ALTER TABLE away.t SET SCHEMA public",
  );
  await expectSame(pipe, "SELECT v FROM t");
});

test("columns with a dot can be renamed, added beside and excluded around", async () => {
  const pipe = await newPipe();
  await begin(
    pipe,
    `CREATE TABLE t (id int PRIMARY KEY, a text, "a.b" text, "u.n" text, "w.x" text); INSERT INTO t VALUES (1, '1', '2', '3', '4')`,
  );
  await migrate(pipe, `ALTER TABLE t RENAME "u.n" TO u_n`);
  await migrate(pipe, "ALTER TABLE t ADD w int DEFAULT 5");
  pipe.configure({ overrides: { t: { exclude: ["a"] } } });
  await pipe.sync();
  await expectSame(pipe, `SELECT "a.b", u_n, "w.x", w FROM t`);
});

test("a reserved column name, and an override that cannot work, name their column", async () => {
  const pipe = await newPipe({ overrides: { t: { types: { v: "Blob" } } } });
  await expect(begin(pipe, `${TABLE}; CREATE TABLE u (id int PRIMARY KEY, _block_number int)`)).rejects.toThrow(
    /public.t: column v: The type "Blob"[^]*Column _block_number of public.u/,
  );
});

test("a key that is a domain over a domain can be looked up", async () => {
  const pipe = await newPipe();
  await begin(
    pipe,
    `CREATE TYPE tier AS ENUM ('high'); CREATE DOMAIN known AS tier; CREATE DOMAIN paid AS known;
    CREATE TABLE t (k paid PRIMARY KEY, n int, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
    INSERT INTO t VALUES ('high', 0, repeat('x', 5000))`,
  );
  await migrate(pipe, "UPDATE t SET n = 1");
  await expectSame(pipe, "SELECT k, n, length(body) FROM t");
});

test("a rebuild ends although its table is truncated before every poll", async () => {
  const pipe = await newPipe();
  await begin(pipe, TABLE);
  await pipe.postgres("ALTER TABLE t ALTER id TYPE int8");
  for (let round = 0; round < 3; round++) {
    await pipe.postgres(`TRUNCATE t; INSERT INTO t VALUES (1, 'round ${round}')`);
    await pollOnce(pipe);
    await invoke(pipe, "batch-sync");
  }
  await expectSame(pipe, "SELECT id, v FROM t");
});

test("a rebuild does not wait for a transaction whose writes are in the stream", async () => {
  const pipe = await newPipe({ refresh: "manual" });
  await begin(pipe, TABLE);
  await migrate(pipe, "ALTER TABLE t RENAME id TO n");
  const session = await openSession(pipe);
  await session.query("BEGIN; UPDATE t SET v = 'open'");
  await pipe.refresh("t");
  await pipe.sync();
  await session.query("COMMIT");
  await pipe.sync();
  await expectSame(pipe, "SELECT n, v FROM t");
});

test("a copy that waits names the process, counts as stale, and does not hold up verify of another table", async () => {
  const pipe = await newPipe();
  await begin(pipe, `${TABLE}; CREATE SCHEMA late; CREATE TABLE late.t (id int PRIMARY KEY)`);
  const session = await openSession(pipe);
  await session.query("BEGIN; INSERT INTO late.t VALUES (1)");
  pipe.configure({ tables: ["*.*"] });
  expect(await pipe.api.verify(["public.t"])).toMatchObject([{ outcome: "compared", differences: [] }]);
  await pipe.host.idle("copy");
  expect(await pipe.table("late.t")).toMatchObject({
    syncedTo: null,
    waitsFor: expect.stringContaining(`process ${session.processID}`),
  });
  await pollOnce(pipe);
  await invoke(pipe, "batch-sync");
  await invoke(pipe, "poller");
  expect(pipe.metrics.StalestTableSeconds).toBeGreaterThan(pipe.metrics.LagSeconds);
});

test("a table that is swapped again and again stays as stale as the one that has its name", async () => {
  const pipe = await newPipe();
  await begin(pipe, TABLE);
  const { syncedTo } = await pipe.table("public.t");
  for (let round = 0; round < 3; round++) {
    await pipe.postgres(`DROP TABLE t; ${TABLE}`);
    await pollOnce(pipe);
    await invoke(pipe, "batch-sync");
  }
  expect((await pipe.host.services.state.sync.head()).staleSinceMs).toBe(Date.parse(syncedTo));
});

test("verify fails on a table that has lost its key and on no table at all, and lists one that was never replicated", async () => {
  const pipe = await newPipe({ keyless: "skip" });
  await begin(pipe, "CREATE TABLE trail (line text)");
  await expect(pipe.api.verify()).rejects.toThrow("No table is replicated");
  await expect(pipe.api.verify(["trail"])).rejects.toMatchObject({ code: "TABLE_LEFT_OUT" });
  await migrate(pipe, `${TABLE}; CREATE TABLE u (id int PRIMARY KEY)`);
  expect(await walhouse(pipe.env, "verify")).toMatchObject({
    code: 0,
    output: expect.stringContaining("public.trail is not replicated"),
  });
  await pipe.postgres("ALTER TABLE t DROP CONSTRAINT t_pkey");
  expect(await walhouse(pipe.env, "verify")).toMatchObject({
    code: 1,
    output: expect.stringContaining("public.t cannot be compared"),
  });
});

async function withBackup() {
  const pipe = await newPipe();
  await begin(pipe, TABLE);
  await pipe.clickhouse("CREATE TABLE backup AS t__versions");
  await pipe.clickhouse("ALTER TABLE backup ATTACH PARTITION tuple() FROM t__versions");
  await migrate(pipe, "INSERT INTO t VALUES (2, 'after the backup')");
  return pipe;
}

test("refresh mends a ClickHouse table that was replaced by its backup", async () => {
  const pipe = await withBackup();
  await pipe.clickhouse("DROP TABLE t__versions SYNC");
  await pipe.clickhouse("RENAME TABLE backup TO t__versions");
  await expect(pipe.sync()).rejects.toThrow("TARGET_CHANGED");
  await pipe.refresh("t");
  await pipe.sync();
  await expectSame(pipe, "SELECT id, v FROM t ORDER BY id");
});

test("while a table that was swapped in cannot be published, readers keep the old one, and sync fails", async () => {
  const pipe = await newPipe();
  await begin(pipe, TABLE);
  await pipe.postgres(`ALTER TABLE t RENAME TO t_old; CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (2, 'new');
    ALTER DATABASE ${pipe.name} SET default_transaction_read_only = on`);
  pipe.configure({});
  await expect(pipe.sync()).rejects.toThrow(/public.t is left out, and is stale.*read-only/);
  expect(await lines(pipe, "SELECT v FROM t")).toEqual(["first"]);
  expect(await pipe.table("public.t_old")).toMatchObject({
    state: "waiting",
    waitsFor: expect.stringContaining("named t in ClickHouse"),
  });
  await pipe.postgres(`BEGIN READ WRITE; ALTER DATABASE ${pipe.name} RESET default_transaction_read_only; COMMIT`);
  pipe.configure({});
  expect(await pipe.differences()).toEqual([]);
});

test("purging tombstones is not taken for a restore of ClickHouse", async () => {
  const pipe = await newPipe();
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)");
  await migrate(pipe, "DELETE FROM t WHERE id = 3");
  await pipe.clickhouse("ALTER TABLE t__versions DELETE WHERE id = 3 SETTINGS mutations_sync = 2");
  await withoutCopying(pipe, "t", () => migrate(pipe, "UPDATE t SET n = 0 WHERE id = 2"));
  await expectSame(pipe, "SELECT id, n FROM t ORDER BY id");
});

test("a refresh mends a table that holds versions from beyond the stream", async () => {
  const pipe = await newPipe();
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')");
  await pipe.clickhouse(
    "INSERT INTO t__versions SELECT * REPLACE ('undone' AS v, _version + bitShiftLeft(toUInt128(1), 62) AS _version) FROM t__versions",
  );
  await pipe.refresh("t");
  await migrate(pipe, "UPDATE t SET v = 'b'");
  await expectSame(pipe, "SELECT id, v FROM t");
});
