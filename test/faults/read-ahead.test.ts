import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { begin, lines } from "../support/expectations.ts";
import { serverVersion } from "../support/session.ts";
import { expectEqual } from "./support/compare.ts";
import { ownStack, pollOnce } from "./support/fixtures.ts";
import { interceptCalls, killed } from "./support/outside-calls.ts";

let stack;
beforeAll(async () => {
  stack = await ownStack();
});
afterAll(() => stack.remove());

const SMALL = { segmentBytes: 20_000, ahead: { stepBytes: 30_000, windowBytes: 400_000, bufferBytes: 10_000 } };
const TABLE = "CREATE TABLE t (id int PRIMARY KEY, v text)";

/** About a megabyte of WAL, in transactions that are smaller and larger than a step. */
const addBacklog = (pipe) =>
  pipe.postgres(`DO $$ BEGIN FOR n IN 1..40 LOOP
    INSERT INTO t SELECT n * 1000 + i, repeat(md5(i::text), 3) FROM generate_series(1, CASE n % 10 WHEN 0 THEN 600 ELSE 50 END) i;
    UPDATE t SET v = 'changed ' || n WHERE id % 97 = n; DELETE FROM t WHERE id % 499 = n; COMMIT; END LOOP; END $$`);

const isStep = (text) => text.includes("pg_logical_slot_get_binary_changes");
const temporarySlots = (pipe) => pipe.postgres("SELECT slot_name FROM pg_replication_slots WHERE temporary");
const confirmed = (pipe) =>
  pipe.postgres(`SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = '${pipe.slot}'`);

async function withBacklog(tuning = SMALL) {
  const pipe = await stack.newPipe({}, tuning);
  await begin(pipe, TABLE);
  await addBacklog(pipe);
  return pipe;
}

/** How many of its calls read ahead. */
async function stepsOf(work) {
  let steps = 0;
  const stop = interceptCalls(({ text }, proceed) => {
    if (isStep(text)) steps++;
    return proceed();
  });
  await work().finally(stop);
  return steps;
}

test("reading ahead gives the rows and the versions that peeking does, and leaves no slot behind", async () => {
  const ahead = await stack.newPipe({}, SMALL);
  const plain = await stack.newPipe();
  plain.env.WALHOUSE_POSTGRES_URL = ahead.env.WALHOUSE_POSTGRES_URL;
  plain.configure({});
  await begin(ahead, TABLE);
  await plain.setup();
  await addBacklog(ahead);
  expect(await stepsOf(() => ahead.sync())).toBeGreaterThan(3);
  expect(await stepsOf(() => plain.sync())).toBe(0);
  // The top 32 bits are the epoch, which is each pipe's own.
  const rows = "SELECT id, v, bitShiftLeft(_version, 32) FROM t ORDER BY id";
  expect(await lines(ahead, rows)).toEqual(await lines(plain, rows));
  await plain.api.teardown();
  await expectEqual(ahead);
  expect(await temporarySlots(ahead)).toEqual([]);
});

test.for([
  ["a step", isStep, 3],
  ["a send", (text) => text === "SendMessageCommand", 2],
])("after a failure of %s, the slot has not moved, its copy goes, and nothing is lost", async ([, matches, nth]) => {
  const pipe = await withBacklog();
  const before = await confirmed(pipe);
  let seen = 0;
  const stop = interceptCalls(({ text }, proceed) =>
    matches(text) && ++seen === nth ? Promise.reject(killed()) : proceed(),
  );
  await expect(pollOnce(pipe)).rejects.toThrow("killed");
  stop();
  expect(await confirmed(pipe)).toEqual(before);
  await expect.poll(() => temporarySlots(pipe)).toEqual([]);
  await pipe.sync();
  await expectEqual(pipe);
  expect(pipe.metrics).toMatchObject({ Gaps: 0, Refreshes: 0 });
});

test("with no time left it makes one call, and the next poll carries on from there", async () => {
  const pipe = await withBacklog();
  const hurried = Object.assign(pipe.newHost({ marginMs: 1e6, segmentBytes: 1e9 }), { triggers: false });
  const { position: before } = await hurried.services.state.poller.head();
  let polled;
  expect(await stepsOf(async () => (polled = await hurried.call("poller", { trigger: "request" })))).toBe(1);
  expect([polled.outcome, polled.position > before]).toEqual(["behind", true]);
  await pipe.sync();
  await expectEqual(pipe);
  expect(pipe.metrics).toMatchObject({ Gaps: 0, Refreshes: 0 });
});

test("it takes none of the server's last two slots", async () => {
  const pipe = await withBacklog();
  const others = "pg_replication_slots WHERE starts_with(slot_name, 'other_')";
  onTestFinished(() => pipe.postgres(`SELECT pg_drop_replication_slot(slot_name) FROM ${others}`));
  await pipe.postgres(`SELECT pg_create_physical_replication_slot('other_' || n) FROM generate_series(1,
    current_setting('max_replication_slots')::int - 2 - (SELECT count(*) FROM pg_replication_slots)) n`);
  expect(await stepsOf(() => pipe.sync())).toBe(0);
  await expectEqual(pipe);
});

test("a server that refuses to copy the slot is read through the slot", async () => {
  const pipe = await withBacklog();
  interceptCalls(({ text, client }, proceed) =>
    text.includes("pg_copy_logical_replication_slot") ? client.query("SELECT no_such_function()") : proceed(),
  );
  await pipe.sync();
  await expectEqual(pipe);
});

test("it does not get ahead of a standby that the slot waits for", async ({ skip }) => {
  const pipe = await withBacklog({ ...SMALL, silenceMs: 700 });
  skip((await serverVersion(pipe)) < 170_000);
  const alterSystem = (change) =>
    pipe.postgres(`ALTER SYSTEM ${change}`).then(() => pipe.postgres("SELECT pg_reload_conf()"));
  await pipe.postgres("SELECT pg_create_physical_replication_slot('standby_1')");
  await alterSystem("SET synchronized_standby_slots = 'standby_1'");
  const failure = await pollOnce(pipe).catch((error) => error);
  await alterSystem("RESET synchronized_standby_slots");
  expect(failure).toMatchObject({ code: "POSTGRES_STANDBY_BEHIND" });
  expect(await pipe.host.services.stores.queue.depth()).toBe(0);
});

test("in one process, batch-sync fetches no segment that the poller has just queued", async () => {
  const pipe = await stack.newPipe();
  await begin(pipe, TABLE);
  const fetched = [];
  interceptCalls(({ text }, proceed) => {
    if (text.endsWith("ObjectCommand")) fetched.push(text);
    return proceed();
  });
  await pipe.postgres("INSERT INTO t SELECT i, md5(i::text) FROM generate_series(1, 20000) i");
  await pipe.sync();
  expect(fetched).toEqual(["PutObjectCommand"]);
  await expectEqual(pipe);
});
