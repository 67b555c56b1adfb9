import { expect, test } from "vitest";
import { begin, columnsOf, expectSame, lines, migrate, tablesOf } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";
import { serverVersion } from "../../support/session.ts";
import { MARKER } from "../differential/column-types.ts";
import { watchQueue } from "../differential/compare.ts";

const FILTERED = `CREATE TABLE t (id int PRIMARY KEY, secret text, city text, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
  INSERT INTO t VALUES (1, '${MARKER}', 'Oslo', repeat('x', 3000)), (-1, '${MARKER}', '${MARKER}', '')`;

async function filteredPipe(skip) {
  const pipe = await newPipe();
  skip((await serverVersion(pipe)) < 150000, "Filters came with Postgres 15");
  await begin(pipe, `${FILTERED}; CREATE PUBLICATION ${pipe.name} FOR TABLE t (id, city, body) WHERE (id > 0)`);
  return pipe;
}

test("a publication's column list and row filter hold for the copy, the stream, lookups and verify", async ({
  skip,
}) => {
  const pipe = await filteredPipe(skip);
  const leaks = watchQueue(pipe);
  await migrate(
    pipe,
    `ALTER TABLE t ADD later text DEFAULT '${MARKER}'; ALTER TABLE t RENAME id TO n`,
    `INSERT INTO t VALUES (2, '${MARKER}', 'Rome', repeat('y', 3000)), (-2, '', '${MARKER}', '')`,
  );
  await migrate(pipe, "UPDATE t SET city = 'Bern' WHERE n = 1", "UPDATE t SET n = -3 WHERE n = 2");
  expect(await columnsOf(pipe, "t")).toEqual(["n", "city", "body"]);
  expect(await lines(pipe, "SELECT n, city, length(body) FROM t")).toEqual(["1 | Bern | 3000"]);
  expect([await pipe.differences(), leaks]).toEqual([[], []]);

  await migrate(pipe, `ALTER PUBLICATION ${pipe.name} SET TABLE t (n, body) WHERE (n > 1)`);
  expect([await columnsOf(pipe, "t"), await lines(pipe, "SELECT count() FROM t")]).toEqual([["n", "body"], ["0"]]);
  expect(await pipe.api.teardown()).toEqual({ publicationsLeft: [pipe.name] });
});

test("a table that replaces a filtered one is not published until someone does that", async ({ skip }) => {
  const pipe = await filteredPipe(skip);
  await expect(migrate(pipe, `DROP TABLE t; ${FILTERED}`)).rejects.toThrow(
    /public.t is left out.*row filter or a column list/,
  );
  await migrate(pipe, `ALTER PUBLICATION ${pipe.name} ADD TABLE t (id, body)`);
  expect(await columnsOf(pipe, "t")).toEqual(["id", "body"]);
});

test("patterns, exceptions, second spellings and include all hold for tables and columns that come later", async () => {
  const pipe = await newPipe({
    tables: ["*.*", "!secret*"],
    overrides: {
      "t_*.invoices": { exclude: ["card"] },
      users: { include: ["id", "plan"] },
      "public.users": { target: "people" },
    },
  });
  await begin(
    pipe,
    "CREATE TABLE users (id int PRIMARY KEY, plan text, email text); INSERT INTO users VALUES (1, 'pro', 'hush')",
  );
  await migrate(
    pipe,
    "ALTER TABLE users ADD phone text DEFAULT 'hush'; ALTER TABLE users RENAME plan TO tier; CREATE TABLE secrets (id int PRIMARY KEY)",
    "CREATE SCHEMA t_7; CREATE TABLE t_7.invoices (id int PRIMARY KEY, card text)",
  );
  expect(await tablesOf(pipe)).toEqual(["people", "t_7_invoices"]);
  expect([await columnsOf(pipe, "people"), await columnsOf(pipe, "t_7_invoices")]).toEqual([["id", "tier"], ["id"]]);
});

test.for([
  [
    "a column",
    { overrides: { Users: { exclude: ["password_hash"] } } },
    /names password_hash, and the table has only passwordHash/,
  ],
  [
    "a table",
    { overrides: { users: { exclude: ["passwordHash"] } } },
    /withholds columns of public.users, and there is no such table/,
  ],
])("a near miss of %s holds the table back until the settings are mended", async ([, settings, message]) => {
  const pipe = await newPipe(settings);
  const users = `CREATE TABLE "Users" (id int PRIMARY KEY, "passwordHash" text); INSERT INTO "Users" VALUES (1, 'hush')`;
  await expect(begin(pipe, users)).rejects.toThrow(message);
  expect(await tablesOf(pipe)).toEqual([]);
  pipe.configure({ overrides: { Users: { exclude: ["passwordHash"] } } });
  await pipe.sync();
  expect(await columnsOf(pipe, "Users")).toEqual(["id"]);
});

test("an exclusion also removes a column that Postgres has dropped, and one of a table that is gone", async () => {
  const pipe = await newPipe();
  await begin(
    pipe,
    "CREATE TABLE a (id int PRIMARY KEY, ssn text); CREATE TABLE b (LIKE a INCLUDING ALL); INSERT INTO a VALUES (1, 'hush')",
  );
  await migrate(pipe, "ALTER TABLE a DROP ssn, ADD ssn text; DROP TABLE b");
  pipe.configure({ overrides: { "*": { exclude: ["ssn"] } } });
  await pipe.sync();
  expect([await columnsOf(pipe, "a"), await columnsOf(pipe, "b")]).toEqual([["id"], ["id"]]);
  await expectSame(pipe, "SELECT id FROM a");
});

test("a copy reads no more of a filtered table once it has left the publication", async ({ skip }) => {
  const pipe = await filteredPipe(skip);
  await pipe.refresh("t");
  pipe.host.triggers = false;
  await pipe.host.call("poller", { trigger: "request" });
  await pipe.host.call("batch-sync", {});
  await pipe.postgres(`ALTER PUBLICATION ${pipe.name} DROP TABLE t`);
  await pipe.host.call("copy", {});
  expect([(await pipe.table("public.t")).state, await lines(pipe, "SELECT id FROM t")]).toEqual(["copying", ["1"]]);
});

test("an exclusion waits for a table that is left out, and for a detached partition that is selected later", async () => {
  const overrides = { t: { exclude: ["secret"] }, p: { exclude: ["secret"] } };
  const pipe = await newPipe({ tables: ["t", "p", "clock"], overrides });
  await begin(
    pipe,
    `CREATE TABLE t (id int PRIMARY KEY, secret text); CREATE TABLE clock (id int PRIMARY KEY);
     CREATE TABLE p (LIKE t INCLUDING ALL) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1)`,
  );
  for (const sql of [
    "ALTER TABLE t DROP CONSTRAINT t_pkey; ALTER TABLE p DETACH PARTITION p1",
    "ALTER TABLE clock ADD a int",
    "ALTER TABLE clock ADD b int",
  ]) {
    await pipe.postgres(sql);
    await pipe.api.sync();
  }
  pipe.configure({ overrides });
  await migrate(pipe, "ALTER TABLE t RENAME secret TO open; ALTER TABLE t ADD PRIMARY KEY (id)");
  expect([await columnsOf(pipe, "t"), await columnsOf(pipe, "p1")]).toEqual([["id"], ["id"]]);
});
