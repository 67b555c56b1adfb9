import { expect, test } from "vitest";
import { syncedToMs } from "../../packages/engine/table/blockers.ts";
import { throttleAfterReload } from "../../packages/modes/reload/reloads.ts";
import { isWorthResuming, lateTest } from "../../packages/modes/reload/snapshot-copy.ts";
import { at, catalog, fc, partition, snapshot } from "./support/fixtures.ts";
import { Table } from "./support/table.ts";

const log = (writes = 0, { mode = "append", since = "boot" } = {}, more = {}) =>
  snapshot(undefined, { key: [], mode, evidence: { since, writes: { 1: writes } }, partitions: [partition(1, more)] });

test.for([
  ["nothing", log(), log(), false],
  ["a counted update", log(), log(1), true],
  ["counters that went back", log(5), log(0), true],
  ["a crash", log(), log(0, { since: "later" }), true],
  ["a new file of an appended table", log(), log(0, {}, { filenode: 9 }), false],
  ["a new file of a view", log(0, { mode: "reload" }), log(0, { mode: "reload" }, { filenode: 9 }), true],
])("whether %s marks a table as modified", ([, before, now, modified]) => {
  const read = catalog();
  read([before]);
  expect(read([now])[0].unstreamedAt).toBe(modified ? at(200) : undefined);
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
  expect(table.advance().state).toBe("stale");
  table.nowMs = table.condition.dueAtMs;
  const { backfill, target } = table.advance().follow().reconcile().advance();
  expect(target).toMatchObject({ filled: false, predecessor: { sameSource: "known" } });
  expect(modified(2).backfill).toEqual(backfill);

  const { version } = backfill.stage;
  const checkpoint = { xid: 7, snapshot: "8:8:", timeMs: 99_000, readMs: 1000 };
  table.advance().report(backfill.id, { endedAt: version, checkpoint });
  expect(table.pending("task")).toMatchObject([{ name: "drop-duplicates", input: { xid: 7, version } }]);
  expect(table.reconcile().advance().state).toBe("stale");
  expect(syncedToMs(table.now, table.context, { timeMs: 500_000 })).toBe(99_000);
  expect(table.effects.filter(({ metric }) => metric === "Refreshes")).toEqual([]);
});

const partitioned = (filenode) => ({ ...log(), partitioned: true, partitions: [partition(2, { filenode })] });
const REWRITTEN = { replaced: [2], prefilled: new Set([2]) };

test("a partition that is rewritten during the first copy starts it over, and nothing is retained", () => {
  const table = new Table({}, partitioned(2)).follow().on({ kind: "target-created", uuid: "first" }).advance();
  const { backfill } = table;
  table.follow(partitioned(9), REWRITTEN);
  expect([table.state, table.retention.retained]).toEqual(["copying", []]);
  expect(table.backfill.id).not.toBe(backfill.id);
});

test("a reload that must wait to be asked for leaves batch-sync nothing to do", () => {
  const table = Table.streaming({}, partitioned(2));
  table.on({ kind: "difference-found" }).follow().on({ kind: "target-created", uuid: "next" }).advance();
  table.follow(partitioned(9), REWRITTEN);
  expect([table.state, table.condition.busy]).toEqual(["needs-refresh", false]);
});

test("a row is late by the low bits of its transaction's id, also where those wrap around", () => {
  const isLate = lateTest({ open: [2 ** 32 - 9], from: 2 ** 32 - 5, to: 2 ** 32 + 7 });
  const ids = [2 ** 32 - 9, 2 ** 32 - 6, 2 ** 32 - 5, 6, 7, 2 ** 31];
  expect(ids.map(isLate)).toEqual([true, false, true, true, false, false]);
});

test.for([
  ["is unchanged", { resumable: true }, 1000, false, true],
  ["is small", {}, 1000, false, false],
  ["has changed", { resumable: true }, 1000, true, false],
  ["has changed, and outlasts any snapshot", { resumable: true }, 500_000, true, true],
])("whether the copy of a table that %s is resumed", ([, unfinished, readMs, hasChanged, resumes]) => {
  const scan = { pagesDone: 5, pagesTotal: 10 };
  expect(isWorthResuming({ readMs, unfinished: { ...unfinished, scan } }, hasChanged)).toBe(resumes);
});
