import pg from "pg";
import { expect, onTestFinished, test } from "vitest";
import { readFix } from "../../../packages/common/finding.ts";
import { refusedWrites } from "../../../packages/postgres/catalog/refused-writes.ts";
import { newPipe } from "../../support/new-pipe.ts";

const TABLES = `
  CREATE SCHEMA s;
  CREATE TABLE s.keyed (id int PRIMARY KEY, n int);
  CREATE TABLE s.keyless (id int, n int);
  CREATE UNLOGGED TABLE s.unlogged (id int, n int);
  CREATE TABLE s.deferred (id int PRIMARY KEY DEFERRABLE, n int);
  CREATE TABLE s.unchosen (id int NOT NULL UNIQUE, n int);
  CREATE TABLE s.nothing (id int PRIMARY KEY, n int); ALTER TABLE s.nothing REPLICA IDENTITY NOTHING;
  CREATE TABLE s.whole (id int PRIMARY KEY, n int); ALTER TABLE s.whole REPLICA IDENTITY FULL;
  CREATE TABLE s.indexed (id int NOT NULL, n int NOT NULL); CREATE UNIQUE INDEX i ON s.indexed (id) INCLUDE (n);
  ALTER TABLE s.indexed REPLICA IDENTITY USING INDEX i;
  CREATE TABLE s.lost (id int NOT NULL, n int); CREATE UNIQUE INDEX l ON s.lost (id);
  ALTER TABLE s.lost REPLICA IDENTITY USING INDEX l; DROP INDEX s.l;
  CREATE TABLE s.derived (id int, n int, g int GENERATED ALWAYS AS (n) STORED); ALTER TABLE s.derived REPLICA IDENTITY FULL;
  CREATE TABLE s.derived_key (id int, n int, g int GENERATED ALWAYS AS (n) STORED PRIMARY KEY);
  CREATE TABLE s.derived_aside (id int PRIMARY KEY, n int, g int GENERATED ALWAYS AS (n) STORED);
  CREATE TABLE s.parted (id int NOT NULL, n int) PARTITION BY LIST (id);
  CREATE TABLE middle PARTITION OF s.parted FOR VALUES IN (1, 2) PARTITION BY LIST (id);
  CREATE TABLE bare PARTITION OF middle FOR VALUES IN (1);
  CREATE TABLE reordered (n int, id int PRIMARY KEY); ALTER TABLE middle ATTACH PARTITION reordered FOR VALUES IN (2);
  CREATE TABLE heir () INHERITS (s.keyed);
  CREATE TABLE outside (id int, n int)`;

const NAMES = ["keyed", "keyless", "deferred", "unchosen", "nothing", "whole", "indexed", "derived_key", "parted"];
const each = (suffix) =>
  `FOR TABLE ${NAMES.map((name) => `ONLY s.${name} ${suffix}`).join()} WITH (publish_via_partition_root = true)`;

const found = (pipe) => pipe.host.services.source.session((session) => refusedWrites(session, "p"));
const majorOf = async (pipe) => Math.floor((await pipe.postgres("SHOW server_version_num"))[0][0] / 10_000);

/** The tables on which Postgres itself refuses a DELETE. */
async function refusedByPostgres(pipe) {
  const client = new pg.Client(pipe.env.WALHOUSE_POSTGRES_URL);
  await client.connect();
  const { rows } = await client.query(
    "SELECT schemaname || '.' || tablename AS name FROM pg_tables WHERE schemaname IN ('public', 's') AND tablename NOT IN ('parted', 'middle')",
  );
  const refused: string[] = [];
  for (const { name } of rows) await client.query(`DELETE FROM ONLY ${name}`).catch(() => refused.push(name));
  await client.end();
  return refused.toSorted();
}

