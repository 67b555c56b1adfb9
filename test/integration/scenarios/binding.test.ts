// Settings and identity belong to the pipe, and not to the folder, the file or the URLs that a command comes with.
import fs from "node:fs";
import path from "node:path";
import { beforeEach, expect, onTestFinished, test } from "vitest";
import { columnsOf, expectSame, lines, withoutCopying } from "../../support/expectations.ts";
import { newAwsPipe, newPipe } from "../../support/new-pipe.ts";
import { postgres } from "../../support/pipe.ts";
import { lendShadow } from "../../support/shadow.ts";
import { asCommands, leaveCheckout, openAsUser } from "../../support/user.ts";

const TABLES = `
  CREATE TABLE users (id int PRIMARY KEY, ssn text, email text); INSERT INTO users VALUES (1, '111', 'a@example.com');
  CREATE TABLE cards (id int PRIMARY KEY, pan text); INSERT INTO cards VALUES (1, '4111');
  CREATE TABLE secrets (id int PRIMARY KEY)`;

const WITHHOLDING = {
  tables: ["public.*", "!secrets"],
  syncInterval: 1,
  overrides: { users: { exclude: ["ssn"] }, cards: { include: ["id"] } },
};

const CAUGHT_UP = { problems: [], waiting: [] };
const SOON = { timeout: 60_000 };

let scratch;
beforeEach(() => {
  scratch = leaveCheckout();
});

/** A pipe that withholds in all three ways, and has caught up. */
async function withholdingPipe(open = newPipe) {
  const pipe = await open(WITHHOLDING);
  await pipe.postgres(TABLES);
  const owner = asCommands(pipe, { settings: WITHHOLDING });
  expect(await owner.setup()).toMatchObject({ done: true, tables: ["public.cards", "public.users"] });
  expect(await owner.sync()).toEqual(CAUGHT_UP);
  return { pipe, owner };
}

const replicatedOf = async (pipe) => ({
  users: await columnsOf(pipe, "users"),
  cards: await columnsOf(pipe, "cards"),
  secrets: await columnsOf(pipe, "secrets"),
});

const expectWithheld = async (pipe) =>
  expect(await replicatedOf(pipe)).toEqual({ users: ["id", "email"], cards: ["id"], secrets: [] });

const addUser = (pipe, id) => pipe.postgres(`INSERT INTO users VALUES (${id}, '${id}', '${id}@example.com')`);
const expectUsers = (pipe) => expectSame(pipe, "SELECT id, email FROM users ORDER BY id");

const slotsOf = async (pipe) =>
  (await pipe.postgres("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()")).flat();

const refusal = (code, text = "") => ({ code, message: expect.stringContaining(text) });

/** By command, the error that it ends with. A `run` that is let through is stopped in the end. */
async function outcomesOf(user, commands) {
  const args = { run: [{ signal: AbortSignal.timeout(SOON.timeout) }], refresh: [["users"]] };
  const outcomes = {};
  for (const command of commands)
    outcomes[command] = await user[command](...(args[command] ?? [])).then(
      () => "done",
      ({ code, message }) => ({ code, message }),
    );
  return outcomes;
}

const expectRefused = async (user, commands, wanted) =>
  expect(await outcomesOf(user, commands)).toEqual(Object.fromEntries(commands.map((command) => [command, wanted])));

const RUNNING = ["sync", "run", "verify", "upgrade"];
const READING = ["status", "refresh"];
const STEERING = ["pause", "resume", "teardown"];

async function expectNotReady(user, text) {
  const { ready, findings } = await user.check();
  expect([ready, findings.filter(({ level }) => level === "error")]).toEqual([
    false,
    expect.arrayContaining([expect.objectContaining({ message: expect.stringContaining(text) })]),
  ]);
}

/** Has `run` go on until the test ends, or until `stop` is called. */
function startRun(pipe, options) {
  const [opened, stopping, errors] = [openAsUser(pipe, options), new AbortController(), []];
  const running = opened.run({ signal: stopping.signal, onError: ({ code }) => errors.push(code) });
  const stop = async () => {
    stopping.abort();
    await running.finally(() => opened.close());
  };
  onTestFinished(() => stopping.signal.aborted || stop());
  return { opened, errors, stop };
}

