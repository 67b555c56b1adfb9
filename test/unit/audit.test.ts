import { expect, test } from "vitest";
import { LAMBDA_PACE, PROCESS_PACE } from "../../packages/engine/schedule/cadence.ts";
import { rangeOf, startsAbove, withProven } from "../../packages/features/audit/compare/proven.ts";
import { verdictOnKey } from "../../packages/features/audit/compare/settle.ts";
import { remedyFor, summaryOf } from "../../packages/features/audit/repair.ts";
import {
  auditToRun,
  budgetMs,
  charge,
  inTurn,
  nextWork,
  resultAfter,
  termsOf,
} from "../../packages/features/audit/schedule.ts";

const row = (text) => text && { digest: text[0], stamp: text[1] };

/** Each side is a digest and a stamp, as in "a1", or "" for no row. */
test.for([
  ["a1", "b1", "a1", "b1", 1, "wrong"],
  ["a1", "", "a1", "", 1, "wrong"],
  ["", "b1", "", "b1", 1, "wrong"],
  ["a2", "b1", "a2", "a2", 1, "equal"],
  ["a2", "b1", "c3", "a2", 1, "equal"],
  ["", "b1", "", "", 1, "equal"],
  ["a2", "b1", "c3", "b1", 1, "open"],
  ["", "b1", "", "c2", 1, "open"],
  ["a2", "b1", "d4", "c3", 3, "unsettled"],
])("Postgres %j and ClickHouse %j, then %j and %j, after %i looks is %s", ([s1, t1, s2, t2, looks, verdict]) => {
  const sighting = (source, target) => ({
    id: "[]",
    source: row(source) || undefined,
    target: row(target) || undefined,
    looks,
  });
  expect(verdictOnKey(sighting(s1, t1), sighting(s2, t2))).toBe(verdict);
});

test.for([
  [[{}], 0, 1, "repair"],
  [[{}], 999, 5000, "repair"],
  [[{}], 1000, 5000, "refresh"],
  [[{}], 50_000, 10_000_000, "repair"],
  [[{}], 100_000, 10_000_000, "refresh"],
  [[{}, { repaired: true }], 0, 10, "rebuild"],
])("%j after %i repairs in %i rows calls for a %s", ([wrong, earlier, rows, remedy]) => {
  expect(remedyFor(wrong, earlier, rows)).toBe(remedy);
});

test("a summary counts by kind, and has no key", () => {
  const differences = [
    { key: ["secret"], kind: "different", columns: ["a", "b"] },
    { key: ["secret"], kind: "different", columns: ["b"] },
    { key: [], kind: "missing", rows: 5 },
  ];
  expect(summaryOf(differences)).toBe("2 different, 5 missing, in columns a, b");
});

const DAY_MS = 86_400_000;

test.for([
  ["a process", PROCESS_PACE, 1000],
  ["Lambda", LAMBDA_PACE, 60_000],
])("on %s, a day of slices that overrun stays within the share, and uses most of it", ([, pace, everyMs]) => {
  for (const audit of [0.005, 0.02]) {
    const terms = termsOf({ audit }, pace);
    let [head, spentMs] = [{ spentUntilMs: 0 }, 0];
    for (let nowMs = DAY_MS; nowMs < 2 * DAY_MS; nowMs += everyMs) {
      const work = nextWork(terms, head, { timeMs: nowMs - everyMs, wroteAtMs: nowMs }, nowMs);
      if (work === "mark") head = { ...head, mark: { timeMs: nowMs } };
      if (work !== "read") continue;
      const costMs = budgetMs(terms, head.spentUntilMs, nowMs) + 700;
      spentMs += costMs;
      head = { spentUntilMs: charge(terms, head.spentUntilMs, nowMs, costMs) };
    }
    expect(spentMs / DAY_MS / audit).toBeLessThan(1.02);
    expect(spentMs / DAY_MS / audit).toBeGreaterThan(0.6);
  }
});