test.for([
  ["all tables", 14, "FOR ALL TABLES"],
  ["listed tables", 14, each("")],
  ["a schema", 15, "FOR TABLES IN SCHEMA s"],
  ["a column list with the key", 15, each("(id)")],
  ["a column list without the key", 15, each("(n)")],
  ["a row filter on the key", 15, each("WHERE (id > 0)")],
  ["a row filter on another column", 15, each("WHERE (id > 0 AND n > 0)")],
  ["a partition's own filter", 15, "FOR TABLE s.parted, reordered WHERE (n > 0)"],
  [
    "a filter that the root's overrides",
    15,
    "FOR TABLE s.parted, reordered WHERE (n > 0) WITH (publish_via_partition_root)",
  ],
  ["stored generated columns", 18, "FOR ALL TABLES WITH (publish_generated_columns = stored)"],
])("a publication of %s is judged as Postgres judges it, and the SQL mends it", async ([, oldest, scope], { skip }) => {
  const pipe = await newPipe();
  const major = await majorOf(pipe);
  skip(major < oldest);
  await pipe.postgres(TABLES);
  if (major >= 18)
    await pipe.postgres(
      "CREATE TABLE s.virtual (n int, g int GENERATED ALWAYS AS (n)); ALTER TABLE s.virtual REPLICA IDENTITY FULL",
    );
  await pipe.postgres(`CREATE PUBLICATION p ${scope}`);
  const refusals = await found(pipe);
  expect(refusals).not.toEqual([]);
  expect(refusals.map(({ table }) => table).toSorted()).toEqual(await refusedByPostgres(pipe));

  for (const { fix } of refusals) if (readFix(fix).sql) await pipe.postgres(fix);
  const withoutSql = refusals.filter(({ fix }) => !readFix(fix).sql).map(({ table }) => table);
  expect(await refusedByPostgres(pipe)).toEqual(withoutSql.toSorted());
});

test("no publication, or one of inserts alone, refuses nothing, and a locked table holds nothing up", async () => {
  const pipe = await newPipe();
  await pipe.postgres("CREATE TABLE keyless (n int)");
  expect(await found(pipe)).toEqual([]);
  await pipe.postgres("CREATE PUBLICATION p FOR TABLE keyless WITH (publish = 'insert')");
  expect(await found(pipe)).toEqual([]);

  await pipe.postgres("ALTER PUBLICATION p SET (publish = 'delete')");
  const locker = new pg.Client(pipe.env.WALHOUSE_POSTGRES_URL);
  onTestFinished(() => locker.end());
  await locker.connect();
  await locker.query("BEGIN; LOCK keyless");
  expect(await found(pipe)).toMatchObject([{ table: "public.keyless", reason: "it has no replica identity" }]);
});

test("before 18, check warns of the writes that an upgrade would have refused", async ({ skip }) => {
  const pipe = await newPipe();
  skip((await majorOf(pipe)) >= 18);
  await pipe.postgres(`CREATE TABLE t (id int PRIMARY KEY, g int GENERATED ALWAYS AS (id) STORED);
    CREATE TABLE sound (LIKE t INCLUDING ALL); ALTER TABLE t REPLICA IDENTITY FULL`);
  const warnings = async () => (await pipe.api.check()).findings.filter(({ message }) => message.includes("upgrade"));
  const expected = [
    {
      level: "warning",
      message: expect.stringContaining("public.t:"),
      fix: expect.stringContaining("IDENTITY DEFAULT"),
    },
  ];
  expect(await warnings()).toMatchObject(expected);
  await pipe.setup();
  expect(await warnings()).toMatchObject(expected);
});

test("status and the PausedTables gauge show a table whose writes are refused", async () => {
  const pipe = await newPipe();
  await pipe.postgres(
    `CREATE TABLE t (id int PRIMARY KEY); CREATE PUBLICATION ${pipe.name} FOR ALL TABLES WITH (publish_via_partition_root)`,
  );
  await pipe.setup();
  await pipe.postgres("CREATE TABLE log (line text)");
  await pipe.host.call("poller", {});
  expect((await pipe.status()).refusedWrites).toMatchObject([{ table: "public.log" }]);
  expect(pipe.metrics.PausedTables).toBe(1);
});
