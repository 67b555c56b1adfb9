import { expect, test } from "vitest";
import { walhouse } from "../../support/cli.ts";
import { begin, expectSame, lines } from "../../support/expectations.ts";
import { newAwsPipe } from "../../support/new-pipe.ts";

const LEDGER =
  "CREATE TABLE ledger (id int PRIMARY KEY, memo text); INSERT INTO ledger SELECT n, 'm' || n FROM generate_series(1, 900) n";
const ok = (pattern) => ({ code: 0, output: expect.stringMatching(pattern) });
const fails = (pattern) => ({ code: 1, output: expect.stringMatching(pattern) });

test("check, setup, sync, status and teardown, in the order a user meets them", async () => {
  const pipe = await newAwsPipe({ keyless: "skip" });
  await pipe.postgres(`${LEDGER}; CREATE TABLE trail (line text)`);
  expect(await walhouse(pipe.env, "status")).toMatchObject(fails(/walhouse setup.*NOT_SET_UP/));
  expect(await walhouse(pipe.env, "check")).toMatchObject(
    ok(/wal_level is logical[^]*trail is left out[^]*ADD PRIMARY KEY[^]*Ready/),
  );
  expect(await walhouse(pipe.env, "setup")).toMatchObject(
    ok(/trail is left out: it has no usable key[^]*set up for public.ledger/),
  );
  expect(await walhouse(pipe.env, "sync")).toMatchObject(ok(/Copied 900 rows[^]*Caught up/));
  expect(await walhouse(pipe.env, "setup")).toMatchObject({ code: 0 });
  expect(await walhouse(pipe.env, "status")).toMatchObject(ok(/lag \d+ s.*\nstreaming +public.ledger/));
  expect(JSON.parse((await walhouse(pipe.env, "status", "--json")).stdout)).toEqual({
    name: pipe.name,
    paused: false,
    lagSeconds: expect.any(Number),
    slotBytes: expect.any(Number),
    queueDepth: expect.any(Number),
    queueSeconds: expect.any(Number),
    polledAt: expect.any(String),
    heartbeatAt: null,
    lastGap: null,
    health: { healthy: false, failing: [expect.objectContaining({ rule: "left-out-table" })], unchecked: [] },
    targetProblem: null,
    sourceProblem: null,
    longTransaction: expect.toBeOneOf([null, expect.any(Object)]),
    refusedWrites: [],
    brokenViews: [],
    errors: [],
    tables: [
      {
        table: "public.ledger",
        target: "ledger",
        state: "streaming",
        syncedTo: expect.stringMatching(/^\d{4}-.*Z$/),
        verifiedAt: null,
        staleSince: null,
        repairedRows: 0,
        repairedAt: null,
        erasingSince: null,
        waitsFor: null,
        problem: null,
        copy: null,
        refreshNeeded: null,
        unfitValues: {},
        notes: [],
        replication: "key",
        keyless: null,
        history: [
          { at: expect.any(String), changes: [], ddl: [expect.stringMatching(/^CREATE TABLE/)], refresh: "first copy" },
        ],
      },
    ],
    leftOut: [{ table: "public.trail", reason: "it has no usable key", fix: expect.any(String) }],
  });

  expect(await walhouse(pipe.env, "teardown")).toMatchObject(fails(/Nothing was dropped/));
  expect(await walhouse(pipe.env, "teardown", "--yes")).toMatchObject({ code: 0 });
  expect((await pipe.host.services.stores.state.ids()).sort()).toEqual(["control", "spare#control"]);
  expect(await pipe.host.call("poller", {})).toEqual({ outcome: "torn-down" });
  expect(
    await pipe.postgres(
      `SELECT slot_name FROM pg_replication_slots WHERE slot_name = '${pipe.slot}' UNION SELECT pubname FROM pg_publication`,
    ),
  ).toEqual([]);
  await pipe.postgres("DELETE FROM ledger WHERE id > 1");
  expect(await lines(pipe, "SELECT count() FROM ledger")).toEqual(["900"]);
  await pipe.setup();
  await expectSame(pipe, "SELECT id, memo FROM ledger");
});

test("verify names the key that differs, and refresh mends it", async () => {
  const pipe = await newAwsPipe();
  await begin(pipe, LEDGER);
  await pipe.clickhouse(
    "ALTER TABLE ledger__versions UPDATE memo = 'forged' WHERE id = 617 SETTINGS mutations_sync = 2",
  );
  expect(await walhouse(pipe.env, "verify")).toMatchObject(
    fails(/public.ledger differs[^]*key \(617\) differs in memo/),
  );
  expect(await walhouse(pipe.env, "refresh", "legder")).toMatchObject(fails(/legder is not a replicated table/));
  expect(await walhouse(pipe.env, "refresh", "ledger")).toMatchObject({ code: 0 });
  expect(await walhouse(pipe.env, "verify", "public.ledger")).toMatchObject(ok(/is equal \(900 rows\)/));
});

test("pause holds changes on the queue until resume", async () => {
  const pipe = await newAwsPipe();
  await begin(pipe, LEDGER);
  await walhouse(pipe.env, "pause");
  await pipe.postgres("DELETE FROM ledger WHERE id > 1");
  expect(await walhouse(pipe.env, "sync")).toMatchObject(fails(/walhouse resume/));
  expect(await pipe.status()).toMatchObject({ paused: true, queueDepth: 1 });
  await walhouse(pipe.env, "resume");
  await pipe.sync();
  await expectSame(pipe, "SELECT id FROM ledger");
});

test("sync fails naming a paused table, with no row contents", async () => {
  const pipe = await newAwsPipe();
  await begin(pipe, LEDGER);
  await pipe.clickhouse("ALTER TABLE ledger__versions ADD CONSTRAINT brief CHECK length(memo) < 5");
  await pipe.postgres("INSERT INTO ledger VALUES (0, 'confidential')");
  const result = await walhouse(pipe.env, "sync");
  expect(result).toMatchObject(fails(/public.ledger is paused.*`brief` is violated/));
  expect(result.output + JSON.stringify(await pipe.status())).not.toContain("confidential");
});
