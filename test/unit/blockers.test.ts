import { expect, test } from "vitest";
import { because } from "../../packages/engine/catalog/reasons.ts";
import { blockersOf, conditionOf, workloadOf } from "../../packages/engine/table/blockers.ts";
import { at, column, partition, snapshot } from "./support/fixtures.ts";
import { Table } from "./support/table.ts";

const PROBLEM = { code: "CLICKHOUSE_REJECTED", message: "no" };
const FAILED = { kind: "failed", problem: PROBLEM };
const MISSED = { kind: "rows-in-doubt", reason: because("changes-missed", "a gap") };
const PARKED = { kind: "changes-parked", from: at(200), to: at(300) };
const RETRY = { problem: PROBLEM, attempts: 1, retryAtMs: 2000 };

const gone = (stillSelected) => ({ kind: "source-gone", reason: "dropped", stillSelected, rules: { exclude: [] } });
const copying = () => new Table().follow().reconcile().advance();
const altered = () => Table.streaming().follow(snapshot([column(2, "v"), column(3, "w")]));
const renamed = () => Table.streaming().follow(snapshot(undefined, { name: "u" }));
const manual = () => Table.streaming({ refresh: "manual" });

/** Two partitions by hash, whose rows cannot be told apart. One has left, and its rows are retained. */
function retainingInexactly() {
  const hashed = (...oids) =>
    snapshot(undefined, {
      partitioned: true,
      partitions: oids.map((oid) => partition(oid, { bounds: [], exact: false })),
    });
  return Table.streaming({}, hashed(5, 6)).follow(hashed(6));
}

function failingCopy() {
  const table = copying();
  return table.report(table.backfill.id, { retry: RETRY });
}

// Each row gives the state, what the table waits for, and which of `busy`, `paused` and `needsRefresh` are set.
test.for([
  ["is equal to Postgres", () => Table.streaming(), "streaming", undefined, []],
  ["has had no batch", () => new Table(), "waiting", /first batch/, []],
  ["is being copied", copying, "copying", /its copy/, ["busy"]],
  ["has a copy that fails", failingCopy, "paused", /retry of its copy/, ["paused"]],
  ["is owed an ALTER", altered, "catching-up", /an ALTER/, ["busy"]],
  ["is owed an ALTER that failed", () => altered().on(FAILED), "paused", /CLICKHOUSE_REJECTED/, ["paused"]],
  ["is owed its name", renamed, "catching-up", /its name/, ["busy"]],
  [
    "is kept from its name",
    () => renamed().on({ kind: "target-found", name: "t__versions" }),
    "waiting",
    /named t .* not u/,
    [],
  ],
  ["is owed a sweep", () => Table.streaming().write({ truncatedAt: at(30_000) }), "catching-up", /ALTER/, ["busy"]],
  ["has parked changes", () => Table.streaming().on(PARKED), "catching-up", /parked/, ["busy"]],
  ["has missed changes", () => Table.streaming().on(MISSED), "copying", /^a refresh$/, ["busy"]],
  [
    "is paused before its refresh",
    () => Table.streaming().on(MISSED).on(FAILED),
    "paused",
    /retry/,
    ["paused", "needsRefresh"],
  ],
  ["must be asked to refresh", () => manual().on(MISSED), "needs-refresh", /^a refresh$/, ["needsRefresh"]],
  [
    "would lose retained rows",
    () => retainingInexactly().on(MISSED),
    "needs-refresh",
    /retained rows/,
    ["needsRefresh"],
  ],
  [
    "is paused, and needs a refresh",
    () => manual().on(MISSED).on(FAILED),
    "paused",
    /retry/,
    ["paused", "needsRefresh"],
  ],
  ["is due a routine copy", () => manual().on({ kind: "difference-found" }), "copying", /a refresh/, ["busy"]],
  [
    "has rows out of reach",
    () => Table.streaming({}, snapshot(undefined, { missingRows: "shards" })),
    "incomplete",
    /shards/,
    [],
  ],
  ["was dropped", () => Table.streaming().on(gone(false)), "stopped", undefined, []],
  ["is selected, and left out", () => Table.streaming().on(gone(true)), "stopped", /replicated again/, ["paused"]],
])("the condition of a table that %s", ([, make, state, waitsFor, flags]) => {
  const { condition } = make();
  expect([
    condition.state,
    condition.waitsFor,
    ["busy", "paused", "needsRefresh"].filter((flag) => condition[flag]),
  ]).toEqual([state, waitsFor && expect.stringMatching(waitsFor), flags]);
});

test.for([
  ["nothing yet", undefined, "copying", /^its copy$/],
  [
    "an open transaction",
    { writers: [{ pid: 7, gid: null, database: "app" }] },
    "copying",
    /process 7 in database app/,
  ],
  ["a failure", { retry: RETRY }, "paused", /retry after CLICKHOUSE_REJECTED/],
  ["its end", { endedAt: at(20_000) }, "copying", /the next batch/],
])("a copy that has reported %s says so before batch-sync has heard of it", ([, report, state, waitsFor]) => {
  const { now, context, backfill } = copying();
  const progress = new Map(report ? [[backfill.id, Object.assign({ rows: 0, unfit: {} }, report)]] : []);
  expect(conditionOf(now, context, progress)).toMatchObject({ state, waitsFor: expect.stringMatching(waitsFor) });
});

test("blockers come in the order in which they matter", () => {
  const { now, context } = altered().on(PARKED).on(MISSED).on(FAILED);
  expect(blockersOf(now, context).map(({ state }) => state)).toEqual([
    "paused",
    "needs-refresh",
    "catching-up",
    "catching-up",
  ]);
});

test("the workload counts the tables' conditions, and is due with the first of them", () => {
  const tables = [
    Table.streaming(),
    Table.streaming().on(FAILED).on(FAILED),
    Table.streaming().on(FAILED),
    manual().on(MISSED),
  ];
  expect(
    workloadOf(
      tables.map(({ now }) => now),
      manual().context,
    ),
  ).toMatchObject({
    busy: false,
    copying: false,
    retryAtMs: 2000,
    pausedTables: 2,
    refreshesNeeded: 1,
  });
});
