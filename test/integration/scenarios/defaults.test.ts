import { expect, test } from "vitest";
import { begin, expectSame, lines, migrate, withoutCopying } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";

async function oneRow(settings = {}) {
  const pipe = await newPipe(settings);
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
  return pipe;
}

test("a column with no default reads NULL in earlier rows", async () => {
  const pipe = await oneRow();
  await withoutCopying(pipe, "t", () => migrate(pipe, "ALTER TABLE t ADD memo text", "INSERT INTO t VALUES (2, 'hi')"));
  await expectSame(pipe, "SELECT id, memo FROM t ORDER BY id");
});

test("stored defaults reach earlier rows exactly, on a table that nobody writes to", async () => {
  const pipe = await oneRow({ defaults: "clickpipes", refresh: "manual" });
  await withoutCopying(pipe, "t", () =>
    migrate(
      pipe,
      "CREATE EXTENSION hstore; CREATE TYPE size AS ENUM ('o''clock')",
      `ALTER TABLE t
      ADD yes bool DEFAULT true, ADD big int8 NOT NULL DEFAULT -9223372036854775807, ADD cash numeric(8,2) DEFAULT 19.99,
      ADD ratio float8 DEFAULT 0.3, ADD words text DEFAULT E'a\\\\b ''c'' "d" {e}', ADD word varchar(8) DEFAULT 'NULL',
      ADD padded char(3) DEFAULT 'x', ADD size size DEFAULT 'o''clock', ADD ref uuid DEFAULT '123e4567-e89b-12d3-a456-426614174000',
      ADD doc json DEFAULT '[1,  2]', ADD none jsonb DEFAULT 'null', ADD said jsonb DEFAULT '"so"', ADD pairs hstore DEFAULT 'a=>b',
      ADD host inet DEFAULT '198.51.100.7', ADD day date DEFAULT '2024-02-29'`,
    ),
  );
  await expectSame(
    pipe,
    `SELECT yes, big, cash, ratio, words, word, padded, size, ref, doc, "none", said, host, day FROM t`,
  );
  expect(await lines(pipe, "SELECT JSONExtractString(pairs, 'a') FROM t")).toEqual(["b"]);
  expect((await pipe.table("public.t")).state).toBe("streaming");
});

test("now() is the instant of the ALTER, and zones become UTC", async () => {
  const pipe = await oneRow();
  await withoutCopying(pipe, "t", () =>
    migrate(
      pipe,
      "SET TimeZone = 'Asia/Tokyo'; ALTER TABLE t ADD made timestamptz DEFAULT now(), ADD noon timestamptz DEFAULT '2021-06-01 12:00:00.5'",
    ),
  );
  const [[made]] = await pipe.postgres("SELECT to_char(made, 'YYYY-MM-DD HH24:MI:SS.US') FROM t");
  expect(await lines(pipe, "SELECT made, noon FROM t")).toEqual([`${made} | 2021-06-01 03:00:00.500000`]);
});

test("rows from just before the ALTER read the default, and a later NULL stays NULL", async () => {
  const pipe = await oneRow();
  await migrate(
    pipe,
    "INSERT INTO t VALUES (2); ALTER TABLE t ADD n int DEFAULT 8; INSERT INTO t VALUES (3, NULL), (4, 1)",
  );
  expect(await lines(pipe, "SELECT n FROM t ORDER BY id")).toEqual(["8", "8", "NULL", "1"]);
});

test("SET DEFAULT and DROP DEFAULT never change what earlier rows read", async () => {
  const pipe = await oneRow();
  await withoutCopying(pipe, "t", async () => {
    await migrate(
      pipe,
      "ALTER TABLE t ADD a int DEFAULT 1, ADD b int DEFAULT 2, ADD c int",
      "ALTER TABLE t ALTER a SET DEFAULT 3, ALTER c SET DEFAULT 4",
    );
    await migrate(pipe, "ALTER TABLE t ALTER b DROP DEFAULT", "INSERT INTO t (id) VALUES (2)");
    await pipe.clickhouse("OPTIMIZE TABLE t__versions FINAL");
  });
  expect(await lines(pipe, "SELECT a, b, c FROM t ORDER BY id")).toEqual(["1 | 2 | NULL", "3 | NULL | 4"]);
});

const UNPORTABLE = `ALTER TABLE t ADD peak float4 DEFAULT 'Infinity', ADD bin bytea DEFAULT '\\x0027', ADD list int[] DEFAULT '{7,NULL}',
  ADD wait interval DEFAULT '3 days', ADD bell time DEFAULT '08:15', ADD spot point NOT NULL DEFAULT '(3,4)'`;
const READ_UNPORTABLE = "SELECT peak, hex(bin), list, wait, bell, spot FROM t";
const CARRIED = ["inf | 0027 | [7,NULL] | P3D | 08:15:00 | (3,4)"];

test("the standard settings carry the defaults that ClickPipes omits", async () => {
  const pipe = await oneRow();
  await withoutCopying(pipe, "t", () => migrate(pipe, UNPORTABLE));
  expect(await lines(pipe, READ_UNPORTABLE)).toEqual(CARRIED);
});

test("under ClickPipes' rules each is omitted with its reason, until a refresh", async () => {
  const pipe = await oneRow({ defaults: "clickpipes", refresh: "manual" });
  await migrate(pipe, UNPORTABLE);
  expect(await lines(pipe, READ_UNPORTABLE)).toEqual(["NULL | NULL | [] | NULL | NULL | "]);
  const { state, history } = await pipe.table("public.t");
  expect(state).toBe("needs-refresh");
  for (const name of ["peak", "bin", "list", "wait", "bell", "spot"])
    expect(JSON.stringify(history)).toMatch(new RegExp(`column ${name} added[^"]*omitted: \\w`));
  expect(pipe.metrics.OmittedDefaults).toBe(6);
  await pipe.refresh("t");
  await pipe.sync();
  expect(await lines(pipe, READ_UNPORTABLE)).toEqual(CARRIED);
});

test.each([
  ["a volatile default", ["ALTER TABLE t ADD a uuid DEFAULT gen_random_uuid(), ADD b int DEFAULT 2"]],
  [
    "a default that VACUUM FULL has erased",
    ["ALTER TABLE t ADD a int DEFAULT 1, ADD b int", "ALTER TABLE t ALTER a DROP DEFAULT", "VACUUM FULL t"],
  ],
])("%s leads to a refresh", async (_, statements) => {
  const pipe = await oneRow();
  await migrate(pipe, ...statements, "INSERT INTO t (id) VALUES (2)");
  await expectSame(pipe, "SELECT id, a, b FROM t ORDER BY id");
  expect((await pipe.table("public.t")).history.at(-1).refresh).toMatch(/no stored value for column a/);
});
