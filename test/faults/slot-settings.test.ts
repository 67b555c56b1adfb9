import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { begin, lines, migrate } from "../support/expectations.ts";
import { serverVersion } from "../support/session.ts";
import { ownStack, pollOnce } from "./support/fixtures.ts";

// These settings hold for a whole server.
let stack;
beforeAll(async () => {
  stack = await ownStack();
});
afterAll(() => stack.remove());

async function alterSystem(pipe, change) {
  await pipe.postgres(`ALTER SYSTEM ${change}`);
  await pipe.postgres("SELECT pg_reload_conf()");
}

test("a standby that is down is named as the cause, and nothing is lost", async ({ skip }) => {
  const pipe = await stack.newPipe({}, { silenceMs: 700 });
  skip((await serverVersion(pipe)) < 170_000);
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY)");
  await pipe.postgres("SELECT pg_create_physical_replication_slot('standby_1')");
  await alterSystem(pipe, "SET synchronized_standby_slots = 'standby_1'");
  await pipe.postgres("INSERT INTO t VALUES (1)");
  const failure = await pollOnce(pipe).catch((error) => error);
  await alterSystem(pipe, "RESET synchronized_standby_slots");
  expect(failure).toMatchObject({ code: "POSTGRES_STANDBY_BEHIND", message: expect.stringContaining("standby_1") });
  await pipe.sync();
  expect(await lines(pipe, "SELECT id FROM t")).toEqual(["1"]);
  expect(pipe.metrics.Gaps).toBe(0);
});

test("a quiet pipe keeps its slot under idle_replication_slot_timeout", async ({ skip }) => {
  const pipe = await stack.newPipe();
  skip((await serverVersion(pipe)) < 180_000);
  await alterSystem(pipe, "SET autovacuum = off");
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY)");
  await alterSystem(pipe, "SET idle_replication_slot_timeout = '4s'");
  onTestFinished(() => alterSystem(pipe, "RESET idle_replication_slot_timeout"));
  for (let tick = 0; tick < 25; tick++) {
    await sleep(200);
    await pipe.host.call("poller", { trigger: "tick" });
  }
  // A checkpoint is what invalidates a slot.
  await migrate(pipe, "CHECKPOINT", "INSERT INTO t VALUES (1)");
  expect(pipe.metrics.Gaps).toBe(0);
});
