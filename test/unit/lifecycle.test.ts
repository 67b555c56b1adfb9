import { expect, test } from "vitest";
import { summarizeTable, workloadOf } from "../../packages/engine/table/blockers.ts";
import { syncedToMs } from "../../packages/engine/table/freshness.ts";
import { runningCopiesOf } from "../../packages/engine/table/table-state.ts";
import { replica as storedReplica } from "../../packages/state/formats/replica.ts";
import { decode, encode } from "../../packages/state/formats/schema.ts";
import { at, catalog, column, fc, leaf, reading } from "./support/fixtures.ts";
import { Table } from "./support/table.ts";

const PROBLEM = { code: "CLICKHOUSE_REJECTED", message: "no" };
const MISSED = { kind: "changes-missed", cause: "a test" };
const WIDER_KEY = reading([], { columns: [column(1, "id", "int8"), column(2, "v")], lastAttnum: 2 });
const partitioned = (...oids) => reading(undefined, { partitioned: true, leaves: oids.map((oid) => leaf(oid)) });

test("a first copy starts at the cursor, and ends only when the stream has passed its last read", () => {
  const table = new Table().follow().reconcile();
  expect(table.on({ kind: "stream-reached" }, 100).phase.copy.version).toBeUndefined();
  const { id, version } = table.advance().phase.copy;
  expect([version, table.replica.floor, table.effects.at(-1)]).toEqual([at(10_000), at(10_000), { kind: "wake-copy" }]);

  const report = { kind: "copy-reported", jobId: id, progress: { rows: 5, unfit: { 2: 1 }, endedAt: at(20_000) } };
  expect(table.on(report, 19_999).state).toBe("copying");
  expect(table.on(report, 20_000).state).toBe("catching-up");
  expect(table.phase.target).toMatchObject({ filled: false, sweep: { below: version } });
  expect(table.reconcile()).toMatchObject({ state: "streaming", replica: { unfit: { 2: 1 } } });
});

test("an added column is one fenced ALTER, and no copy", () => {
  const table = Table.streaming();
  const { fence } = table.phase.target;
  table.follow(reading([column(2, "v"), column(3, "w")]));
  expect(table.phase).toMatchObject({
    kind: "streaming",
    target: {
      pendingAlters: [
        { from: fence, to: table.phase.target.fence, commands: ["ADD COLUMN `w` Nullable(Int32) AFTER `v`"] },
      ],
    },
  });
  expect(table.effects).toContainEqual({ kind: "count", metric: "SchemaChanges", value: 1 });
});

test.for([
  ["auto", "copying"],
  ["manual", "needs-refresh"],
])("with %s refreshes, missed changes lead to %s", ([refresh, state]) => {
  expect(Table.streaming({ refresh }).on(MISSED).follow().state).toBe(state);
});

test("under manual refreshes, a copy that is under way starts again without being asked", () => {
  const table = new Table({ refresh: "manual" }).follow().reconcile().advance();
  const first = table.phase.copy;
  const { copy } = table.on(MISSED).follow().phase;
  expect([copy.id === first.id, copy.notBefore > first.version]).toEqual([false, true]);
});

test("a retyped key waits to be asked, and is then rebuilt in a new table", () => {
  const table = Table.streaming({ refresh: "manual" }).follow(WIDER_KEY);
  expect(table.phase).toMatchObject({ kind: "needs-rebuild", target: { currentName: "t" } });
  const request = { kind: "refresh-requested", id: "r1", intact: true };
  expect(table.on(request).follow().phase.target).toMatchObject({ pendingNames: ["t"], filled: false });
  expect(table.finishCopies().on(request).state).toBe("streaming");
});

test("a TRUNCATE ends the copy that it overtakes", () => {
  const table = new Table()
    .follow()
    .reconcile()
    .advance()
    .write({ truncatedAt: at(10_500) });
  expect(table.phase).toMatchObject({ kind: "streaming", target: { sweep: { below: at(10_500) } } });
  expect(table.reconcile().phase.target.filled).toBe(true);
});

test("a parked TRUNCATE spares the copy of a partition that began after it", () => {
  const table = Table.streaming({}, partitioned(5)).follow(partitioned(5, 6)).advance();
  expect(table.write({ truncatedAt: at(15_000) }).phase.partitionCopies).toMatchObject([{ leaves: [6] }]);
});

test("the wait doubles with each failure, up to 15 minutes, and a retry that succeeds ends the pause", () => {
  const table = Table.streaming();
  const waits = Array.from(
    { length: 11 },
    () => table.on({ kind: "failed", problem: PROBLEM }).replica.health.retry.retryAtMs / 1000,
  );
  expect(waits).toEqual([2, 4, 8, 16, 32, 64, 128, 256, 512, 900, 900]);
  expect(table.on({ kind: "work-done" }).state).toBe("paused");
  expect(table.on({ kind: "retry-due" }).state).toBe("paused");
  expect(table.on({ kind: "work-done" }).state).toBe("streaming");
});