const untilUserArrives = (pipe, id) =>
  expect.poll(() => lines(pipe, `SELECT id FROM users WHERE id = ${id}`), SOON).toEqual([String(id)]);

test("no file uses the stored settings, a stale one is refused, and only setup lets in what was withheld", async () => {
  const { pipe } = await withholdingPipe();
  const withNoFile = asCommands(pipe);
  await addUser(pipe, 2);
  expect(await withNoFile.verify()).toMatchObject([{ differences: [] }, { differences: [] }]);
  expect(await withNoFile.setup()).toMatchObject({ done: true, tables: ["public.cards", "public.users"] });
  expect([(await withNoFile.check()).ready, (await withNoFile.status()).name]).toEqual([true, pipe.name]);
  await expectUsers(pipe);

  const { users, cards } = WITHHOLDING.overrides;
  for (const [change, lifted] of [
    [{ overrides: { cards } }, "column ssn of public.users"],
    [{ overrides: { users } }, "column pan of public.cards"],
    [{ overrides: { users, cards: { include: ["id", "pan"] } } }, "column pan of public.cards"],
    [{ tables: ["public.*"] }, "table public.secrets"],
  ])
    await expectRefused(
      asCommands(pipe, { settings: { ...WITHHOLDING, ...change } }),
      [...RUNNING, ...READING],
      refusal("EXCLUSION_LIFTED", lifted),
    );

  // It can be tried out, and it does not stand in the way of a pause. Neither stores it.
  const stale = asCommands(pipe, { settings: {} });
  await expectNotReady(stale, "column ssn of public.users");
  await stale.pause();
  await expect(withNoFile.sync()).rejects.toMatchObject({ code: "PIPE_PAUSED" });
  await stale.resume();
  await withNoFile.sync();
  await expectWithheld(pipe);

  const { findings } = await stale.setup();
  expect(findings.at(-1)).toMatchObject({
    level: "warning",
    message: expect.stringMatching(/ssn.*secrets.*pan.*from now on/),
  });
  expect(await withNoFile.sync()).toEqual(CAUGHT_UP);
  expect(await replicatedOf(pipe)).toEqual({ users: ["id", "ssn", "email"], cards: ["id", "pan"], secrets: ["id"] });
  await expectSame(pipe, "SELECT id, ssn FROM users ORDER BY id");

  // Withholding more takes no setup. The settings outlast a teardown, for a setup that finds no file.
  await asCommands(pipe, { settings: WITHHOLDING }).sync();
  await withNoFile.teardown();
  expect(await withNoFile.setup()).toMatchObject({ done: true, tables: ["public.cards", "public.users"] });
  await withNoFile.sync();
  expect(await replicatedOf(pipe)).toMatchObject({ users: ["id", "email"], cards: ["id"] });
});

test("a run takes up the settings that a later command stores, and the state that replaces a deleted folder", async () => {
  const { pipe } = await withholdingPipe();
  const { opened, errors, stop } = startRun(pipe, { settings: WITHHOLDING });
  await addUser(pipe, 2);
  await untilUserArrives(pipe, 2);

  const stricter = { ...WITHHOLDING, overrides: { ...WITHHOLDING.overrides, users: { exclude: ["ssn", "email"] } } };
  const later = asCommands(pipe, { settings: stricter });
  await later.sync();
  await addUser(pipe, 3);
  await untilUserArrives(pipe, 3);
  // Its own settings are stale by now, and asking it must not bring them back.
  await expect(opened.status()).rejects.toMatchObject(refusal("EXCLUSION_LIFTED", "email"));
  expect([opened.settings.overrides.users, await columnsOf(pipe, "users")]).toEqual([stricter.overrides.users, ["id"]]);
  expect([errors, pipe.metrics.Gaps]).toEqual([[], 0]);

  fs.rmSync(pipe.env.WALHOUSE_STATE_DIR, { recursive: true });
  await expect.poll(() => errors, SOON).toContain("NOT_SET_UP");
  expect(fs.existsSync(pipe.env.WALHOUSE_STATE_DIR)).toBe(false);
  await later.setup();
  await later.sync();
  const { Gaps } = pipe.metrics;
  await withoutCopying(pipe, "users", async () => {
    await addUser(pipe, 4);
    await untilUserArrives(pipe, 4);
    await later.sync();
    await stop();
  });
  expect([pipe.metrics.Gaps, await columnsOf(pipe, "users")]).toEqual([Gaps, ["id"]]);
});

