// Tables that are selected, or that the catalog lists as if they were replicated, and that are not.
import { expect, test } from "vitest";
import { begin, expectSame, migrate, tablesOf } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";
import { openSession } from "../../support/session.ts";

test("a partition whose concurrent detach was interrupted counts as detached", async () => {
  const pipe = await newPipe({ overrides: { t: { droppedPartitions: "delete" } } });
  await begin(
    pipe,
    `CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
     CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20);
     INSERT INTO t VALUES (1, 0), (11, 0)`,
  );
  const [reader, migration] = [await openSession(pipe), await openSession(pipe)];
  await reader.query("BEGIN; SELECT count(*) FROM t");
  await migration.query("SET lock_timeout = '100ms'");
  await expect(migration.query("ALTER TABLE t DETACH PARTITION low CONCURRENTLY")).rejects.toThrow(/lock timeout/);
  await reader.query("COMMIT");
  expect(await pipe.postgres("SELECT count(*) FROM pg_inherits WHERE inhdetachpending")).toEqual([["1"]]);

  await migrate(pipe, "UPDATE t SET n = 1");
  await expectSame(pipe, "SELECT id, n FROM t");
  await migrate(pipe, "ALTER TABLE t DETACH PARTITION low FINALIZE");
  await expectSame(pipe, "SELECT id, n FROM low");
  expect(await pipe.differences()).toEqual([]);
});

test("a table that Postgres refuses to publish fails sync and verify, in Postgres's words", async () => {
  const pipe = await newPipe();
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY)");
  await pipe.postgres(`CREATE TABLE u (id int PRIMARY KEY);
    CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no changes today''; END';
    CREATE EVENT TRIGGER frozen ON ddl_command_start EXECUTE FUNCTION refuse()`);
  await expect(pipe.sync()).rejects.toThrow(/public.u is left out.*no changes today/);
  expect(await pipe.api.verify()).toMatchObject([{ table: "public.u", outcome: "unproven" }, { outcome: "compared" }]);

  await pipe.postgres(`DROP EVENT TRIGGER frozen; CREATE OR REPLACE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql
      AS 'BEGIN RAISE ''out of room'' USING ERRCODE = ''query_canceled''; END';
    CREATE EVENT TRIGGER frozen ON ddl_command_start EXECUTE FUNCTION refuse()`);
  await expect(pipe.sync({ patienceMs: 0 })).rejects.toThrow(/public.u is left out/);
  expect((await pipe.status()).leftOut).toMatchObject([
    { reason: expect.stringMatching(/published yet.*out of room/) },
  ]);
  await migrate(pipe, "DROP EVENT TRIGGER frozen");
});

test("a stale table fails sync, though its schema has a dot", async () => {
  const pipe = await newPipe({ keyless: "skip", tables: ['"a.b".*'] });
  await begin(pipe, 'CREATE SCHEMA "a.b"; CREATE TABLE "a.b".t (id int PRIMARY KEY)');
  await expect(migrate(pipe, 'ALTER TABLE "a.b".t DROP CONSTRAINT t_pkey')).rejects.toThrow(
    /a.b.t is left out, and is stale/,
  );
  await expect(pipe.api.verify(['"a.b".t'])).rejects.toMatchObject({ code: "TABLE_LEFT_OUT" });
});

test("the tables in a publication's EXCEPT stay out, with or without a key, and are no risk to writes", async () => {
  const pipe = await newPipe({ keyless: "replicate" });
  await pipe.postgres(`CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE secrets (id int PRIMARY KEY);
    CREATE TABLE trail (n int) PARTITION BY LIST (n); CREATE TABLE part PARTITION OF trail DEFAULT;
    CREATE PUBLICATION ${pipe.name} FOR TABLE secrets, trail WITH (publish_via_partition_root = true)`);
  // This is how version 19 stores FOR ALL TABLES EXCEPT. Older servers are given its column.
  await pipe.postgres(`SET allow_system_table_mods = on; ALTER TABLE pg_publication_rel ADD IF NOT EXISTS prexcept bool;
    UPDATE pg_publication_rel SET prexcept = true; UPDATE pg_publication SET puballtables = true`);
  await expect(pipe.setup()).rejects.toThrow(/secrets .* all tables except this one[^]*trail .* all tables except/);
  expect([await tablesOf(pipe), (await pipe.status()).refusedWrites]).toEqual([["t"], []]);
  pipe.configure({ keyless: "replicate", tables: ["t"] });
  await pipe.sync();
  expect(await pipe.api.teardown()).toEqual({ publicationsLeft: [pipe.name] });
});
