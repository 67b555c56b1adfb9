// The procedures of docs/running.md, run from the page's own text.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { walhouse } from "../support/cli.ts";
import { expectSame, lines, withoutCopying } from "../support/expectations.ts";
import { newAwsPipe, newPipe } from "../support/new-pipe.ts";
import { asCommands } from "../support/user.ts";
import { startCommand } from "../support/watching.ts";
import { interceptCalls } from "./support/outside-calls.ts";

const PAGE = fs.readFileSync(path.resolve(import.meta.dirname, "../../docs/running.md"), "utf8");
const stepsUnder = (heading) => /```sh\n(.*?)\n```/s.exec(PAGE.split(`# ${heading}\n`)[1])[1].split("\n");

const soon = (read) => expect.poll(read, { timeout: 90_000, interval: 300 });

/** A state folder and a host name of its own. Its `systemctl` starts and stops `walhouse run`. */
function newMachine(pipe, name, cwd) {
  const stateDir = path.join(cwd, name);
  fs.mkdirSync(stateDir);
  const rename = `import os from "node:os"; import { syncBuiltinESMExports } from "node:module";
    os.hostname = () => "${name}"; syncBuiltinESMExports();`;
  const env = {
    ...pipe.env,
    WALHOUSE_STATE_DIR: stateDir,
    NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(rename)}`,
  };
  let service;
  async function follow(steps) {
    for (const step of steps)
      if (/^systemctl (stop|disable --now) walhouse/.test(step)) expect(await service.stop()).toBe(0);
      else if (/^systemctl (start|enable --now) walhouse/.test(step))
        service = startCommand(env, ["run", "--listen", "0"]);
      else execFileSync("sh", ["-c", step.replaceAll("/var/lib/walhouse", stateDir)], { cwd });
    await service?.url;
  }
  return { env, follow, messages: () => service.lines.map(({ message }) => message).join("\n") };
}

async function runningShop() {
  const cwd = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-test-"));
  onTestFinished(() => fs.rmSync(cwd, { recursive: true }));
  const pipe = await newPipe({ syncInterval: 1 });
  // The slot is the machines', so the pipe's own teardown must not meet it.
  onTestFinished(() =>
    soon(() =>
      pipe.postgres(
        `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '${pipe.slot}'`,
      ),
    ).toEqual([]),
  );
  await pipe.postgres(`CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE new PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE old PARTITION OF t FOR VALUES FROM (10) TO (20);
    INSERT INTO t VALUES (1), (11)`);
  const machine = newMachine(pipe, "first", cwd);
  expect(await walhouse(machine.env, "sync")).toMatchObject({ code: 0 });
  await machine.follow(["systemctl start walhouse"]);
  return { pipe, machine, cwd };
}

const idsIn = (pipe) => soon(() => lines(pipe, "SELECT id FROM t ORDER BY id"));

test("a backup costs no copy, and a restore brings every table up to date and keeps its retained rows", async () => {
  const { pipe, machine, cwd } = await runningShop();
  await withoutCopying(pipe, "t", async () => {
    await machine.follow(stepsUnder("Backing up"));
    await pipe.postgres("DROP TABLE old; INSERT INTO t VALUES (2)");
    await idsIn(pipe).toEqual(["1", "2", "11"]);
  });
  expect(await walhouse(machine.env, "sync")).toMatchObject({ code: 0 });

  await machine.follow(stepsUnder("Restoring"));
  await pipe.postgres("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3)");
  await idsIn(pipe).toEqual(["2", "3", "11"]);
  expect(machine.messages()).toContain("Changes were missed");

  const git = (...args) => execFileSync("git", ["-C", path.join(cwd, "first"), ...args], { encoding: "utf8" });
  git("init", "--quiet");
  expect(git("status", "--porcelain")).toBe("");
});

test("a pipe moves to another machine with no new copy, and the old one cannot take it back", async () => {
  const { pipe, machine, cwd } = await runningShop();
  const other = newMachine(pipe, "second", cwd);
  const steps = stepsUnder("Moving to another machine");
  const there = steps.findIndex((step) => step.startsWith("# On the new"));
  await withoutCopying(pipe, "t", async () => {
    await machine.follow(steps.slice(0, there));
    await pipe.postgres("INSERT INTO t VALUES (2)");
    await other.follow(steps.slice(there));
    await idsIn(pipe).toEqual(["1", "2", "11"]);
    expect(await walhouse(other.env, "sync")).toMatchObject({ code: 0 });
    for (const command of [["sync"], ["teardown", "--yes"]])
      expect(await walhouse(machine.env, ...command)).toMatchObject({
        code: 1,
        output: expect.stringMatching(/on second.*SLOT_TAKEN/),
      });
  });
  await expectSame(pipe, "SELECT id FROM t ORDER BY id");
  expect(await walhouse(other.env, "status", "--check")).toMatchObject({ code: 0 });
});

test("an import that is cut short, one call to DynamoDB later each time, ends well", async () => {
  const pipe = await newAwsPipe();
  const folder = pipe.env.WALHOUSE_STATE_DIR;
  await pipe.postgres("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
  await asCommands(pipe, { settings: {}, stateDir: folder }).sync();
  await pipe.host.services.stores.provide();
  let [tries, calls] = [0, 0];
  const stop = interceptCalls(({ service, text }, proceed) =>
    // A lease that is not given back would only make the next try wait.
    service === "dynamodb" && !text.includes("REMOVE") && ++calls === tries
      ? Promise.reject(new Error("cut"))
      : proceed(),
  );
  await withoutCopying(pipe, "t", async () => {
    for (let hasMoved = false; !hasMoved && tries < 100; ) {
      [tries, calls] = [tries + 1, 0];
      const outcome = await pipe.api.import(folder).then(
        () => "moved",
        ({ message }) => message,
      );
      expect(outcome).toMatch(/cut|moved|has a state here already/);
      hasMoved = !outcome.includes("cut");
    }
    stop();
    await pipe.postgres("INSERT INTO t VALUES (2)");
    await pipe.sync();
  });
  expect(tries).toBeGreaterThan(5);
  await expectSame(pipe, "SELECT id FROM t ORDER BY id");
  expect(pipe.metrics.Gaps).toBe(0);
});
