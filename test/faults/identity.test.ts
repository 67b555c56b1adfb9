// These tests restore Postgres or depend on all its transactions, so they have a stack of their own.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { afterAll, beforeAll, expect, inject, onTestFinished, test, vi } from "vitest";
import { Host } from "../../packages/hosts/process/host.ts";
import { Pipe } from "../../packages/hosts/process/pipe.ts";
import { begin, columnsOf, expectSame, lines, migrate, withoutCopying } from "../support/expectations.ts";
import { onEmbeddedStore, openPipe, postgres } from "../support/pipe.ts";
import { openSession } from "../support/session.ts";
import { expectEqual, refreshesOf } from "./support/compare.ts";
import { changeBoth, invoke, ownStack, pollOnce, withTables } from "./support/fixtures.ts";

let stack;

beforeAll(async () => {
  stack = await ownStack();
});
afterAll(() => stack?.remove());

const newPipe = (settings, tuning) => stack.newPipe(settings, tuning);

const run = (program, args, input) => execFileSync(path.join(stack.postgres.bin, program), args, { input });

const USERS = `CREATE TABLE users (id int PRIMARY KEY, old int, password text, email text);
  INSERT INTO users VALUES (1, 0, 'withheld', 'a@example.com')`;

test("after a restore into another cluster, tables and exclusions go by name", async () => {
  const pipe = await newPipe({ overrides: { users: { exclude: ["password"] } } });
  await begin(pipe, `${USERS}; CREATE TABLE plans (id int PRIMARY KEY, v text); INSERT INTO plans VALUES (7, 'pro')`);
  await migrate(pipe, "ALTER TABLE users DROP old", "ALTER TABLE users RENAME password TO hash");
  const dump = run("pg_dump", ["--no-publications", pipe.env.WALHOUSE_POSTGRES_URL]);

  const other = inject("stackEnv").WALHOUSE_POSTGRES_URL;
  const url = Object.assign(new URL(other), { pathname: `/${pipe.name}` }).href;
  await postgres(other, `CREATE DATABASE ${pipe.name}`);
  run("psql", ["-Xq", url], dump);
  pipe.env.WALHOUSE_POSTGRES_URL = url;
  pipe.configure({ overrides: { users: { exclude: ["password"] } } });
  await postgres(url, "INSERT INTO users VALUES (2, 'withheld', 'b@example.com')");
  await pipe.sync();
  expect((await columnsOf(pipe, "users")).sort()).toEqual(["email", "id", "old"]);
  expect(await lines(pipe, "SELECT email FROM users ORDER BY id")).toEqual(["a@example.com", "b@example.com"]);
  expect(await pipe.differences()).toEqual([]);
  expect(await refreshesOf(pipe)).toEqual(
    ["plans", "users"].map((table) => expect.stringMatching(`${table}: .*another cluster`)),
  );
  await pipe.api.teardown();
});

test("a column that was excluded and then renamed stays out after pg_dump --clean and a restore", async () => {
  const pipe = await newPipe({ overrides: { users: { exclude: ["password"] } } });
  await begin(pipe, USERS);
  await migrate(pipe, "ALTER TABLE users RENAME password TO hash");
  run("psql", ["-Xq", pipe.env.WALHOUSE_POSTGRES_URL], run("pg_dump", ["--clean", pipe.env.WALHOUSE_POSTGRES_URL]));
  await pipe.sync();
  expect(await columnsOf(pipe, "users")).toEqual(["id", "old", "email"]);
  await expectSame(pipe, "SELECT id, email FROM users");
});

test("a return to a disk snapshot is a gap, even if the WAL has overtaken what was read", async () => {
  const pipe = await withTables(await newPipe());
  const [[data]] = await pipe.postgres("SHOW data_directory");
  await stack.postgres.restart("fast", () => execFileSync("cp", ["-a", data, `${data}.snapshot`]));
  await changeBoth(pipe, 1);
  await pipe.sync();
  expect(pipe.metrics.Gaps).toBe(0);
  await stack.postgres.restart("fast", () => {
    fs.rmSync(data, { recursive: true });
    fs.renameSync(`${data}.snapshot`, data);
  });
  await changeBoth(pipe, 2);
  await migrate(pipe, "INSERT INTO t SELECT n, md5(n::text) FROM generate_series(100, 9000) n");
  await expectEqual(pipe);
  expect(await refreshesOf(pipe)).toEqual(["t", "u"].map((table) => expect.stringMatching(`${table}: .*went back`)));
});

test("a first copy waits for a prepared transaction through a restart", async () => {
  const pipe = await newPipe();
  await begin(pipe, "CREATE SCHEMA late; CREATE TABLE late.t (id int PRIMARY KEY)");
  await pipe.postgres("BEGIN; INSERT INTO late.t VALUES (1); PREPARE TRANSACTION 'order 17'");
  pipe.configure({ tables: ["late.*"] });
  await pollOnce(pipe);
  await invoke(pipe, "batch-sync");
  await invoke(pipe, "copy");
  await stack.postgres.restart("fast");
  await invoke(pipe, "copy");
  expect((await pipe.table("late.t")).waitsFor).toMatch(/prepared transaction 'order 17'/);
  await migrate(pipe, "COMMIT PREPARED 'order 17'");
  expect(await lines(pipe, "SELECT id FROM late_t")).toEqual(["1"]);
});

