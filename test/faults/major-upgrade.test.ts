// The runbook's way through pg_upgrade, which may go from a version to the same one.
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { expect, inject, onTestFinished, test } from "vitest";
import { commandFor, preparePostgres } from "../../packages/dev/postgres.ts";
import { expectSame, lines } from "../support/expectations.ts";
import { onEmbeddedStore, openPipe, postgres } from "../support/pipe.ts";
import { serverVersion } from "../support/session.ts";
import { asCommands } from "../support/user.ts";

const TABLES = `
  CREATE TABLE events (id int PRIMARY KEY) PARTITION BY RANGE (id);
  CREATE TABLE events_old PARTITION OF events FOR VALUES FROM (0) TO (10);
  CREATE TABLE events_new PARTITION OF events FOR VALUES FROM (10) TO (20);
  INSERT INTO events VALUES (1), (11)`;

const runbookSql = (name) =>
  /## Major upgrades.*?```sql\n(.*?)```/s
    .exec(fs.readFileSync(new URL("../../docs/runbook.md", import.meta.url), "utf8"))[1]
    .replace(/walhouse(?!_)/g, name);

/** A server, and an empty cluster that can take its place. */
async function upgradableServer() {
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-test-"));
  const prepare = (name) => {
    fs.mkdirSync(path.join(dir, name));
    return preparePostgres({ dir: path.join(dir, name), onCrash() {} }, "app", { settings: { fsync: "off" } });
  };
  const [server] = await Promise.all([prepare("old"), prepare("new")]);
  onTestFinished(async () => {
    await server.stop("immediate");
    fs.rmSync(dir, { recursive: true, force: true, maxRetries: 5 });
  });
  const [old, fresh] = ["old", "new"].map((name) => path.join(dir, name, "postgres"));
  for (const data of [old, fresh])
    fs.writeFileSync(path.join(data, "pg_hba.conf"), "local all all trust\nhost all all 127.0.0.1/32 scram-sha-256\n");
  await server.start();

  async function upgrade(...flags) {
    await server.stop("fast");
    const where = ["-b", server.bin, "-B", server.bin, "-d", old, "-D", fresh, "-U", "postgres", "--no-sync"];
    const [program, ...args] = commandFor(server.bin, "pg_upgrade", ...where, ...flags);
    const { status, stdout } = spawnSync(program, args, {
      cwd: dir,
      encoding: "utf8",
      env: { ...process.env, LC_ALL: "C" },
    });
    if (status === 0 && flags.length === 0) {
      fs.rmSync(old, { recursive: true });
      fs.renameSync(fresh, old);
    }
    await server.start();
    return { status, stdout };
  }
  return { url: server.url, upgrade };
}

test("a pipe gets through pg_upgrade as the runbook says, and keeps its retained rows", async () => {
  const { url, upgrade } = await upgradableServer();
  const pipe = await openPipe({ ...onEmbeddedStore(inject("stackEnv")), WALHOUSE_POSTGRES_URL: url });
  onTestFinished(() => pipe.close());
  await pipe.postgres(`${TABLES}; CREATE ROLE ${pipe.name} LOGIN SUPERUSER PASSWORD 'secret'`);
  const postgresUrl = Object.assign(new URL(pipe.env.WALHOUSE_POSTGRES_URL), {
    username: pipe.name,
    password: "secret",
  }).href;
  const user = asCommands(pipe, { settings: {}, postgresUrl });
  await user.sync();
  await pipe.postgres("DROP TABLE events_old");
  await user.sync();

  if ((await serverVersion(pipe)) >= 170_000)
    expect(await upgrade("--check")).toMatchObject({
      status: 1,
      stdout: expect.stringContaining("logical replication slots"),
    });
  await pipe.postgres(runbookSql(pipe.name));
  expect(await upgrade()).toMatchObject({ status: 0 });
  await postgres(url, `ALTER ROLE ${pipe.name} LOGIN`);

  await pipe.postgres("INSERT INTO events VALUES (12)");
  expect([(await user.check()).ready, await user.sync()]).toEqual([true, { problems: [], waiting: [] }]);
  await expectSame(pipe, "SELECT id FROM events WHERE id >= 10 ORDER BY id");
  expect(await lines(pipe, "SELECT id FROM events WHERE id < 10")).toEqual(["1"]);
});