test("other databases change nothing until setup takes them over, and another route to the same ones is fine", async () => {
  const [{ pipe, owner }, other] = [await withholdingPipe(), await newPipe()];
  await using server = await lendShadow();
  await postgres(server.url, `${TABLES}; INSERT INTO users VALUES (7, '777', 'moved@example.com')`);
  const clickhouseUrl = other.env.WALHOUSE_CLICKHOUSE_URL;

  await withoutCopying(pipe, "users", async () => {
    for (const url of [
      { postgresUrl: server.url },
      { postgresUrl: other.env.WALHOUSE_POSTGRES_URL },
      { clickhouseUrl },
    ]) {
      const variable = url.postgresUrl ? "WALHOUSE_POSTGRES_URL" : "WALHOUSE_CLICKHOUSE_URL";
      const stray = asCommands(pipe, url);
      await expectRefused(stray, [...RUNNING, ...READING, ...STEERING], refusal("DATABASE_MISMATCH", variable));
      await expectNotReady(stray, `${variable} leads to`);
    }
    expect([await slotsOf(pipe), (await owner.status()).paused]).toEqual([[pipe.slot], false]);

    const byName = (url) => url.replace("@127.0.0.1:", "@localhost:");
    const route = {
      postgresUrl: byName(pipe.env.WALHOUSE_POSTGRES_URL),
      clickhouseUrl: byName(pipe.env.WALHOUSE_CLICKHOUSE_URL),
    };
    expect(route.postgresUrl).not.toBe(pipe.env.WALHOUSE_POSTGRES_URL);
    await addUser(pipe, 2);
    expect(await asCommands(pipe, route).sync()).toEqual(CAUGHT_UP);
    await expectUsers(pipe);
  });

  const { errors, stop } = startRun(pipe);
  await addUser(pipe, 3);
  await untilUserArrives(pipe, 3);
  const moved = asCommands(pipe, { postgresUrl: server.url, clickhouseUrl });
  expect((await moved.setup()).findings.slice(-2)).toMatchObject([
    { message: expect.stringMatching(/POSTGRES_URL.*taken it over/), fix: expect.stringContaining(pipe.slot) },
    { message: expect.stringMatching(/CLICKHOUSE_URL.*taken it over/), fix: expect.stringContaining("refresh") },
  ]);
  // What still has the earlier URLs must not take the pipe back.
  await expect.poll(() => errors, SOON).toContain("DATABASE_MISMATCH");
  await stop();
  await expectRefused(owner, ["sync", "teardown"], refusal("DATABASE_MISMATCH"));

  await moved.refresh(["*.*"]);
  expect(await moved.sync()).toEqual(CAUGHT_UP);
  expect(await lines(other, "SELECT email FROM users ORDER BY id")).toEqual(["a@example.com", "moved@example.com"]);
  await expectWithheld(other);
});

test("a first sync that fails leaves no state, and binds the pipe to no wrong URL", async () => {
  const pipe = await newPipe(WITHHOLDING);
  await pipe.postgres(TABLES);
  const mistyped = (side) =>
    asCommands(pipe, { settings: WITHHOLDING, [`${side}Url`]: `${pipe.env[`WALHOUSE_${side.toUpperCase()}_URL`]}x` });
  await expect(mistyped("postgres").sync()).rejects.toMatchObject({ code: "POSTGRES_LOGIN" });
  expect(fs.readdirSync(path.join(pipe.env.WALHOUSE_STATE_DIR, "pipes"))).toEqual([]);
  const owner = asCommands(pipe, { settings: WITHHOLDING });
  await expectRefused(owner, ["pause", "status"], refusal("NOT_SET_UP"));

  await expect(mistyped("clickhouse").sync()).rejects.toMatchObject({ code: "CLICKHOUSE_LOGIN" });
  expect(await owner.sync()).toEqual(CAUGHT_UP);
  await expectWithheld(pipe);
});

