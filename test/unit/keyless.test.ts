import { expect, test } from "vitest";
import { isBusy } from "../../packages/engine/table/blockers.ts";
import { syncedToMs } from "../../packages/engine/table/freshness.ts";
import { throttleAfterReload } from "../../packages/modes/reload/state.ts";
import { at, catalog, fc, leaf, reading } from "./support/fixtures.ts";
import { Table } from "./support/table.ts";

const log = (writes = 0, keyless = {}, more = {}) =>
  reading(undefined, {
    key: [],
    keyless: { reason: "it has no usable key", appends: true, countedSince: "boot", ...keyless },
    leaves: [leaf(1, { writes, ...more })],
  });

test.for([
  ["nothing", log(), log(), false],
  ["a counted update", log(), log(1), true],
  ["counters that went back", log(5), log(0), true],
  ["a crash", log(), log(0, { countedSince: "later" }), true],
  ["a new file of an appended table", log(), log(0, {}, { filenode: 9 }), false],
  ["a new file of a view", log(0, { appends: false }), log(0, { appends: false }, { filenode: 9 }), true],
])("whether %s marks a table as modified", ([, before, now, modified]) => {
  const read = catalog();
  read([before]);
  expect(read([now])[0].modifiedAt).toBe(modified ? at(200) : undefined);
});

test("however many tables are reloaded, and however long each takes, they get a fifth of the time together", async () => {
  await fc.assert(
    fc.property(fc.array(fc.integer({ min: 1, max: 600_000 }), { minLength: 1, maxLength: 50 }), (times) => {
      const shares = times.map((readMs) => readMs / (readMs + throttleAfterReload(readMs, times.length - 1)));
      expect(shares.reduce((sum, share) => sum + share)).toBeLessThanOrEqual(0.2 + 1e-9);
    }),
  );
});

test("a change during a reload lets it end, and the table is then as fresh as that reload", () => {
  const table = Table.streaming({}, log());
  const modified = (writes) => table.follow(log(writes), { revision: at(table.cursor + 1) });
  expect(modified(1).state).toBe("stale");
  const { copy, target } = table.advance().follow().reconcile().advance().phase;
  expect(target).toMatchObject({ filled: false, predecessor: { sameSource: "known" } });
  expect(modified(2).phase.copy).toEqual(copy);

  const read = { xid: 7, snapshot: "8:8:", timeMs: 99_000, readMs: 1000 };
  table
    .advance()
    .on({ kind: "copy-reported", jobId: copy.id, progress: { rows: 1, unfit: {}, endedAt: copy.version, read } });
  expect(table.phase.target.sweep.duplicates).toMatchObject({ xid: 7, version: copy.version });
  expect(table.reconcile().advance().state).toBe("stale");
  expect(syncedToMs(table.replica, 500_000)).toBe(99_000);
  expect(table.effects.filter(({ metric }) => metric === "Refreshes")).toEqual([]);
});

const partitioned = (filenode) => ({ ...log(), partitioned: true, leaves: [leaf(2, { filenode, writes: 0 })] });
const REWRITTEN = { replaced: [2], prefilled: new Set([2]) };

test("a partition that is rewritten during the first copy starts it over, and nothing is retained", () => {
  const table = new Table({}, partitioned(2)).follow().on({ kind: "target-created", uuid: "first" }).advance();
  const { copy } = table.phase;
  table.follow(partitioned(9), REWRITTEN);
  expect([table.state, table.replica.retained]).toEqual(["copying", []]);
  expect(table.phase.copy.id).not.toBe(copy.id);
});

test("a reload that must wait to be asked for leaves batch-sync nothing to do", () => {
  const table = Table.streaming({}, partitioned(2));
  table.on({ kind: "reload-requested" }).follow().on({ kind: "target-created", uuid: "next" }).advance();
  table.follow(partitioned(9), REWRITTEN);
  expect([table.state, isBusy(table.replica, "auto")]).toEqual(["needs-refresh", false]);
});
