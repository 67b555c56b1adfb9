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

const USERS =
  "CREATE TABLE users (id int PRIMARY KEY, ssn text, born date); INSERT INTO users VALUES (1, 'hush', now())";
const holdersOf = (pipe, column) =>
  lines(pipe, `SELECT table FROM system.columns WHERE database = currentDatabase() AND name = '${column}' ORDER BY 1`);

test("a twin of a table withholds what the table does, until `include` lets it in", async () => {
  const overrides = { users: { exclude: ["ssn"] } };
  const pipe = await newPipe({ overrides });
  await begin(pipe, USERS);
  const leaks = watchQueue(pipe);
  await migrate(
    pipe,
    "CREATE TABLE users_new (id int PRIMARY KEY, ssn text); CREATE TABLE saved AS TABLE users",
    "CREATE TABLE admins (PRIMARY KEY (id)) INHERITS (users); CREATE TABLE staff (id int PRIMARY KEY, ssn text)",
  );
  await migrate(pipe, `INSERT INTO users_new VALUES (2, '${MARKER}'); INSERT INTO admins VALUES (3, '${MARKER}')`);
  expect([await holdersOf(pipe, "ssn"), leaks]).toEqual([["staff", "staff__versions"], []]);
  expect((await pipe.table("public.users_new")).notes.join()).toMatch(/ssn is withheld, as it is from public.users/);

  await migrate(pipe, "DROP TABLE users CASCADE; ALTER TABLE users_new RENAME ssn TO tax_id");
  expect(await columnsOf(pipe, "users_new")).toEqual(["id"]);
  pipe.configure({ overrides: { ...overrides, saved: { include: ["id", "ssn"] } } });
  await pipe.sync();
  expect(await lines(pipe, "SELECT id, ssn FROM saved")).toEqual(["1 | hush"]);
});

test("the twin of a filtered table is not published", async ({ skip }) => {
  const pipe = await filteredPipe(skip);
  await expect(migrate(pipe, "CREATE TABLE t_new (LIKE t INCLUDING ALL); INSERT INTO t_new TABLE t")).rejects.toThrow(
    /public.t_new is left out.*for a table like it/,
  );
  expect(await tablesOf(pipe)).toEqual(["t"]);
});

test.for([
  ["a replicated table", "SELECT 1"],
  ["a table that is gone", "DROP TABLE users"],
])("an exclusion that ClickHouse refuses on %s is tried again, and holds up no other", async ([, migration]) => {
  const pipe = await newPipe();
  await begin(pipe, `${USERS}; CREATE TABLE other (id int PRIMARY KEY)`);
  await pipe.clickhouse("CREATE MATERIALIZED VIEW feed ENGINE = Log AS SELECT ssn AS number FROM users__versions");
  await migrate(pipe, migration);
  pipe.configure({ overrides: { users: { exclude: ["ssn", "born"] } } });
  await expect(pipe.sync()).rejects.toThrow(/ssn/);
  expect([await holdersOf(pipe, "ssn"), await holdersOf(pipe, "born")]).toEqual([["users__versions"], []]);
  expect(JSON.stringify(await pipe.status())).not.toContain("was removed");

  await pipe.clickhouse("DROP VIEW feed SYNC");
  await pipe.sync();
  expect([await holdersOf(pipe, "ssn"), await lines(pipe, "SELECT id FROM users")]).toEqual([[], ["1"]]);
});

test("an exclusion of a column that orders a table that is gone is reported until someone drops the table", async () => {
  const pipe = await newPipe({ overrides: { users: { orderBy: ["ssn"] } } });
  await begin(pipe, `${USERS}; ALTER TABLE users ALTER ssn SET NOT NULL; CREATE TABLE other (id int PRIMARY KEY)`);
  await migrate(pipe, "DROP TABLE users");
  pipe.configure({ overrides: { users: { exclude: ["ssn"] } } });
  await expect(pipe.sync()).rejects.toThrow(/ssn/);
  await pipe.clickhouse("DROP TABLE users__versions SYNC");
  await pipe.sync();
  expect(await holdersOf(pipe, "ssn")).toEqual([]);
});

test.for([
  "CREATE TABLE saved AS TABLE users; ALTER TABLE users DROP ssn",
  "CREATE TABLE saved AS TABLE users; ALTER TABLE users RENAME ssn TO tax_id",
  "CREATE TABLE users_2026 AS TABLE users; DROP TABLE users",
])("a backup withholds the column too after %s", async (migration) => {
  const pipe = await newPipe({ overrides: { users: { exclude: ["ssn"] } } });
  await begin(pipe, USERS);
  await migrate(pipe, migration);
  expect([(await tablesOf(pipe)).length, await holdersOf(pipe, "ssn")]).toEqual([2, []]);
});
