import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { CLI, walhouse } from "../../support/cli.ts";
import { newPipe } from "../../support/new-pipe.ts";
import { effectsOf, lendShadow } from "../../support/shadow.ts";

/** A pipe that is not set up, and a folder that is also its temporary one. */
async function beforeFirstDeploy(files = {}) {
  const pipe = await newPipe();
  await pipe.postgres("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)");
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-test-"));
  onTestFinished(() => fs.rmSync(dir, { recursive: true }));
  for (const [name, text] of Object.entries(files)) {
    fs.mkdirSync(path.dirname(path.join(dir, name)), { recursive: true });
    fs.writeFileSync(path.join(dir, name), text);
  }
  const temporary = () => fs.readdirSync(dir).filter((name) => name.startsWith("walhouse-plan"));
  return { pipe, dir, temporary, env: { ...pipe.env, TMPDIR: dir, WALHOUSE_CLICKHOUSE_URL: "" } };
}

test("it works from the source alone, on a server of its own, with files as tools and editors save them", async () => {
  const { pipe, dir, env, temporary } = await beforeFirstDeploy({
    "prisma/2_second/migration.sql":
      '\ufeff-- AlterTable\r\nALTER TABLE "t" ALTER COLUMN "é" SET DATA TYPE BIGINT;\r\nALTER TABLE t ALTER n TYPE text;\r\n',
    "prisma/1_first/migration.sql":
      'CREATE ROLE reader; ALTER TABLE t ADD "é" int;--> statement-breakpoint\nGRANT SELECT ON t TO reader',
  });
  const { code, output } = await walhouse(env, "plan", "--fail-on", "copy", path.join(dir, "prisma"));
  expect(output).toMatch(
    /\+ public.t will be copied: .*new columns +é \(bigint\).*were not checked.*Plan: 0 to alter, 1 to copy/s,
  );
  expect(code).toBe(1);
  expect(temporary()).toEqual([]);
  expect(
    await pipe.postgres(
      "SELECT pubname FROM pg_publication UNION SELECT rolname FROM pg_roles WHERE rolname = 'reader'",
    ),
  ).toEqual([]);
});

test("a file that is missing or not UTF-8 is named with the fix", async () => {
  const { dir, env } = await beforeFirstDeploy({ "wide.sql": Buffer.from("\ufeffSELECT 1", "utf16le") });
  expect((await walhouse(env, "plan", path.join(dir, "wide.sql"))).output).toMatch(
    /wide.sql .*UTF-16.*MIGRATION_UNREADABLE/,
  );
  expect((await walhouse(env, "plan", "absent.sql")).output).toMatch(/no file absent.sql/);
});

test("a shadow that is the source, or is not empty, is refused and left alone", async () => {
  const { pipe } = await beforeFirstDeploy();
  await using shadow = await lendShadow(pipe);
  const respelled = pipe.env.WALHOUSE_POSTGRES_URL.replace("127.0.0.1", "localhost");
  await expect(pipe.api.plan("DROP TABLE t", { shadowUrl: respelled })).rejects.toThrow(/source's own database/);
  await shadow.query("CREATE TABLE mine (n int)");
  await expect(pipe.api.plan("DROP TABLE t", { shadowUrl: shadow.url })).rejects.toThrow(
    /not empty: it has the table public.mine/,
  );
  expect([await shadow.query("TABLE mine"), await pipe.postgres("TABLE t")]).toEqual([[], [["1", "1"]]]);
});

test("on a lent shadow nothing reaches its server, and all that is made there goes again", async () => {
  const { pipe } = await beforeFirstDeploy();
  await using shadow = await lendShadow(pipe);
  const sql = `ALTER DATABASE ${pipe.name} SET work_mem = '1MB'; DO $$ BEGIN CREATE ROLE ${pipe.name}; END $$;
    CREATE EXTENSION hstore; CREATE SCHEMA s; CREATE TYPE pair AS (a int); CREATE STATISTICS both_columns ON id, n FROM t;
    CREATE FUNCTION f() RETURNS int RETURN 1; ALTER TABLE t OWNER TO ${pipe.name}; ALTER TABLE t ADD h hstore`;
  for (const _ of ["once", "again"]) {
    const plan = await pipe.api.plan(sql, { shadowUrl: shadow.url });
    expect([effectsOf(plan), plan.warnings.length]).toEqual([["public.t alter"], 3]);
  }
  const changed = `SELECT FROM pg_roles WHERE rolname = current_database()
    UNION ALL SELECT FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase WHERE datname = current_database()`;
  expect(await pipe.postgres(changed)).toEqual([]);
});

test("an extension that the shadow cannot have is named, if a replicated table needs it", async () => {
  const { pipe } = await beforeFirstDeploy();
  await using shadow = await lendShadow(pipe);
  await pipe.postgres(
    "CREATE EXTENSION hstore; UPDATE pg_extension SET extname = 'only_there' WHERE extname = 'hstore'",
  );
  expect((await pipe.api.plan("", { shadowUrl: shadow.url })).warnings).toEqual([expect.stringMatching(/only_there/)]);
  await pipe.postgres("ALTER TABLE t ADD h hstore");
  await expect(pipe.api.plan("", { shadowUrl: shadow.url })).rejects.toThrow(/extension only_there.*Install it/);
});

test.for(["SIGINT", "SIGKILL"])("after %s, no folder and nothing in the shadow is left", async (signal) => {
  const { pipe, env, temporary } = await beforeFirstDeploy();
  await using shadow = await lendShadow(pipe);
  const child = spawn(process.execPath, [CLI, "plan"], {
    env: { ...process.env, ...env, WALHOUSE_SHADOW_URL: shadow.url },
  });
  child.stdin.end("SELECT pg_sleep(600)");
  const sleeping = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
  await expect.poll(() => shadow.query(sleeping), { timeout: 60_000 }).toHaveLength(1);
  child.kill(signal);
  await once(child, "exit");
  const left = async () => [
    ...temporary(),
    ...(await shadow.query("SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace")),
  ];
  await expect.poll(left, { timeout: signal === "SIGINT" ? 1000 : 60_000 }).toEqual([]);
});