test("an override that cannot work pauses the table", () => {
  const { replica } = new Table({ overrides: { t: { exclude: ["id"] } } }).follow();
  expect(replica).toMatchObject({
    phase: { kind: "new" },
    health: { retry: { problem: { code: "OVERRIDE_INVALID" } } },
  });
});

test.for([
  [300, "streaming"],
  [250, "needs-refresh"],
])("parked changes up to 300 that are found up to %i lead to %s", ([found, state]) => {
  const table = Table.streaming().on({ kind: "changes-parked", from: at(200), to: at(300) });
  expect(table.on({ kind: "parked-applied", to: at(found) }).on({ kind: "parked-exhausted" }).state).toBe(state);
});

test("a table that is gone keeps its rows, or is forgotten if it never had a ClickHouse table", () => {
  const gone = { kind: "source-gone", reason: "dropped", stillSelected: false, exclude: [] };
  expect(Table.streaming().on(gone).phase).toMatchObject({ kind: "stopped", target: { currentName: "t" } });
  expect(new Table().follow().on(gone).replica).toBeUndefined();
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
  expect([syncedToMs(table.replica, table.cursor), workloadOf([table.replica], "auto").staleSinceMs]).toEqual([
    complete,
    complete,
  ]);
  expect(syncedToMs(table.finishCopies().replica, table.cursor)).toBe(table.cursor);
  expect(syncedToMs(new Table().follow().replica, 5)).toBeNull();
});

test("in another database, columns are matched by name", () => {
  const table = Table.streaming({}, reading([column(3, "gone"), column(4, "v")]));
  const [source] = catalog()([reading([column(2, "v")], { oid: 9 })]);
  table.on({ kind: "source-replaced", oid: 9, source }).on({ kind: "source-read", source, defaults: new Map() });
  expect(table.replica).toMatchObject({ oid: 9, phase: { kind: "copying" } });
  expect(table.phase.target.layout.columns.map(({ name, dropped }) => [name, dropped])).toEqual([
    ["id", false],
    ["v", false],
    ["gone", true],
  ]);
});

/** Each does one thing that batch-sync may do at any time. */
const ACTIONS = {
  follow: (table) => table.follow(),
  migrate: (table, n) => table.follow(reading([column(2, `v${n % 3}`, "int4", { xmin: String(n) })])),
  rekey: (table, n) => table.follow({ ...WIDER_KEY, keyId: n }),
  attach: (table, n) => table.follow(partitioned(5, 6 + n)),
  miss: (table) => table.on(MISSED),
  ask: (table, n) => table.on({ kind: "refresh-requested", id: String(n), intact: n % 2 === 0 }),
  truncate: (table) => table.phase.kind !== "needs-rebuild" && table.write({ truncatedAt: at(++table.cursor) }),
  leave: (table) => table.reconcile().on({ kind: "source-gone", reason: "left out", stillSelected: true, exclude: [] }),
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
        const before = table.replica;
        ACTIONS[action](table, n);
        property(table, before);
      }
    }),
  );
}

test("pending ALTERs always chain up to the table's fence", async () => {
  await always(({ phase: { target } }) => {
    const fences = [...target.pendingAlters.map(({ from }) => from), target.fence];
    expect(target.pendingAlters.map(({ to }) => to)).toEqual(fences.slice(1));
  });
});

test("a whole copy always outranks the floor and every copy before it", async () => {
  await always(({ phase }, before) => {
    if (phase.kind !== "copying" || phase.copy.id === before.phase.copy?.id) return;
    const versions = [before.floor, ...runningCopiesOf(before).map(({ version }) => version)];
    expect(versions.filter((version) => version >= phase.copy.notBefore)).toEqual([]);
  });
});

test("a table that is not loaded for being inactive has no work, and is filled if it streams", async () => {
  await always(({ replica, settings, state, phase }) => {
    if (summarizeTable(replica).activity === "active") return;
    expect(workloadOf([replica], settings.refresh)).toEqual(workloadOf([], settings.refresh));
    expect([state, phase.target.filled]).toEqual(["streaming", true]);
  });
});

test("every state is stored and read back whole", async () => {
  await always(({ replica }) => expect(decode(storedReplica, encode(storedReplica, replica))).toEqual(replica));
});

test("from any state, a refresh that is asked for ends in streaming", async () => {
  await fc.assert(
    fc.property(histories, ({ refresh, actions }) => {
      const table = new Table({ refresh }).follow();
      for (const [action, n] of actions) ACTIONS[action](table, n);
      ACTIONS.recover(table).follow().on({ kind: "refresh-requested", id: "last", intact: true }).follow();
      expect(table.finishCopies()).toMatchObject({ state: "streaming", phase: { target: { filled: true } } });
    }),
  );
});