test("another folder starts no second pipe, a copy of the folder stops, and a moved folder carries on", async () => {
  const { pipe, owner } = await withholdingPipe();
  const [own, elsewhere] = [pipe.env.WALHOUSE_STATE_DIR, path.join(scratch, "state")];
  const [there, thereWithFile] = [{}, { settings: WITHHOLDING }].map((more) =>
    asCommands(pipe, { stateDir: elsewhere, ...more }),
  );

  await withoutCopying(pipe, "users", async () => {
    await expectRefused(there, [...RUNNING, "setup", ...STEERING], refusal("SETTINGS_UNKNOWN", pipe.slot));
    await expectRefused(thereWithFile, [...RUNNING, "teardown"], refusal("SLOT_TAKEN", own));
    await expectRefused(thereWithFile, [...READING, "pause"], refusal("NOT_SET_UP"));
    expect([fs.existsSync(elsewhere), await slotsOf(pipe)]).toEqual([false, [pipe.slot]]);

    fs.cpSync(own, elsewhere, { recursive: true });
    await expectRefused(there, ["sync", "verify", "teardown"], refusal("SLOT_TAKEN", own));
    await addUser(pipe, 2);
    await owner.sync();
    await expectRefused(there, ["sync", "verify", "teardown"], refusal("SLOT_TAKEN", own));

    fs.rmSync(elsewhere, { recursive: true });
    fs.renameSync(own, elsewhere);
    await addUser(pipe, 3);
    expect(await there.sync()).toEqual(CAUGHT_UP);
    await expectRefused(owner, ["sync"], refusal("SLOT_TAKEN", elsewhere));
  });
  await expectUsers(pipe);
  await expectWithheld(pipe);
  expect(pipe.metrics.Gaps).toBe(0);
  await there.teardown();
});

test("teardown drops the slot of a state that is corrupt or lost", async () => {
  const [{ pipe, owner }, other] = [await withholdingPipe(), await newPipe()];
  const folder = path.join(pipe.env.WALHOUSE_STATE_DIR, "pipes", pipe.name);
  const file = path.join(folder, "state.db");
  const overwriteFrom = (offset) => fs.writeFileSync(file, fs.readFileSync(file).fill(0xa5, offset));

  for (const offset of [0, 4096]) {
    overwriteFrom(offset);
    await expectRefused(owner, ["sync", "setup", "pause"], refusal("STATE_DAMAGED", folder));
    await expect(asCommands(pipe, { postgresUrl: other.env.WALHOUSE_POSTGRES_URL }).teardown()).rejects.toThrow();
    expect(await slotsOf(pipe)).toEqual([pipe.slot]);
    await asCommands(pipe).teardown();
    expect([await slotsOf(pipe), fs.existsSync(folder)]).toEqual([[], false]);
    expect(await owner.setup()).toMatchObject({ done: true });
  }
  await addUser(pipe, 2);
  expect(await owner.sync()).toEqual(CAUGHT_UP);
  await expectUsers(pipe);

  fs.rmSync(folder, { recursive: true });
  await expectRefused(asCommands(pipe), ["sync", "teardown"], refusal("SETTINGS_UNKNOWN", pipe.slot));
  await asCommands(pipe, { settings: WITHHOLDING, stateDir: scratch }).teardown();
  expect(await slotsOf(pipe)).toEqual([]);
});

test("a lost control item forgets neither the pause nor the settings, and a damaged one is no dead end", async () => {
  const { pipe, owner } = await withholdingPipe(newAwsPipe);
  const { state } = pipe.host.services.stores;
  await owner.pause();
  await state.delete(["control"]);
  await expectRefused(owner, ["sync"], refusal("PIPE_PAUSED"));
  await owner.resume();
  await expectRefused(
    asCommands(pipe, { settings: { ...WITHHOLDING, tables: ["public.*"] } }),
    ["sync"],
    refusal("EXCLUSION_LIFTED"),
  );

  const claim = { holder: "test", untilMs: 0 };
  await state.acquire("control", claim, Date.now());
  await state.commit("control", claim, { ...(await state.read("control")), head: "{" });
  await expectRefused(owner, ["sync"], refusal("STATE_DAMAGED"));
  await owner.teardown();
  expect(await slotsOf(pipe)).toEqual([]);
  await expectRefused(owner, ["sync"], refusal("NOT_SET_UP"));
});
