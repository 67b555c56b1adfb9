// Earlier releases, unpacked from the history, leave a pipe in mid-flight. Today's code takes it over as a user would.
import { afterAll, expect, onTestFinished, test } from "vitest";
import { createPipe } from "../../packages/index.ts";
import { expectEqual, refreshesOf } from "../faults/support/compare.ts";
import { interceptCalls } from "../faults/support/outside-calls.ts";
import { lines } from "../support/expectations.ts";
import { newAwsPipe, newPipe } from "../support/new-pipe.ts";
import { clickhouse } from "../support/pipe.ts";
import { FORMAT_1_RELEASE, FORMAT_2_RELEASE, unpackRelease } from "../support/release.ts";
import { asCommands, leaveCheckout } from "../support/user.ts";

const BIG_ROWS = 3000;
const QUIET = ["quiet", "queued", "parked", "altered"];
const BIG = `CREATE TABLE big (id int PRIMARY KEY, v text);
  INSERT INTO big SELECT n, md5(n::text) FROM generate_series(1, ${BIG_ROWS}) n`;

const RELEASES = {
  [FORMAT_1_RELEASE]: {
    host: "./packages/cli/host.ts",
    provision: (load, host) => load("./packages/cli/commands/setup.ts").createPipe(host),
    catchUp: "./packages/cli/catch-up.ts",
    request: { once: true, flush: true },
  },
  [FORMAT_2_RELEASE]: {
    host: "./packages/pipeline/api/host.ts",
    provision: (load, host) => load("./packages/pipeline/api/setup.ts").provision(host),
    catchUp: "./packages/pipeline/api/catch-up.ts",
    request: { trigger: "request" },
  },
};

const unpacked = new Map();
afterAll(() => {
  for (const { remove } of unpacked.values()) remove();
});

/** The released code, on the same pipe. Outside `sync`, it starts no function by itself. */
async function setUpReleased(commit, pipe) {
  if (!unpacked.has(commit)) unpacked.set(commit, unpackRelease(commit));
  const [{ load }, release] = [unpacked.get(commit), RELEASES[commit]];
  const released = { rows: 0 };
  const metric = (name, value) => (released.rows += name === "Rows" ? value : 0);
  const { Host } = load(release.host);
  const host = new Host({ env: pipe.env, telemetry: { log() {}, metric }, tuning: { chunkBytes: 8192 } });
  onTestFinished(() => host.close());
  // Its tables have no view before them, and get one only through `upgrade`.
  pipe.clickhouse = (sql) =>
    clickhouse(pipe.clickhouseUrl, sql.startsWith("SELECT") ? `${sql} SETTINGS final = 1` : sql);
  const { runtime } = host;
  const copy = (timeLeftMs) => load("./packages/pipeline/copy/copy.ts").copy({ runtime, timeLeftMs }, {});
  Object.assign(released, {
    runtime,
    async sync() {
      host.triggers = true;
      await load(release.catchUp).catchUp(host);
      await host.idle("batch-sync", "copy");
      host.triggers = false;
    },
    poll: () => host.call("poller", release.request),
    batch: () => released.poll().then(() => host.call("batch-sync", {})),
    copyAll: () => copy(() => 600_000),
    /** Returns the number of rows. */
    async copySome() {
      released.rows = 0;
      await copy(() => (released.rows > 0 ? -1 : 1000));
      return released.rows;
    },
    /** Has ClickHouse refuse the statements that hold some text, from now on. */
    refuse(text) {
      const command = runtime.target.command.bind(runtime.target);
      runtime.target.command = (sql) => command(sql.includes(text) ? "SELECT nothing" : sql);
    },
  });
  await release.provision(load, host);
  await released.sync();
  return released;
}

async function createQuietTables(pipe) {
  await pipe.postgres("CREATE TYPE mood AS ENUM ('fine')");
  for (const table of QUIET)
    await pipe.postgres(
      `CREATE TABLE ${table} (id int PRIMARY KEY, v text, m mood); INSERT INTO ${table} VALUES (1, 'first', 'fine')`,
    );
}

/** A row that is copied again gets another version. */
const versionsOf = (pipe, tables) =>
  Promise.all(tables.map(async (name) => [name, ...(await lines(pipe, `SELECT min(_version) FROM ${name}`))]));

