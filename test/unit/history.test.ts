import { expect, test } from "vitest";
import { because } from "../../packages/engine/catalog/reasons.ts";
import { nextCommitTime } from "../../packages/engine/stream/transactions.ts";
import {
  coveredSpans,
  lifeUs,
  rekeyed,
  renewalDueUs,
  renewed,
  settled,
  withDoubt,
  withTtl,
} from "../../packages/features/history/coverage.ts";
import { changeHistories, historyState } from "../../packages/features/history/state.ts";
import { at, column, fc, snapshot } from "./support/fixtures.ts";
import { Table } from "./support/table.ts";

const DAY_US = 86_400e6;

test("commit times rise whatever the clock does, are never a whole millisecond, and stay close to a clock that rises", async () => {
  await fc.assert(
    fc.property(fc.integer({ min: 0, max: 5000 }), fc.integer({ min: 0, max: 5000 }), (lastUs, ownUs) => {
      const timeUs = nextCommitTime(lastUs, ownUs);
      expect([timeUs > lastUs, timeUs % 1000 > 0, timeUs - Math.max(lastUs + 1, ownUs) <= 1]).toEqual([
        true,
        true,
        true,
      ]);
    }),
  );
});

const layout = { columns: [], key: [1], metadataPrefix: "" };
const covered = (ttl = "") => settled({ layout, spans: [], firstVersion: at(0), ttl }, { fromUs: 100, baseUs: 100 });
const doubt = (kind, sinceUs) => ({ kind, why: kind, sinceUs, version: at(sinceUs) });
const stretches = (history) => coveredSpans(history).map(({ fromUs, toUs }) => [fromUs, toUs]);

test("doubts join into the earliest and the worst, and end the span unless they prove groundless", () => {
  const doubted = withDoubt(withDoubt(covered(), doubt("missed", 300)), doubt("if-different", 200));
  expect(doubted.doubt).toMatchObject({ kind: "missed", sinceUs: 200 });
  expect(stretches(doubted)).toEqual([[100, 200]]);
  expect(stretches(settled(doubted))).toEqual([[100, undefined]]);
  expect(stretches(settled(doubted, { fromUs: 400, baseUs: 100 }))).toEqual([
    [100, 200],
    [400, undefined],
  ]);
});

test("a doubt reaches back across a change of the key, but not across a gap", () => {
  const resumed = settled(withDoubt(covered(), doubt("missed", 200)), { fromUs: 300, baseUs: 100 });
  const since = (sinceUs) => stretches(withDoubt(rekeyed(resumed, 500), doubt("missed", sinceUs))).join(" ");
  expect([600, 400, 0].map(since)).toEqual(["100,200 300,499 500,600", "100,200 300,400", "100,200"]);
});

test.for([
  ["", Infinity],
  ["_committed_at + toIntervalDay(30)", 30],
  ["toDateTime(_committed_at) + toIntervalMonth(2)", 56],
  ["toDate(_committed_at) + toIntervalWeek(1)", 6],
  ["_committed_at + toIntervalDay(1) TO VOLUME 'cold', _committed_at + toIntervalYear(1)", 365],
  ["_committed_at + toIntervalDay(1) RECOMPRESS CODEC(ZSTD(1))", Infinity],
  ["_committed_at + toIntervalDay(30) WHERE _operation = 'delete'", 0],
  ["made + toIntervalDay(30)", 0],
])("under TTL %j a change is sure to last %d days, less a second", ([ttl, days]) => {
  expect(Math.ceil(lifeUs({ ttl, layout }) / DAY_US)).toBe(days);
});

test("with renewals on time, the last half of the TTL is always covered", () => {
  const ttl = "_committed_at + toIntervalDay(8)";
  let history = covered(ttl);
  for (let nowUs = DAY_US; nowUs < 40 * DAY_US; nowUs += DAY_US / 2) {
    if (renewalDueUs(history) <= nowUs) history = renewed(history, { fromUs: nowUs, baseUs: nowUs - 2 * DAY_US });
    history = withTtl(history, ttl, { sinceUs: nowUs, version: at(0) });
    expect(history.doubt).toBeUndefined();
    expect(history.spans[0].fromUs).toBeLessThanOrEqual(Math.max(100, nowUs - 4 * DAY_US));
    expect(history.spans[0].baseUs).toBeGreaterThan(nowUs - 8 * DAY_US);
  }
});

test.for([
  ["a short one is removed", "_committed_at + toIntervalDay(1)", "", 0],
  ["an unknown one is removed", "made", "", 0],
  ["an unknown one is added", "", "made", 1],
  ["a long one is added", "", "_committed_at + toIntervalDay(9)", 1],
])("after two days, %s", ([, before, after, spans]) => {
  const history = withTtl(covered(before), after, { sinceUs: 2 * DAY_US, version: at(0) });
  expect([history.spans.length, history.doubt?.kind]).toEqual([spans, spans ? undefined : "missed"]);
});

function withHistory() {
  const table = Table.streaming({ overrides: { t: { history: true } } });
  const settle = (history) => settled({ ...history, steps: [] }, { fromUs: 1, baseUs: 1 });
  return table.on({ kind: "decided", decide: (draft) => changeHistories(draft, settle) });
}

const altered = (name, base, more) => column(2, name, base, { xmin: "200", ...more });

test.for([
  ["a column is added", snapshot([column(2, "v"), column(3, "w")]), ["alter"], undefined],
  ["a column is renamed", snapshot([altered("w", "int4")]), ["alter"], undefined],
  ["a column is dropped", snapshot([], { lastAttnum: 2 }), [], undefined],
  ["a column is widened", snapshot([altered("v", "int8")]), ["alter"], "rewritten"],
  ["a column becomes a date", snapshot([altered("v", "date")]), ["rebuild"], "rewritten"],
  ["the key changes", snapshot(undefined, { key: [2], keyId: 2 }), [], "if-different"],
])("when %s, the history gets its steps and its doubt", ([, next, steps, kind]) => {
  const { own } = historyState.of(withHistory().follow(next).now);
  expect([own.steps.map((step) => step.kind), own.doubt?.kind]).toEqual([steps, kind]);
});

test("a refresh waits for parked changes, unless it was asked for to get past them", () => {
  const parked = () => withHistory().on({ kind: "changes-parked", from: at(1), to: at(2) });
  const automatic = parked()
    .on({ kind: "rows-in-doubt", reason: because("differs") })
    .follow()
    .advance();
  expect([automatic.backfill.stage.kind, automatic.now.parked]).toEqual(["queued", expect.anything()]);

  const failed = parked().on({ kind: "failed", problem: { code: "ROW_TOO_LARGE", message: "" } });
  const asked = failed.on({ kind: "refresh-requested", id: "1", intact: true }).follow().advance();
  expect([asked.backfill.stage.kind, historyState.of(asked.now).own.doubt.kind]).toEqual(["running", "missed"]);
});
