import { expect, test } from "vitest";
import { begin, columnsOf, expectSame, lines, migrate, tablesOf, withoutCopying } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";

async function twoColumns(settings = {}) {
  const pipe = await newPipe(settings);
  await begin(
    pipe,
    "CREATE TABLE t (id int PRIMARY KEY, a varchar(3) NOT NULL, b text); INSERT INTO t VALUES (1, 'a1', 'b1'), (2, 'a2', 'b2')",
  );
  return pipe;
}

test("a dropped column stays, and later rows hold NULL in it whatever its default was", async () => {
  const pipe = await twoColumns();
  await migrate(pipe, "ALTER TABLE t ADD c int NOT NULL DEFAULT 5");
  await withoutCopying(pipe, "t", () =>
    migrate(
      pipe,
      "INSERT INTO t VALUES (3, 'a3', 'b3', 6)",
      "ALTER TABLE t DROP a, DROP c",
      "UPDATE t SET b = 'B2' WHERE id = 2",
    ),
  );
  expect(await lines(pipe, "SELECT a, b, c FROM t ORDER BY id")).toEqual([
    "a1 | b1 | 5",
    "NULL | B2 | NULL",
    "a3 | b3 | 6",
  ]);
  expect((await pipe.table("public.t")).notes).toContain("column a was dropped in Postgres");
});

test("a drop and an add in one batch need no copy, and each value finds its own column", async () => {
  const pipe = await twoColumns();
  await withoutCopying(pipe, "t", () =>
    migrate(
      pipe,
      "INSERT INTO t VALUES (3, 'a3', 'b3')",
      "ALTER TABLE t DROP b, ADD c text DEFAULT 'c'",
      "INSERT INTO t VALUES (4, 'a4', 'c4')",
    ),
  );
  expect(await lines(pipe, "SELECT b, c FROM t WHERE id > 1 ORDER BY id")).toEqual(["b2 | c", "b3 | c", "NULL | c4"]);
});

test("a name that is used again is a new column", async () => {
  const pipe = await twoColumns();
  await migrate(
    pipe,
    "INSERT INTO t VALUES (3, 'a3', 'old')",
    "ALTER TABLE t DROP b",
    "ALTER TABLE t ADD b text DEFAULT 'new'",
    "INSERT INTO t VALUES (4, 'a4', 'mine')",
  );
  await expectSame(pipe, "SELECT id, b FROM t ORDER BY id");
  expect(await lines(pipe, "SELECT b__dropped_3 FROM t WHERE id = 1")).toEqual(["b1"]);
});

test("renamed columns keep their history, even when they trade names", async () => {
  const pipe = await twoColumns();
  await withoutCopying(pipe, "t", () =>
    migrate(
      pipe,
      "INSERT INTO t VALUES (3, 'a3', 'b3')",
      "ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b",
      "INSERT INTO t VALUES (4, 'a4', 'b4')",
    ),
  );
  await expectSame(pipe, "SELECT id, a, b FROM t ORDER BY id");
});

test("a wider type, a dropped NOT NULL and VACUUM FULL need no copy", async () => {
  const pipe = await twoColumns();
  await withoutCopying(pipe, "t", async () => {
    await migrate(pipe, "ALTER TABLE t ADD n numeric(4,1) DEFAULT 1.5");
    await migrate(
      pipe,
      "ALTER TABLE t ALTER a TYPE text, ALTER a DROP NOT NULL, ALTER n TYPE numeric(20,1)",
      "INSERT INTO t VALUES (3, NULL, '', 123456789.5)",
    );
    await migrate(pipe, "VACUUM FULL t");
  });
  await expectSame(pipe, "SELECT id, a, b, n FROM t ORDER BY id");
});

test("a rewrite is followed by a refresh, even when the type stays", async () => {
  const pipe = await twoColumns();
  await migrate(pipe, "INSERT INTO t VALUES (3, 'a3', 'b3')", "ALTER TABLE t ALTER a TYPE int USING right(a, 1)::int");
  await expectSame(pipe, "SELECT id, a, b FROM t ORDER BY id");
  await migrate(pipe, "ALTER TABLE t ALTER a TYPE int USING -a");
  await expectSame(pipe, "SELECT id, a, b FROM t ORDER BY id");
  expect(pipe.metrics.Refreshes).toBe(2);
});