/** Leaves parked changes, a pending ALTER, half a copy and a queued segment. Returns the rows that were copied. */
async function interrupt(pipe, released) {
  await pipe.clickhouse("ALTER TABLE parked ADD CONSTRAINT closed CHECK id < 0");
  released.refuse("RENAME COLUMN");
  await pipe.postgres(`INSERT INTO parked VALUES (2, 'parked'); ALTER TABLE altered RENAME v TO w; ${BIG}`);
  await released.batch();
  const copied = await released.copySome();
  expect([copied > 0, copied < BIG_ROWS / 2]).toEqual([true, true]);
  await pipe.postgres("INSERT INTO queued VALUES (2, 'queued'); ALTER TABLE queued ADD n int DEFAULT 7");
  await released.poll();
  await pipe.clickhouse("ALTER TABLE parked DROP CONSTRAINT closed");
  return copied;
}

const copiedRowsOf = async (user, name) => (await user.status()).tables.find(({ table }) => table === name).copy.rows;

const CAUGHT_UP = { problems: [], waiting: [] };

test("a pipe that the format 1 release left in mid-flight carries on with no new copy", async () => {
  leaveCheckout();
  // That release has no embedded store.
  const pipe = await newAwsPipe();
  await createQuietTables(pipe);
  const released = await setUpReleased(FORMAT_1_RELEASE, pipe);
  const before = await versionsOf(pipe, QUIET);
  const copied = await interrupt(pipe, released);

  const { aws } = released.runtime;
  const { replicas } = (await aws.sync.read()).body;
  expect(Object.fromEntries(replicas.map((replica) => [replica.target, replica]))).toMatchObject({
    parked: { parked: {} },
    altered: { table: { pending: [{}] } },
    big: { copies: [{}] },
  });
  expect(await aws.queue.depth()).toBeGreaterThan(0);

  // It stored nothing about which databases are its own.
  const [other, user] = [await newPipe(), asCommands(pipe, { settings: {} })];
  for (const url of [
    { postgresUrl: other.env.WALHOUSE_POSTGRES_URL },
    { clickhouseUrl: other.env.WALHOUSE_CLICKHOUSE_URL },
  ])
    await expect(asCommands(pipe, { settings: {}, ...url }).teardown()).rejects.toMatchObject({
      code: "DATABASE_MISMATCH",
    });

  expect(await copiedRowsOf(user, "public.big")).toBe(copied);
  expect(await user.sync()).toEqual(CAUGHT_UP);
  await expectEqual(pipe);
  expect(await refreshesOf(user)).toEqual([]);
  expect(await versionsOf(pipe, QUIET)).toEqual(before);
  expect(pipe.metrics).toMatchObject({ Gaps: 0, Rows: BIG_ROWS - copied + 2 });
  await expect(aws.sync.head()).rejects.toMatchObject({ code: "FORMAT_UNKNOWN" });
});

const SETTINGS = {
  tables: ["public.*", "side.users", "side.totals"],
  keyless: "replicate",
  overrides: { "side.users": { exclude: ["ssn"] } },
};

const MORE_TABLES = `
  CREATE TABLE events (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
  CREATE TABLE events_old PARTITION OF events FOR VALUES FROM (0) TO (10);
  CREATE TABLE events_new PARTITION OF events FOR VALUES FROM (10) TO (20);
  INSERT INTO events VALUES (1, 'retained'), (11, 'live');
  CREATE TABLE rebuilt (id int PRIMARY KEY, v text); INSERT INTO rebuilt VALUES (1, 'first'), (2, 'second');
  CREATE TABLE log (id int, v text); INSERT INTO log VALUES (1, 'first');
  CREATE TABLE reloaded (id int, v text); INSERT INTO reloaded VALUES (1, 'first');
  CREATE TABLE gone (id int PRIMARY KEY); INSERT INTO gone VALUES (1);
  CREATE SCHEMA side;
  CREATE TABLE side.users (id int PRIMARY KEY, ssn text); INSERT INTO side.users VALUES (1, 'withheld');
  CREATE MATERIALIZED VIEW side.totals AS SELECT 1 AS id`;

const UNTOUCHED = [...QUIET, "events", "log", "gone", "side_users", "side_totals"];

