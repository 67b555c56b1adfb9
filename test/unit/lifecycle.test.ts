import { expect, test } from "vitest";
import { parseStored, printStored } from "../../packages/common/stored.ts";
import { because } from "../../packages/engine/catalog/reasons.ts";
import { syncedToMs, workloadOf } from "../../packages/engine/table/blockers.ts";
import { backfillsIn, summarizeTable, tableState } from "../../packages/engine/table/table-state.ts";
import { at, catalog, column, fc, partition, snapshot } from "./support/fixtures.ts";
import { Table } from "./support/table.ts";

const PROBLEM = { code: "CLICKHOUSE_REJECTED", message: "no" };
const MISSED = { kind: "rows-in-doubt", reason: because("changes-missed", "a gap") };
const WIDER_KEY = snapshot([], { columns: [column(1, "id", "int8"), column(2, "v")], lastAttnum: 2 });
const partitioned = (...oids) =>
  snapshot(undefined, { partitioned: true, partitions: oids.map((oid) => partition(oid)) });

test("a first copy starts at the cursor, and ends only when the stream has passed its last read", () => {
  const table = new Table().follow().reconcile();
  expect(table.on({ kind: "stream-reached" }, 100).backfill.stage.kind).toBe("queued");
  const { id, stage } = table.advance().backfill;
  expect([stage.version, table.now.minVersion, table.effects.at(-1)]).toEqual([
    at(10_000),
    at(10_000),
    { kind: "wake-copy" },
  ]);

  const progress = { unfit: { 2: 1 }, endedAt: at(20_000) };
  expect(table.report(id, progress, 19_999).state).toBe("copying");
  expect(table.report(id, progress, 20_000).state).toBe("catching-up");
  expect([table.target.filled, table.pending("sweep")]).toMatchObject([false, [{ below: stage.version }]]);
  expect(table.reconcile()).toMatchObject({ state: "streaming", now: { unfit: { 2: 1 } } });
});

test("an added column is one fenced ALTER and no copy, and is logged only when it is done", () => {
  const table = Table.streaming();
  const { fence } = table.target;
  table.follow(snapshot([column(2, "v"), column(3, "w")]));
  expect([table.now.backfills, table.effects, table.target.pending]).toMatchObject([
    [],
    [],
    [{ from: fence, to: table.target.fence, commands: ["ADD COLUMN `w` Nullable(Int32) AFTER `v`"] }],
  ]);
  expect(table.reconcile().effects).toContainEqual({ kind: "count", metric: "SchemaChanges", value: 1 });
  expect(table.now.log.at(-1).changes).toEqual(["column w added"]);
});

test.for([
  ["auto", "copying"],
  ["manual", "needs-refresh"],
])("with %s refreshes, missed changes lead to %s", ([refresh, state]) => {
  expect(Table.streaming({ refresh }).on(MISSED).follow().state).toBe(state);
});

test("under manual refreshes, a copy that is under way starts again without being asked", () => {
  const table = new Table({ refresh: "manual" }).follow().reconcile().advance();
  const first = table.backfill;
  const { id, stage } = table.on(MISSED).follow().backfill;
  expect([id === first.id, stage.notBefore > first.stage.version]).toEqual([false, true]);
});

test("a retyped key waits to be asked, and is then rebuilt in a new table", () => {
  const table = Table.streaming({ refresh: "manual" }).follow(WIDER_KEY);
  expect([table.backfill.stage, table.target]).toMatchObject([
    { kind: "wanted", rebuild: true },
    { currentName: "t__versions" },
  ]);
  const request = { kind: "refresh-requested", id: "r1", intact: true };
  expect(table.on(request).follow().target).toMatchObject({
    pending: [{ kind: "create" }, { names: ["t"] }],
    filled: false,
  });
  expect(table.finishCopies().on(request).state).toBe("streaming");
});

test("a TRUNCATE ends the copy that it overtakes", () => {
  const table = new Table()
    .follow()
    .reconcile()
    .advance()
    .write({ truncatedAt: at(10_500) });
  expect([table.now.backfills, table.pending("sweep")]).toMatchObject([[], [{ below: at(10_500) }]]);
  expect(table.reconcile().target.filled).toBe(true);
});

test("a parked TRUNCATE spares the copy of a partition that began after it", () => {
  const table = Table.streaming({}, partitioned(5)).follow(partitioned(5, 6)).advance();
  expect(table.write({ truncatedAt: at(15_000) }).now.backfills).toMatchObject([{ rows: { oids: [6] } }]);
});

test("the wait doubles with each failure, up to 15 minutes, and a retry that succeeds ends the pause", () => {
  const table = Table.streaming();
  const waits = Array.from(
    { length: 11 },
    () => table.on({ kind: "failed", problem: PROBLEM }).now.health.retry.retryAtMs / 1000,
  );
  expect(waits).toEqual([2, 4, 8, 16, 32, 64, 128, 256, 512, 900, 900]);
  expect(table.on({ kind: "work-done" }).state).toBe("paused");
  expect(table.on({ kind: "retry-due" }).state).toBe("paused");
  expect(table.on({ kind: "work-done" }).state).toBe("streaming");
});

test("an override that cannot work pauses the table", () => {
  const { target, condition } = new Table({ overrides: { t: { exclude: ["id"] } } }).follow();
  expect([target, condition.retry.problem.code]).toEqual([undefined, "OVERRIDE_INVALID"]);
});