test("a new enum label needs no copy, and a renamed one does", async () => {
  const pipe = await newPipe();
  await begin(
    pipe,
    "CREATE TYPE hue AS ENUM ('red'); CREATE TABLE t (id int PRIMARY KEY, h hue); INSERT INTO t VALUES (1, 'red')",
  );
  await withoutCopying(pipe, "t", () =>
    migrate(
      pipe,
      "ALTER TYPE hue ADD VALUE 'gren'",
      "INSERT INTO t VALUES (2, 'gren')",
      "ALTER TYPE hue RENAME VALUE 'gren' TO 'green'",
    ),
  );
  await expectSame(pipe, "SELECT id, h FROM t ORDER BY id");
  await migrate(pipe, "ALTER TYPE hue RENAME VALUE 'red' TO 'ruby'");
  await expectSame(pipe, "SELECT id, h FROM t ORDER BY id");
});

test("a key that is retyped, renamed or redefined rebuilds the table, and leaves nothing beside it", async () => {
  const pipe = await twoColumns();
  await migrate(pipe, "ALTER TABLE t ALTER id TYPE int8", "INSERT INTO t VALUES (9876543210, 'a3', 'b3')");
  await migrate(pipe, "ALTER TABLE t RENAME id TO serial", "DELETE FROM t WHERE serial = 2");
  await migrate(
    pipe,
    "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (a, serial)",
    "INSERT INTO t VALUES (1, 'a9', 'b9')",
  );
  await expectSame(pipe, "SELECT serial, a, b FROM t ORDER BY a");
  expect(await tablesOf(pipe)).toEqual(["t"]);
});

test("with manual refreshes, a changed key stops the table until it is asked for", async () => {
  const pipe = await twoColumns({ refresh: "manual" });
  await migrate(pipe, "ALTER TABLE t RENAME id TO serial", "DELETE FROM t WHERE serial = 2");
  expect(await pipe.table("public.t")).toMatchObject({
    state: "needs-refresh",
    refreshNeeded: expect.stringMatching(/key/),
  });
  expect(await lines(pipe, "SELECT id FROM t ORDER BY id")).toEqual(["1", "2"]);
  await pipe.refresh("t");
  await pipe.sync();
  await expectSame(pipe, "SELECT serial, a FROM t");
});

test("names stay names, and dotted arrays stay apart", async () => {
  const pipe = await newPipe();
  await begin(
    pipe,
    `CREATE TABLE "Cart; Lines" ("Nº" int PRIMARY KEY, "from" text); INSERT INTO "Cart; Lines" VALUES (1, 'x')`,
  );
  await migrate(
    pipe,
    `ALTER TABLE "Cart; Lines" ADD "\`'); --" int DEFAULT 3, ADD "p.x" int[] DEFAULT '{1}', ADD "p.y" int[] DEFAULT '{1,2}'`,
    `INSERT INTO "Cart; Lines" VALUES (2, 'y')`,
  );
  await expectSame(pipe, `SELECT "Nº", "from", "\`'); --" FROM "Cart; Lines" ORDER BY 1`);
  expect(await lines(pipe, `SELECT DISTINCT "p.x", "p.y" FROM "Cart; Lines"`)).toEqual(["[1] | [1,2]"]);
});

test("a stored generated column is replicated from Postgres 18 on, and reported before", async () => {
  const pipe = await newPipe();
  await begin(
    pipe,
    "CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED, z int); INSERT INTO t (id, z) VALUES (1, 1)",
  );
  await migrate(pipe, "INSERT INTO t (id, z) VALUES (2, 7)");
  const [[version]] = await pipe.postgres("SHOW server_version_num");
  const published = Number(version) >= 180000;
  expect(await columnsOf(pipe, "t")).toEqual(published ? ["id", "twice", "z"] : ["id", "z"]);
  expect((await pipe.table("public.t")).notes).toEqual(
    published ? [] : [expect.stringMatching(/generated column twice/)],
  );
  expect(await pipe.differences()).toEqual([]);
});
