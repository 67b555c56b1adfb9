import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { CLI, walhouse } from "../../support/cli.ts";
import { newPipe } from "../../support/new-pipe.ts";
import { lendShadow } from "../../support/shadow.ts";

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

test("empty input fails, and a file of comments alone is named", async () => {
  const { dir, env } = await beforeFirstDeploy({ "empty.sql": "\n", "comment.sql": "-- This is an empty migration." });
  expect(await walhouse(env, "plan", path.join(dir, "empty.sql"))).toMatchObject({
    code: 1,
    output: expect.stringMatching(/the input is empty/),
  });
  expect(await walhouse(env, "plan", path.join(dir, "comment.sql"))).toMatchObject({
    code: 0,
    output: expect.stringMatching(/comment.sql has no statement/),
  });
});

test("a plan that cannot tell, or that leaves writes refused for a time, does not say that nothing changes", async () => {
  const { dir, env } = await beforeFirstDeploy({
    "rows.sql": "DO $$ BEGIN IF EXISTS (SELECT FROM t) THEN ALTER TABLE t DROP n; END IF; END $$",
    "key/1.sql": "ALTER TABLE t DROP CONSTRAINT t_pkey",
    "key/2.sql": "ALTER TABLE t ADD PRIMARY KEY (id)",
  });
  const [rows, key] = [await walhouse(env, "plan", `${dir}/rows.sql`), await walhouse(env, "plan", `${dir}/key`)];
  expect(rows).toMatchObject({ code: 0, output: expect.stringMatching(/rows.sql:1 reads public.t.*cannot tell/s) });
  expect(key).toMatchObject({ code: 1, output: expect.stringMatching(/1.sql:1.*fails: .*writes to public.t/s) });
  expect(rows.output + key.output).not.toContain("No changes");
});

test("an extension that the shadow cannot have is named, if a replicated table needs it", async () => {
  const { pipe } = await beforeFirstDeploy();
  await using shadow = await lendShadow();
  await pipe.postgres(
    "CREATE EXTENSION hstore; UPDATE pg_extension SET extname = 'only_there' WHERE extname = 'hstore'",
  );
  expect((await pipe.api.plan("SELECT 1", { shadowUrl: shadow.url })).warnings).toEqual([
    expect.stringMatching(/only_there/),
  ]);
  await pipe.postgres("ALTER TABLE t ADD h hstore");
  await expect(pipe.api.plan("SELECT 1", { shadowUrl: shadow.url })).rejects.toThrow(
    /extension only_there.*Install it/,
  );
});

test.for(["SIGINT", "SIGKILL"])("after %s, no folder and nothing in the shadow is left", async (signal) => {
  const { env, temporary } = await beforeFirstDeploy();
  await using shadow = await lendShadow();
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
    ...(await shadow.query("SELECT rolname FROM pg_roles WHERE rolname ~ '^walhouse_plan'")),
    ...(await shadow.query("SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace")),
  ];
  await expect.poll(left, { timeout: signal === "SIGINT" ? 1000 : 60_000 }).toEqual([]);
});