test.for([
  ["with no mark", {}, {}, "mark"],
  ["until the stream has passed the mark", { mark: { timeMs: DAY_MS } }, {}, undefined],
  ["once it has", { mark: { timeMs: 1 } }, {}, "read"],
  ["in debt", { spentUntilMs: 2 * DAY_MS }, {}, undefined],
  ["in debt, with suspects", { spentUntilMs: 2 * DAY_MS, waitsForMs: 1 }, {}, "settle"],
  ["long after the last write", { waitsForMs: 1 }, { wroteAtMs: DAY_MS - 200_000 }, undefined],
])("the audit's next work %s", ([, head, stream, work]) => {
  const terms = termsOf({ audit: 0.02 }, LAMBDA_PACE);
  expect(
    nextWork(terms, { spentUntilMs: 0, ...head }, { timeMs: DAY_MS - 1, wroteAtMs: DAY_MS, ...stream }, DAY_MS),
  ).toBe(work);
});

test("tables in doubt go first unless they just had a turn, then those that have waited longest", () => {
  const table = (oid, changedAt, result) => ({
    oid,
    changedAt,
    result: result && { markAt: "5", verifiedAtMs: DAY_MS, ...result },
  });
  const tables = [
    table(1, "1", { turnAtMs: DAY_MS }),
    table(2, "1", { turnAtMs: DAY_MS - 1 }),
    table(3, "9", { turnAtMs: DAY_MS / 2 }),
    table(4, "1", undefined),
    table(5, "1", { turnAtMs: DAY_MS / 3, verifiedAtMs: 1 }),
    table(6, "1", { turnAtMs: 1 }),
    table(7, "9", { turnAtMs: 1, notBeforeMs: 2 * DAY_MS }),
    table(8, "9", { turnAtMs: DAY_MS - 2 }),
  ];
  expect(inTurn(tables, 100, DAY_MS).map(({ oid }) => oid)).toEqual([4, 5, 3, 6, 8, 2, 1]);
});

test("copies that do not help come ever more rarely, and an equal pass ends that", () => {
  const mark = { at: "5", timeMs: 7 };
  let result;
  const restHours = [1, 2, 3, 4, 5].map(
    () => (result = resultAfter(result, { kind: "copied", mark }, 0)).notBeforeMs / 3_600_000,
  );
  expect([restHours, result.verifiedAtMs]).toEqual([[0, 0, 1, 2, 4], undefined]);
  expect(resultAfter(result, { kind: "equal", mark, repaired: 0 }, 9)).toEqual({
    markAt: "5",
    mendedAtMs: [0, 0, 0],
    turnAtMs: 9,
    verifiedAtMs: 7,
  });
});

test("an error that should pass and does not is said, and tried less often", () => {
  let result;
  const tries = [1, 2, 3, 4, 5].map(() => {
    result = resultAfter(result, { kind: "failed", problem: "timeout", isPassing: true }, 0);
    return [result.problem, result.notBeforeMs / 60_000];
  });
  expect(tries.slice(2)).toEqual([
    [undefined, 0],
    ["timeout", 4],
    ["timeout", 5],
  ]);
  expect(resultAfter(result, undefined, 1)).toMatchObject({ failures: undefined, problem: undefined });
});

test("proven ranges join while they are small, and their sums wrap as ClickHouse's do", () => {
  const range = (after, upTo, rows) =>
    rangeOf({ after, upTo }, [
      { rows, sum: "-1" },
      { rows, sum: String(2n ** 63n) },
    ]);
  const ranges = [
    range(undefined, "10", 5),
    range("10", "20", 5),
    range("20", "30", 999_999),
    range("40", "50", 1),
  ].reduce(withProven, []);
  expect(ranges.map(({ upTo, rows }) => [upTo, rows])).toEqual([
    ["20", 10],
    ["30", 999_999],
    ["50", 1],
  ]);
  expect(ranges[0].sums).toEqual([String(2n ** 64n - 2n), "0"]);
  expect(startsAbove(ranges, "20")).toEqual(["40"]);
});

test("a new pass takes over the proven ranges, unless there was DDL since the last one began", () => {
  const saved = { mark: { at: "5" }, proven: [{ upTo: "10" }] };
  const next = (revision) => auditToRun(saved, { oid: 1, basis: "", revision }, { at: "9" });
  expect(next("4")).toMatchObject({ mark: { at: "9" }, proven: saved.proven });
  expect(next("6")).toMatchObject({ mark: { at: "9" }, proven: undefined });
});
