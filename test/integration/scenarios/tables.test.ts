import { expect, test } from "vitest";
import { begin, expectSame, gaugeOf, lines, migrate, tablesOf, withoutCopying } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";

const TWO_TABLES = `CREATE TABLE a (id int PRIMARY KEY, v text); INSERT INTO a VALUES (1, 'of a');
  CREATE TABLE b (id int PRIMARY KEY, v text); INSERT INTO b VALUES (1, 'of b'), (2, 'of b')`;

test("each table gets its own schema changes", async () => {
  const pipe = await newPipe();
  await begin(pipe, TWO_TABLES);
  await migrate(
    pipe,
    "ALTER TABLE a ADD x int; ALTER TABLE b ADD y int DEFAULT 2",
    "UPDATE a SET x = 1",
    "DELETE FROM b WHERE id = 2",
  );
  await expectSame(pipe, "SELECT id, x FROM a");
  await expectSame(pipe, "SELECT id, y FROM b");
});

test("a table with no key is left out, stays writable, and joins once it has one", async () => {
  const pipe = await newPipe({ keyless: "skip" });
  await begin(pipe, "CREATE TABLE trail (n int); INSERT INTO trail VALUES (1)");
  expect((await pipe.status()).leftOut).toEqual([
    { table: "public.trail", reason: "it has no usable key", fix: expect.stringMatching(/ADD PRIMARY KEY/) },
  ]);
  await migrate(pipe, "UPDATE trail SET n = 2", "ALTER TABLE trail ADD PRIMARY KEY (n)");
  await expectSame(pipe, "SELECT n FROM trail");
  await expect(migrate(pipe, "ALTER TABLE trail DROP CONSTRAINT trail_pkey")).rejects.toThrow(
    /trail is left out, and is stale/,
  );
  await migrate(pipe, "UPDATE trail SET n = 3", "ALTER TABLE trail ADD PRIMARY KEY (n)");
  await expectSame(pipe, "SELECT n FROM trail");
});

test("renamed tables are renamed, not copied, even when they trade names", async () => {
  const pipe = await newPipe();
  await begin(pipe, TWO_TABLES);
  await withoutCopying(
    pipe,
    "a",
    () => migrate(pipe, "ALTER TABLE a RENAME TO c", "INSERT INTO c VALUES (5, 'later')"),
    "c",
  );
  await withoutCopying(
    pipe,
    "c",
    () => migrate(pipe, "ALTER TABLE c RENAME TO x; ALTER TABLE b RENAME TO c; ALTER TABLE x RENAME TO b"),
    "b",
  );
  expect(await tablesOf(pipe)).toEqual(["b", "c"]);
  expect(await pipe.differences()).toEqual([]);
});

test("a table that is swapped in takes over the name only once it is full", async () => {
  const pipe = await newPipe();
  await begin(pipe, TWO_TABLES);
  await pipe.postgres(
    "CREATE TABLE next (LIKE a INCLUDING ALL); INSERT INTO next VALUES (7, 'new'); ALTER TABLE a RENAME TO a_old; ALTER TABLE next RENAME TO a",
  );
  pipe.host.triggers = false;
  await pipe.host.call("poller", { trigger: "request" });
  await pipe.host.call("batch-sync", {});
  expect(await lines(pipe, "SELECT v FROM a")).toEqual(["of a"]);
  pipe.host.triggers = true;
  await migrate(pipe, "INSERT INTO a VALUES (8, 'newer')");
  await expectSame(pipe, "SELECT id, v FROM a ORDER BY id");
  await expectSame(pipe, "SELECT id, v FROM a_old");
});

test("a dropped table keeps its rows, its last ones included, until a new table takes its name", async () => {
  const pipe = await newPipe();
  await begin(pipe, TWO_TABLES);
  await migrate(pipe, "INSERT INTO a VALUES (2, 'last')", "DROP TABLE a");
  expect(await lines(pipe, "SELECT v FROM a ORDER BY id")).toEqual(["of a", "last"]);
  expect((await pipe.table("public.a")).state).toBe("stopped");
  await migrate(pipe, "CREATE TABLE a (code text PRIMARY KEY); INSERT INTO a VALUES ('z')");
  await expectSame(pipe, "SELECT code FROM a");
  expect(await tablesOf(pipe)).toEqual(["a", "b"]);
});

const PARTITIONED = `CREATE TABLE p (id int PRIMARY KEY, x text, y text) PARTITION BY RANGE (id);
  CREATE TABLE p0 (y text, x text, id int NOT NULL); ALTER TABLE p ATTACH PARTITION p0 FOR VALUES FROM (0) TO (10);
  CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (10) TO (20);
  INSERT INTO p VALUES (1, 'x1', 'y1'), (2, 'x2', 'y2'), (11, 'x11', 'y11')`;