test.for([
  ["the embedded store", newPipe],
  ["the AWS stores", newAwsPipe],
])("a pipe that the format 2 release left in mid-flight on %s carries on with no new copy", async ([store, open]) => {
  leaveCheckout();
  const pipe = await open(SETTINGS);
  await createQuietTables(pipe);
  await pipe.postgres(MORE_TABLES);
  const released = await setUpReleased(FORMAT_2_RELEASE, pipe);
  await pipe.postgres("DROP TABLE events_old, gone; ALTER TABLE side.users RENAME ssn TO tax_id");
  await released.sync();
  const before = await versionsOf(pipe, UNTOUCHED);

  // Three new tables have been read in full, and have yet to take over: with additions, with retained rows, with no key.
  await pipe.clickhouse(
    "ALTER TABLE rebuilt ADD COLUMN loud String MATERIALIZED upper(ifNull(v, '')), ADD INDEX by_v v TYPE bloom_filter",
  );
  await pipe.postgres(
    "ALTER TABLE rebuilt ALTER id TYPE bigint; ALTER TABLE events RENAME id TO n; ALTER TABLE reloaded ALTER id TYPE bigint",
  );
  await released.batch();
  await released.copyAll();
  released.refuse("EXCHANGE");
  const copied = await interrupt(pipe, released);
  await pipe.postgres("INSERT INTO log VALUES (2, 'queued'); INSERT INTO side.users VALUES (2, 'withheld')");
  await released.poll();

  const { state, stores } = released.runtime;
  const { entries } = await state.sync.read((summaries) => summaries.keys());
  const underWay = { phase: { target: { predecessor: {}, currentName: expect.stringMatching(/^_walhouse_/) } } };
  expect(Object.fromEntries(entries.values().map((replica) => [replica.targetName, replica]))).toMatchObject({
    parked: { parked: {} },
    altered: { phase: { target: { pendingAlters: [{}] } } },
    big: { phase: { kind: "copying" } },
    rebuilt: underWay,
    reloaded: underWay,
    events: { ...underWay, retained: [{}] },
    log: { keyless: { appends: true } },
    side_totals: { keyless: { appends: false } },
    gone: { phase: { kind: "stopped" } },
  });
  expect(await stores.queue.depth()).toBeGreaterThan(0);

  // No settings are stored yet, and neither a missing file nor a stale one may stand in for them.
  const [user, withNoFile] = [asCommands(pipe, { settings: SETTINGS }), asCommands(pipe)];
  await expect(withNoFile.sync()).rejects.toMatchObject({ code: "SETTINGS_UNKNOWN" });
  await expect(asCommands(pipe, { settings: { ...SETTINGS, overrides: {} } }).sync()).rejects.toMatchObject({
    code: "EXCLUSION_LIFTED",
    message: expect.stringContaining("tax_id"),
  });

  const refreshes = await refreshesOf(user);
  expect(refreshes.map((line) => line.split(":")[0])).toEqual(["public.events", "public.rebuilt", "public.reloaded"]);
  expect(await copiedRowsOf(user, "public.big")).toBe(copied);
  expect(await user.sync()).toEqual(CAUGHT_UP);
  expect(pipe.metrics).toMatchObject({ Gaps: 0, Refreshes: 0, Rows: BIG_ROWS - copied + 4 });

  // On the local stack's AWS stores, only a file can name the pipe.
  const later = store === "the embedded store" ? withNoFile : user;
  await pipe.postgres("INSERT INTO side.users VALUES (3, 'withheld'); INSERT INTO rebuilt VALUES (3, 'third')");
  expect(await later.sync()).toEqual(CAUGHT_UP);

  await expectEqual(pipe, "", { events: [["1", "retained"]] });
  expect(await refreshesOf(later)).toEqual(refreshes);
  expect(await versionsOf(pipe, UNTOUCHED)).toEqual(before);
  expect(await lines(pipe, "SELECT loud FROM rebuilt ORDER BY id")).toEqual(["FIRST", "SECOND", "THIRD"]);
  expect(
    await lines(
      pipe,
      "SELECT name FROM system.data_skipping_indices WHERE database = currentDatabase() AND name = 'by_v'",
    ),
  ).toEqual(["by_v"]);
  expect(await lines(pipe, "SELECT * EXCEPT '^_' FROM side_users ORDER BY id")).toEqual(["1", "2", "3"]);
  expect(
    await lines(pipe, "SELECT name FROM system.tables WHERE database = currentDatabase() AND name LIKE '\\_walhouse%'"),
  ).toEqual([]);
  const { tables } = await later.status();
  expect(tables.filter(({ state }) => state !== "streaming")).toMatchObject([
    { table: "public.gone", state: "stopped" },
  ]);
  expect(tables.flatMap(({ keyless }) => keyless?.reloads ?? [])).toEqual([0, 0, 0]);
  await expect(state.sync.head()).rejects.toMatchObject({ code: "FORMAT_UNKNOWN" });

  await later.upgrade();
  await pipe.postgres("UPDATE altered SET w = 'behind a view'");
  expect(await later.sync()).toEqual(CAUGHT_UP);
  await expectEqual({ ...pipe, clickhouse: (sql) => clickhouse(pipe.clickhouseUrl, sql) }, "", {
    events: [["1", "retained"]],
  });
  expect(await refreshesOf(later)).toEqual(refreshes);
});