test("a transaction that keeps the slot from being created is named", async () => {
  const pipe = await newPipe({}, { slotWaitMs: 200 });
  const session = await openSession(pipe);
  await session.query("BEGIN; SELECT pg_current_xact_id()");
  await expect(pipe.setup()).rejects.toThrow(
    `until the open transaction of process ${session.processID} in database ${pipe.name} ends`,
  );
});

test("a second deployment of the same name can neither take the slot nor tear it down", async () => {
  const pipe = await withTables(await newPipe());
  const { WALHOUSE_LOCAL: _, ...env } = pipe.env;
  const second = new Pipe(
    new Host({
      telemetry: { log() {}, metric() {} },
      env: { ...env, WALHOUSE_STATE_DIR: `${pipe.env.WALHOUSE_CONFIG}.state` },
    }),
  );
  onTestFinished(() =>
    second.close().then(() => fs.rmSync(`${pipe.env.WALHOUSE_CONFIG}.state`, { recursive: true, force: true })),
  );
  await withoutCopying(pipe, "u", async () => {
    await pipe.postgres("INSERT INTO t SELECT generate_series(10, 3000)");
    expect((await second.check()).findings).toContainEqual(
      expect.objectContaining({ level: "error", message: expect.stringContaining("another deployment") }),
    );
    await expect(second.sync()).rejects.toMatchObject({
      code: "SLOT_TAKEN",
      message: expect.stringContaining("the local stack"),
    });
    await expect(second.teardown()).rejects.toMatchObject({ code: "SLOT_TAKEN" });
    await pipe.sync();
  });
  await expectEqual(pipe);
  expect(pipe.metrics.Gaps).toBe(0);
});

test("an open transaction that has the WAL read again and again makes the poller rest, and is named", async () => {
  const pipe = await withTables(await newPipe());
  const session = await openSession(pipe);
  await session.query("BEGIN; CREATE TABLE bulk AS SELECT n, repeat('x', 200) FROM generate_series(1, 100000) n");
  for (let pass = 0; pass < 2; pass++) await pollOnce(pipe);
  const { throttledUntilMs, position } = await pipe.host.services.state.poller.head();
  vi.useFakeTimers({ toFake: ["Date"], now: throttledUntilMs - 1 });
  onTestFinished(() => vi.useRealTimers());
  expect(await pollOnce(pipe)).toEqual({ outcome: "behind", position });
  expect((await pipe.status()).longTransaction).toMatchObject({ pid: session.processID });
  await session.query("ROLLBACK");
  expect(await pollOnce(pipe)).toMatchObject({ outcome: "reached" });
});

/** Every host is closed first, as a backup of the folder asks. */
async function copyState(pipe, from, to) {
  await pipe.host.close();
  fs.rmSync(to, { recursive: true, force: true });
  fs.cpSync(from, to, { recursive: true });
  pipe.configure({});
}

async function embeddedPipe() {
  const pipe = await openPipe(onEmbeddedStore(stack.env));
  const [state, backup] = [pipe.env.WALHOUSE_STATE_DIR, `${pipe.env.WALHOUSE_STATE_DIR}.backup`];
  onTestFinished(() => pipe.close().finally(() => fs.rmSync(backup, { recursive: true, force: true })));
  return { pipe, backUp: () => copyState(pipe, state, backup), restore: () => copyState(pipe, backup, state) };
}

test("when Postgres and the state go back to one snapshot, ClickHouse follows, and a mere restart copies nothing", async () => {
  const { pipe, backUp, restore } = await embeddedPipe();
  await withTables(pipe);
  const [[data]] = await pipe.postgres("SHOW data_directory");
  await backUp();
  await stack.postgres.restart("fast", () => execFileSync("cp", ["-a", data, `${data}.snapshot`]));
  await migrate(pipe, "INSERT INTO t SELECT n, 'undone' FROM generate_series(100, 3000) n; UPDATE t SET v = 'undone'");
  expect(await refreshesOf(pipe)).toEqual([]);
  await restore();
  await stack.postgres.restart("fast", () => {
    fs.rmSync(data, { recursive: true });
    fs.renameSync(`${data}.snapshot`, data);
  });
  await changeBoth(pipe, 2);
  await pipe.sync();
  await expectEqual(pipe);
  expect(pipe.metrics.Gaps).toBe(1);
});

test("an older state keeps the rows that were retained since, and takes over a table that was altered since", async () => {
  const { pipe, backUp, restore } = await embeddedPipe();
  await begin(
    pipe,
    `CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10);
     CREATE TABLE t (id int PRIMARY KEY, a text); INSERT INTO p VALUES (1); INSERT INTO t VALUES (1, 'a')`,
  );
  await backUp();
  await migrate(pipe, "CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20); INSERT INTO p VALUES (11)");
  await migrate(pipe, "DROP TABLE p2; ALTER TABLE t RENAME a TO b");
  await restore();
  await migrate(pipe, "INSERT INTO t VALUES (2, 'b')");
  await expectEqual(pipe, "", { p: [["11"]] });
});
