import fs from "node:fs";
import { expect, inject, onTestFinished, test } from "vitest";
import { preflight } from "../../../packages/tools/check/check.ts";
import { walhouse } from "../../support/cli.ts";
import { expectSame, migrate } from "../../support/expectations.ts";
import { runFixes } from "../../support/fix-script.ts";
import { newPipe } from "../../support/new-pipe.ts";
import { postgres } from "../../support/pipe.ts";
import { serverVersion } from "../../support/session.ts";

/** A pipe that logs in as a new role with no rights at all. */
async function plainRolePipe() {
  let role;
  onTestFinished(() => postgres(inject("stackEnv").WALHOUSE_POSTGRES_URL, `DROP ROLE ${role}`));
  const pipe = await newPipe();
  role = pipe.name;
  await pipe.postgres(
    `CREATE ROLE ${role} LOGIN PASSWORD 'p@ss/word'; CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)`,
  );
  pipe.env.WALHOUSE_POSTGRES_URL = Object.assign(new URL(pipe.env.WALHOUSE_POSTGRES_URL), {
    username: role,
    password: "p%40ss%2Fword",
  }).href;
  pipe.configure({});
  return { pipe, role };
}

const errors = async (pipe) =>
  Object.values(await preflight(pipe.host.services))
    .flat()
    .filter((finding) => finding.level === "error");

test("the SQL that check prints is enough for a role that is no superuser to follow migrations", async () => {
  const { pipe, role } = await plainRolePipe();
  const found = await errors(pipe);
  expect(found.map((finding) => finding.message)).toEqual([
    `${role} has no replication rights`,
    `${role} may not create publication ${role}`,
    expect.stringMatching(/no table to replicate/),
    `${role} may not read public.t`,
  ]);
  for (const { sql } of found) if (sql) await pipe.postgres(sql);
  await pipe.postgres(`ALTER TABLE t OWNER TO ${role}`);
  expect(await errors(pipe)).toEqual([]);

  await pipe.setup();
  await migrate(pipe, "ALTER TABLE t ADD tier text DEFAULT 'a'", "INSERT INTO t VALUES (2, 2, 'b')");
  await migrate(pipe, "ALTER TABLE t ALTER n TYPE int8 USING n * 10");
  await expectSame(pipe, "SELECT id, n, tier FROM t ORDER BY id");
});

test.each(["TABLE t", "ALL TABLES"])("a DBA's publication for %s is used as it is", async (scope) => {
  const { pipe, role } = await plainRolePipe();
  await pipe.postgres(
    `ALTER ROLE ${role} REPLICATION; GRANT pg_read_all_data TO ${role}; CREATE PUBLICATION ${role} FOR ${scope}`,
  );
  await pipe.setup();
  await pipe.postgres("UPDATE t SET n = 5; CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1)");
  await pipe.api.sync();
  await expectSame(pipe, "SELECT id, n FROM t");
  const { leftOut } = await pipe.status();
  expect(leftOut).toHaveLength(scope === "ALL TABLES" ? 0 : 1);
  await migrate(pipe, ...leftOut.map((entry) => entry.fix));
  await expectSame(pipe, "SELECT id FROM later");
});

test("row security pauses the copy, and never leaves it silently short", async () => {
  const { pipe, role } = await plainRolePipe();
  await pipe.postgres(
    `ALTER ROLE ${role} REPLICATION; GRANT SELECT ON t TO ${role}; CREATE PUBLICATION ${role} FOR TABLE t; ALTER TABLE t ENABLE ROW LEVEL SECURITY`,
  );
  await expect(pipe.setup()).rejects.toThrow(/public.t is paused.*row-level security/);
  await migrate(pipe, ...(await errors(pipe)).map((finding) => finding.fix));
  await expectSame(pipe, "SELECT id, n FROM t");
});

test("one GRANT mends a schema's tables, and the script of check --sql readies a role that owns few of them", async () => {
  const { pipe, role } = await plainRolePipe();
  for (let i = 0; i < 20; i++) await pipe.postgres(`CREATE TABLE t${i} (id int PRIMARY KEY)`);
  await pipe.postgres(`ALTER TABLE t0 OWNER TO ${role}; ALTER DATABASE ${role} SET temp_file_limit = '1GB'`);
  expect((await errors(pipe)).filter(({ message }) => message.includes("may not read"))).toMatchObject([
    { sql: `GRANT SELECT ON ALL TABLES IN SCHEMA "public" TO ${role};` },
  ]);
  const before = (await walhouse(pipe.env, "check")).output;
  expect(before).toMatch(/warning +temp_file_limit is 1048576 kB/);
  expect(before.match(/is left out/g)).toHaveLength(1);

  await runFixes(pipe, inject("stackEnv"));
  expect(await walhouse(pipe.env, "check")).toMatchObject({
    code: 0,
    output: expect.stringMatching(/temporary files have no limit[^]*21 of the selected tables/),
  });
  await pipe.setup();
  await expectSame(pipe, "SELECT id, n FROM t");
});