test("a pipe that never had a settings file carries on without one, unless a table hints that it had", async () => {
  leaveCheckout();
  const pipe = await newPipe({ name: "walhouse" });
  await createQuietTables(pipe);
  const released = await setUpReleased(FORMAT_2_RELEASE, pipe);
  const before = await versionsOf(pipe, QUIET);
  await using upgraded = createPipe({ env: { ...pipe.env, WALHOUSE_CONFIG: "" } });

  // To the state, a table that `tables` leaves out looks just like this one.
  await pipe.postgres("CREATE TABLE secrets (id int PRIMARY KEY)");
  await expect(upgraded.sync()).rejects.toMatchObject({
    code: "SETTINGS_UNKNOWN",
    message: expect.stringContaining("secrets"),
  });
  await pipe.postgres("DROP TABLE secrets");

  await interrupt(pipe, released);
  expect(await upgraded.sync()).toEqual(CAUGHT_UP);
  await expectEqual(pipe);
  expect([await refreshesOf(upgraded), await versionsOf(pipe, QUIET)]).toEqual([[], before]);
});

test("upgrade can fail at any statement and be repeated, and a reader of a user's view never sees an error", async () => {
  leaveCheckout();
  const pipe = await newPipe();
  await pipe.postgres(
    "CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (LIKE a INCLUDING ALL); CREATE TABLE fed (LIKE a INCLUDING ALL); INSERT INTO a VALUES (1, 0), (2, 0)",
  );
  await setUpReleased(FORMAT_2_RELEASE, pipe);
  const plainly = (sql) => clickhouse(pipe.clickhouseUrl, sql);
  await plainly("CREATE VIEW mine AS SELECT count() AS rows FROM a FINAL WHERE _is_deleted = 0");
  await plainly("CREATE MATERIALIZED VIEW feed ENGINE = Log AS SELECT id FROM fed");
  const user = asCommands(pipe, { settings: {} });
  await pipe.postgres("UPDATE a SET n = 1");
  expect(await user.sync()).toEqual(CAUGHT_UP);

  const seen = new Set();
  const look = () =>
    plainly("SELECT * FROM mine")
      .then(String, (error) => error.message)
      .then((answer) => seen.add(answer));
  let reading = true;
  const reader = (async () => {
    // oxlint-disable-next-line no-unmodified-loop-condition
    while (reading) await look();
  })();
  let left = 0;
  const stop = interceptCalls(async ({ service, text }, proceed) => {
    if (service !== "clickhouse" || /^\s*(SELECT|DESCRIBE)/.test(text)) return proceed();
    if (left < 0) throw new Error("killed");
    const result = await proceed();
    await look();
    if (--left < 0) throw new Error("killed");
    return result;
  });
  let [report, tries] = [undefined, 0];
  while (!report && tries < 20) {
    left = tries++;
    report = await user.upgrade().catch((error) => (/killed/.test(error.message) ? undefined : Promise.reject(error)));
  }
  stop();
  await pipe.postgres("UPDATE a SET n = 2; INSERT INTO fed VALUES (1)");
  expect(await user.sync()).toEqual(CAUGHT_UP);
  reading = false;
  await reader;

  expect([tries > 2, [...seen]]).toEqual([true, ["2"]]);
  expect(report.left).toEqual([{ table: "fed", reason: expect.stringContaining("feed") }]);
  expect(await plainly("SELECT count(), sum(n) FROM a")).toEqual([["2", "4"]]);
  expect(
    await plainly("SELECT name FROM system.tables WHERE database = currentDatabase() AND engine = 'View' ORDER BY 1"),
  ).toEqual([["a"], ["b"], ["mine"]]);
  expect([await plainly("SELECT id FROM feed"), await refreshesOf(user)]).toEqual([[["1"]], []]);
});