test.for([
  [300, "streaming"],
  [250, "copying"],
])("parked changes up to 300 that are found up to %i lead to %s", ([found, state]) => {
  const table = Table.streaming().on({ kind: "changes-parked", from: at(200), to: at(300) });
  expect(table.on({ kind: "parked-applied", to: at(found) }).on({ kind: "parked-exhausted" }).state).toBe(state);
});

test("a table that is gone keeps its rows, or is forgotten if it never had a ClickHouse table", () => {
  const gone = { kind: "source-gone", reason: "dropped", stillSelected: false, rules: { exclude: [] } };
  expect(Table.streaming().on(gone)).toMatchObject({ state: "stopped", target: { currentName: "t__versions" } });
  expect(new Table().follow().on(gone).now).toBeUndefined();
});

test("a table keeps the time up to which it was complete, through any number of troubles", () => {
  const table = Table.streaming();
  const complete = table.cursor;
  table
    .on({ kind: "failed", problem: PROBLEM })
    .advance()
    .on(MISSED)
    .on({ kind: "retry-due" })
    .on({ kind: "work-done" })
    .follow()
    .advance();
  expect([
    syncedToMs(table.now, table.context, { timeMs: table.cursor }),
    workloadOf([table.now], table.context).staleSinceMs,
  ]).toEqual([complete, complete]);
  expect(syncedToMs(table.finishCopies().now, table.context, { timeMs: table.cursor })).toBe(table.cursor);
  expect(syncedToMs(new Table().follow().now, table.context, { timeMs: 5 })).toBeNull();
});

test("in another database, columns are matched by name", () => {
  const table = Table.streaming({}, snapshot([column(3, "gone"), column(4, "v")]));
  const [source] = catalog()([snapshot([column(2, "v")], { oid: 9 })]);
  table.on({ kind: "source-replaced", oid: 9, source }).on({ kind: "source-read", source, defaults: new Map() });
  expect([table.now.oid, table.state]).toEqual([9, "copying"]);
  expect(table.target.layout.columns.map(({ name, dropped }) => [name, dropped])).toEqual([
    ["id", false],
    ["v", false],
    ["gone", true],
  ]);
});

/** Each does one thing that batch-sync may do at any time. */
const ACTIONS = {
  follow: (table) => table.follow(),
  migrate: (table, n) => table.follow(snapshot([column(2, `v${n % 3}`, "int4", { xmin: String(n) })])),
  rekey: (table, n) => table.follow({ ...WIDER_KEY, keyId: n }),
  attach: (table, n) => table.follow(partitioned(5, 6 + n)),
  miss: (table) => table.on(MISSED),
  ask: (table, n) => table.on({ kind: "refresh-requested", id: String(n), intact: n % 2 === 0 }),
  truncate: (table) => table.write({ truncatedAt: at(++table.cursor) }),
  leave: (table) =>
    table.reconcile().on({ kind: "source-gone", reason: "left out", stillSelected: true, rules: { exclude: [] } }),
  fail: (table) => table.on({ kind: "failed", problem: PROBLEM }),
  recover: (table) => table.on({ kind: "retry-due" }).on({ kind: "work-done" }),
  advance: (table) => table.advance(),
  reconcile: (table) => table.reconcile(),
  finish: (table) => table.finishCopies(),
};

const histories = fc.record({
  refresh: fc.constantFrom("auto", "manual"),
  actions: fc.array(fc.tuple(fc.constantFrom(...Object.keys(ACTIONS)), fc.nat(9)), { minLength: 1, maxLength: 25 }),
});

/** Checks `property` after each action of many random histories. */
function always(property) {
  return fc.assert(
    fc.property(histories, ({ refresh, actions }) => {
      const table = new Table({ refresh }).follow();
      for (const [action, n] of actions) {
        const before = table.now;
        ACTIONS[action](table, n);
        property(table, before);
      }
    }),
  );
}

test("pending ALTERs always chain up to the table's fence", async () => {
  await always((table) => {
    const fences = [...table.pending("alter").map(({ from }) => from), table.target.fence];
    expect(table.pending("alter").map(({ to }) => to)).toEqual(fences.slice(1));
  });
});

test("a whole copy always outranks `minVersion` and every copy before it", async () => {
  await always(({ backfill }, before) => {
    if (backfill?.stage.kind !== "queued" || before.backfills.includes(backfill)) return;
    const versions = [before.minVersion, ...backfillsIn(before, "running").map(({ stage }) => stage.version)];
    expect(versions.filter((version) => version >= backfill.stage.notBefore)).toEqual([]);
  });
});

test("a table that is not loaded for being inactive has no work, and is filled if it streams", async () => {
  await always(({ now, context, state, target }) => {
    if (summarizeTable(now).activity === "active") return;
    expect(workloadOf([now], context)).toEqual(workloadOf([], context));
    expect([state, target.filled]).toEqual(["streaming", true]);
  });
});

test("every state is stored and read back whole", async () => {
  await always(({ now }) => expect(parseStored(tableState, printStored(tableState, now))).toEqual(now));
});

test("from any state, a refresh that is asked for ends in streaming", async () => {
  await fc.assert(
    fc.property(histories, ({ refresh, actions }) => {
      const table = new Table({ refresh }).follow();
      for (const [action, n] of actions) ACTIONS[action](table, n);
      ACTIONS.recover(table).follow().on({ kind: "refresh-requested", id: "last", intact: true }).follow();
      expect(table.finishCopies()).toMatchObject({ state: "streaming", target: { filled: true } });
    }),
  );
});
