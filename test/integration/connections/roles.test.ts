import { expect, inject, onTestFinished, test } from "vitest";
import { preflight } from "../../../packages/pipeline/api/preflight.ts";
import { expectSame, migrate } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";
import { postgres } from "../../support/pipe.ts";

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
  Object.values(await preflight(pipe.host.runtime))
    .flat()
    .filter((finding) => finding.level === "error");

test("the SQL that check prints is enough for a role that is no superuser to follow migrations", async () => {
  const { pipe, role } = await plainRolePipe();
  const found = await errors(pipe);
  expect(found.map((finding) => finding.message)).toEqual([
    `${role} has no replication rights`,
    `${role} may not create publication ${role}`,
    `${role} may not read public.t`,
  ]);
  for (const { fix } of found) await pipe.postgres(fix);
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
  await migrate(pipe, "UPDATE t SET n = 5", "CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1)");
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