test("a partitioned table is one table, and only an attached partition is copied", async () => {
  const pipe = await newPipe();
  await begin(pipe, PARTITIONED);
  await withoutCopying(pipe, "p", () =>
    migrate(
      pipe,
      "ALTER TABLE p ADD z int DEFAULT 9",
      "UPDATE p SET id = 12 WHERE id = 2",
      "CREATE TABLE p3 PARTITION OF p FOR VALUES FROM (30) TO (40)",
      "CREATE TABLE p2 (LIKE p INCLUDING ALL); INSERT INTO p2 VALUES (21, 'x', 'y', 0); ALTER TABLE p ATTACH PARTITION p2 FOR VALUES FROM (20) TO (30)",
    ),
  );
  await expectSame(pipe, "SELECT id, x, y, z FROM p ORDER BY id");
  expect(await tablesOf(pipe)).toEqual(["p"]);
});

test.each(["DROP TABLE p1", "ALTER TABLE p DETACH PARTITION p1", "TRUNCATE p1"])(
  "after %s the rows are kept and reported, until a refresh",
  async (statement) => {
    const pipe = await newPipe();
    await begin(pipe, PARTITIONED);
    await migrate(pipe, statement);
    expect(await lines(pipe, "SELECT id FROM p ORDER BY id")).toEqual(["1", "2", "11"]);
    expect((await pipe.table("public.p")).notes).toEqual([expect.stringMatching(/partition public.p1 .*kept/)]);
    await pipe.refresh("p");
    await pipe.sync();
    await expectSame(pipe, "SELECT id FROM p ORDER BY id");
    expect((await pipe.table("public.p")).notes).toEqual([]);
  },
);

test("a materialized view goes on being fed after a rebuild", async () => {
  const pipe = await newPipe();
  await begin(pipe, TWO_TABLES);
  await pipe.clickhouse(
    "CREATE MATERIALIZED VIEW seen ENGINE = MergeTree ORDER BY v AS SELECT assumeNotNull(v) AS v FROM a__versions",
  );
  await migrate(pipe, "ALTER TABLE a ALTER id TYPE int8");
  await migrate(pipe, "INSERT INTO a VALUES (2, 'after')");
  expect(await lines(pipe, "SELECT v FROM seen")).toEqual(["after"]);
});

test("a table that was dropped in ClickHouse is reported, and a refresh builds it again", async () => {
  const pipe = await newPipe();
  await begin(pipe, TWO_TABLES);
  await pipe.clickhouse("DROP TABLE a__versions");
  await expect(pipe.sync()).rejects.toThrow(/public.a is paused.*TARGET_CHANGED/);
  await pipe.refresh("a");
  await pipe.sync();
  await expectSame(pipe, "SELECT id, v FROM a");
});

test("a table whose key is an array is replicated", async () => {
  const pipe = await newPipe();
  await begin(pipe, "CREATE TABLE paths (steps int[] PRIMARY KEY); INSERT INTO paths VALUES ('{1,2}'), ('{3}')");
  await migrate(pipe, "UPDATE paths SET steps = '{4,NULL}' WHERE steps = '{3}'");
  expect(await lines(pipe, "SELECT steps FROM paths ORDER BY steps")).toEqual(["[1,2]", "[4,NULL]"]);
});

test("a table that is asked for but can be replicated no more counts as paused", async () => {
  const pipe = await newPipe({ tables: ["a", "b"], keyless: "skip" });
  await begin(pipe, TWO_TABLES);
  await expect(migrate(pipe, "ALTER TABLE a DROP CONSTRAINT a_pkey; DROP TABLE b")).rejects.toThrow(/a is left out/);
  expect(await gaugeOf(pipe, "PausedTables")).toBe(2);
  pipe.configure({ tables: ["a"], keyless: "skip" });
  await migrate(pipe, "ALTER TABLE a ADD PRIMARY KEY (id)");
  expect(await gaugeOf(pipe, "PausedTables")).toBe(0);
});

test("a partitioned table with no primary key is not published, so a new partition stays writable", async () => {
  const pipe = await newPipe({ keyless: "skip" });
  await begin(
    pipe,
    "CREATE TABLE p (id int NOT NULL UNIQUE) PARTITION BY RANGE (id); ALTER TABLE p REPLICA IDENTITY FULL",
  );
  await pipe.postgres("CREATE TABLE p0 PARTITION OF p DEFAULT; INSERT INTO p VALUES (1); DELETE FROM p");
  expect((await pipe.status()).leftOut).toMatchObject([{ reason: "it is partitioned and has no primary key" }]);
});

test("a rebuild that waits to be asked for does not keep sync waiting for a new partition", async () => {
  const pipe = await newPipe({ refresh: "manual" });
  await begin(pipe, PARTITIONED);
  await migrate(
    pipe,
    "ALTER TABLE p RENAME id TO n; CREATE TABLE p2 PARTITION OF p DEFAULT; INSERT INTO p VALUES (99)",
  );
  await pipe.refresh("p");
  await pipe.sync();
  await expectSame(pipe, "SELECT n FROM p ORDER BY n");
});

test("rows written while a table was unlogged are found, under a publication that allows that", async () => {
  const pipe = await newPipe();
  await begin(pipe, `${TWO_TABLES}; CREATE PUBLICATION ${pipe.name} FOR ALL TABLES`);
  await migrate(pipe, "ALTER TABLE a SET UNLOGGED", "INSERT INTO a VALUES (2, 'unlogged')", "ALTER TABLE a SET LOGGED");
  await expectSame(pipe, "SELECT id, v FROM a ORDER BY id");
});