test("the runbook's way through a major upgrade keeps the slot away, and then heals", async () => {
  const { pipe, role } = await plainRolePipe();
  await pipe.postgres(
    `ALTER ROLE ${role} REPLICATION; GRANT SELECT ON t TO ${role}; CREATE PUBLICATION ${role} FOR TABLE t`,
  );
  await pipe.setup();
  const runbook = fs.readFileSync(new URL("../../../docs/runbook.md", import.meta.url), "utf8");
  const statements = /ALTER ROLE walhouse NOLOGIN[^`]*;/.exec(runbook)[0];
  for (const sql of statements.replace(/walhouse\b/g, role).split("\n")) await pipe.postgres(sql);
  await expect(migrate(pipe, "UPDATE t SET n = 9")).rejects.toMatchObject({ code: "POSTGRES_LOGIN" });
  expect(await pipe.postgres(`SELECT 1 FROM pg_replication_slots WHERE slot_name = '${pipe.slot}'`)).toEqual([]);
  await migrate(pipe, `ALTER ROLE ${role} LOGIN`);
  await expectSame(pipe, "SELECT id, n FROM t");
});

test("the GRANT covers no table that the settings leave alone", async () => {
  const { pipe, role } = await plainRolePipe();
  await pipe.postgres("CREATE TABLE u (id int PRIMARY KEY); CREATE TABLE salaries (id int PRIMARY KEY)");
  pipe.configure({ tables: ["t", "u"] });
  expect((await errors(pipe)).at(-1).sql).toBe(`GRANT SELECT ON "public"."t", "public"."u" TO ${role};`);
});

test("column grants are said not to be enough, which is true, and the script does not widen them", async () => {
  const { pipe, role } = await plainRolePipe();
  await pipe.postgres(
    `ALTER ROLE ${role} REPLICATION; GRANT SELECT (id, n) ON t TO ${role}; CREATE PUBLICATION ${role} FOR TABLE t`,
  );
  const found = await errors(pipe);
  expect(found.map(({ message, sql }) => [message, sql])).toEqual([
    [expect.stringMatching(/column grants on public.t, which are not enough/), undefined],
  ]);
  await expect(pipe.setup()).rejects.toThrow(/permission denied for table t/);
});

test("a function that the role may not call is named, with its GRANT", async () => {
  const { pipe, role } = await plainRolePipe();
  await pipe.postgres(
    `ALTER ROLE ${role} REPLICATION; GRANT SELECT ON t TO ${role}; CREATE PUBLICATION ${role} FOR TABLE t;
     REVOKE EXECUTE ON FUNCTION pg_control_system, pg_replication_slot_advance FROM PUBLIC`,
  );
  const found = await errors(pipe);
  expect(found.map(({ message }) => message)).toEqual([
    `${role} may not call pg_control_system()`,
    `${role} may not call pg_replication_slot_advance()`,
  ]);
  for (const { sql } of found) await pipe.postgres(sql);
  expect(await errors(pipe)).toEqual([]);
});

test("a function that is missing, or fails when it is called, is named", async () => {
  const pipe = await newPipe();
  await pipe.postgres(`CREATE TABLE t (id int PRIMARY KEY);
    ALTER FUNCTION pg_control_system RENAME TO hidden; ALTER FUNCTION pg_current_wal_flush_lsn RENAME TO unused;
    CREATE FUNCTION pg_catalog.pg_current_wal_flush_lsn() RETURNS pg_lsn LANGUAGE plpgsql AS 'BEGIN RAISE ''not here''; END'`);
  expect((await errors(pipe)).map(({ message }) => message)).toEqual([
    expect.stringMatching(/pg_control_system.*no such function/),
    expect.stringMatching(/pg_current_wal_flush_lsn.*not here/),
  ]);
});

test("a role that owns nothing replicates tables with no key after the script, and goes on when one gains a key", async () => {
  const { pipe } = await plainRolePipe();
  await pipe.postgres(
    "CREATE TABLE log (n int); INSERT INTO log VALUES (1), (1); CREATE MATERIALIZED VIEW view AS TABLE log",
  );
  pipe.configure({ keyless: "replicate", tables: ["public.*", "view"] });
  await runFixes(pipe, inject("stackEnv"));
  await pipe.setup();
  await migrate(pipe, "UPDATE log SET n = 2; INSERT INTO log VALUES (2); REFRESH MATERIALIZED VIEW view");
  await migrate(pipe, "ALTER TABLE log ADD id serial PRIMARY KEY", "DELETE FROM log WHERE id = 1");
  expect(await pipe.differences()).toEqual([]);
  expect((await pipe.table("public.log")).keyless.fix).toMatch(/^ALTER PUBLICATION .* ADD TABLE/);
  expect(await pipe.api.teardown()).toEqual({ publicationsLeft: [pipe.name, `${pipe.name}-appends`] });
});

test("after the script, a new partition needs no grant, and only its schema is opened", async () => {
  const { pipe } = await plainRolePipe();
  await pipe.postgres(`CREATE SCHEMA log; CREATE TABLE log.events (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE log.first PARTITION OF log.events FOR VALUES FROM (0) TO (10)`);
  pipe.configure({ tables: ["t", "log.events"], overrides: { "log.events": { target: "events" } } });
  expect((await runFixes(pipe, inject("stackEnv"))).match(/(?<=DEFAULT PRIVILEGES .* SCHEMA )\S+/g)).toEqual(['"log"']);
  expect((await walhouse(pipe.env, "check")).output).not.toMatch(/DEFAULT PRIVILEGES/);
  await pipe.setup();
  await migrate(
    pipe,
    "CREATE TABLE log.next (id int PRIMARY KEY); INSERT INTO log.next VALUES (11)",
    "ALTER TABLE log.events ATTACH PARTITION log.next FOR VALUES FROM (10) TO (20)",
  );
  expect(await pipe.clickhouse("SELECT id FROM events")).toEqual([["11"]]);
});

test("the script opens the schema of a key's type, so that a long value survives an update", async () => {
  const { pipe } = await plainRolePipe();
  await pipe.postgres(`CREATE SCHEMA kinds; CREATE TYPE kinds.tier AS ENUM ('gold'); CREATE DOMAIN tier AS kinds.tier;
    CREATE TABLE long (tier tier PRIMARY KEY, n int, body text); ALTER TABLE long ALTER body SET STORAGE EXTERNAL;
    INSERT INTO long VALUES ('gold', 0, repeat('x', 5000))`);
  await runFixes(pipe, inject("stackEnv"));
  await pipe.setup();
  await migrate(pipe, "UPDATE long SET n = 1");
  await expectSame(pipe, "SELECT n, length(body) FROM long");
});

test.for(["a DBA", "the role"])(
  "what a dropped publication filtered is never published whole, if %s owns it",
  async (owner, { skip }) => {
    const { pipe, role } = await plainRolePipe();
    skip((await serverVersion(pipe)) < 150000);
    await pipe.postgres(`CREATE TABLE listed (id int PRIMARY KEY, secret text); CREATE TABLE renamed (id int PRIMARY KEY);
    CREATE TABLE open (id int PRIMARY KEY);
    CREATE PUBLICATION ${role} FOR TABLE t WHERE (id > 1), listed (id), renamed WHERE (id > 1), open`);
    if (owner === "the role")
      for (const table of ["t", "listed", "renamed", "open"])
        await pipe.postgres(`ALTER TABLE ${table} OWNER TO ${role}`);
    await runFixes(pipe, inject("stackEnv"));
    await pipe.setup();
    await pipe.postgres(`DROP PUBLICATION ${role}; ALTER TABLE renamed RENAME TO other`);
    const elsewhere = { ...pipe.env, WALHOUSE_STATE_DIR: `${pipe.env.WALHOUSE_STATE_DIR}/elsewhere` };
    const { stdout } = await walhouse(elsewhere, "check", "--sql");
    expect([/no state here/.test(stdout), /^\w.*PUBLICATION/m.test(stdout)]).toEqual([true, false]);

    await runFixes(pipe, inject("stackEnv"));
    await expect(pipe.sync()).rejects.toThrow(/public.other is left out.*row filter/);
    await runFixes(pipe, inject("stackEnv"));
    expect(await pipe.postgres("SELECT tablename FROM pg_publication_tables")).toEqual([["open"]]);
  },
);

test("a selected table that the role may not publish fails sync and verify, and an unlogged one does not", async () => {
  const { pipe, role } = await plainRolePipe();
  await runFixes(pipe, inject("stackEnv"));
  await pipe.setup();
  await migrate(pipe, "CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY)");
  expect((await walhouse(pipe.env, "verify")).code).toBe(0);

  await pipe.postgres("CREATE TABLE later (id int PRIMARY KEY)");
  for (const command of ["sync", "verify"])
    expect(await walhouse(pipe.env, command)).toMatchObject({
      code: 1,
      output: expect.stringMatching(/public.later .*left out.* does not own it/),
    });
  await migrate(pipe, `ALTER PUBLICATION ${role} ADD TABLE later`);
});
