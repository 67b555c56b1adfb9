import { expect, test } from "vitest";
import { because } from "../../packages/engine/catalog/reasons.ts";
import { at, column, partition, snapshot } from "./support/fixtures.ts";
import { Table } from "./support/table.ts";

const MANUAL = { refresh: "manual" };
const NO_KEY = snapshot(undefined, { key: [], mode: "append" });
const WIDER_KEY = snapshot([], { columns: [column(1, "id", "int8"), column(2, "v")], lastAttnum: 2 });
const FAILED = { kind: "failed", problem: { code: "CLICKHOUSE_REJECTED", message: "no" } };
const GONE = { kind: "source-gone", reason: "dropped", stillSelected: true, rules: { exclude: [] } };

const missed = (cause = "a gap") => ({ kind: "rows-in-doubt", reason: because("changes-missed", cause) });
const asked = (intact) => ({ kind: "refresh-requested", id: "request", intact });
const partitioned = (...oids) =>
  snapshot(undefined, { partitioned: true, partitions: oids.map((oid) => partition(oid)) });
const attached = (settings) => Table.streaming(settings, partitioned(5)).follow(partitioned(5, 6));
const copying = (first) => new Table({}, first).follow().reconcile().advance();

/** Its stage, its rows and its reasons. */
const describe = ({ stage, rows, reasons }) =>
  `${stage.kind} ${rows.oids ?? "all"}: ${reasons.map(({ kind }) => kind).join()}`;

// The last column says whether rows go into a table that readers do not see yet.
test.for([
  ["a new table", () => new Table().follow(), ["queued all: first-copy"], true],
  ["the stream's reaching it", () => copying(), ["running all: first-copy"], true],
  ["a gap", () => Table.streaming().on(missed()).follow(), ["queued all: changes-missed"], false],
  ["a gap, with no key", () => Table.streaming({}, NO_KEY).on(missed()).follow(), ["queued all: changes-missed"], true],
  ["a gap, under manual", () => Table.streaming(MANUAL).on(missed()).follow(), ["wanted all: changes-missed"], false],
  [
    "a gap, and then a request",
    () => Table.streaming(MANUAL).on(missed()).on(asked(true)).follow(),
    ["queued all: changes-missed,asked"],
    false,
  ],
  [
    "a request for a damaged table",
    () => Table.streaming(MANUAL).on(asked(false)).follow(),
    ["queued all: asked"],
    true,
  ],
  [
    "a difference, under manual",
    () => Table.streaming(MANUAL).on({ kind: "difference-found" }).follow(),
    ["queued all: differs"],
    false,
  ],
  ["a difference during a copy", () => copying().on({ kind: "difference-found" }), ["running all: first-copy"], true],
  ["a retyped key", () => Table.streaming().follow(WIDER_KEY), ["queued all: key-changed"], true],
  ["a lost key", () => Table.streaming().follow(NO_KEY), ["queued all: key-lost"], true],
  ["an attached partition", () => attached(MANUAL), ["queued 6: partitions-filled"], false],
  [
    "an attached partition, and then a gap",
    () => attached().on(missed()).follow(),
    ["queued all: changes-missed"],
    false,
  ],
  [
    "the same, under manual",
    () => attached(MANUAL).on(missed()).follow(),
    ["wanted all: changes-missed", "queued 6: partitions-filled"],
    false,
  ],
  [
    "a new column during a copy",
    () => copying().follow(snapshot([column(2, "v"), column(3, "w")])),
    ["running all: first-copy"],
    true,
  ],
  [
    "the same, with no key",
    () => copying(NO_KEY).follow({ ...snapshot([column(2, "v"), column(3, "w")]), key: [], mode: "append" }),
    ["wanted all: interrupted"],
    true,
  ],
  [
    "a pause before it starts",
    () => new Table().follow().reconcile().on(FAILED).advance(),
    ["queued all: first-copy"],
    true,
  ],
  ["a gap in a stopped table", () => Table.streaming().on(GONE).on(missed()), [], false],
  [
    "a rebuild of a table that then stops",
    () => Table.streaming().follow(WIDER_KEY).on(GONE),
    ["wanted all: unpublished"],
    false,
  ],
])("the backfills after %s", ([, make, backfills, isNewTable]) => {
  const { now, target } = make();
  expect([now.backfills.map(describe), !target.filled]).toEqual([backfills, isNewTable]);
});

test.for([
  ["is still reading", (table) => table, {}, false],
  ["has read past the cursor", (table) => table, { endedAt: at(10_001) }, false],
  [
    "has parked changes beside it",
    (table) => table.on({ kind: "changes-parked", from: at(1), to: at(2) }),
    { endedAt: at(10_000) },
    false,
  ],
  ["belongs to a paused table", (table) => table.on(FAILED), { endedAt: at(10_000) }, false],
  ["has been passed by the stream", (table) => table, { endedAt: at(10_000) }, true],
])("whether a backfill ends that %s", ([, change, progress, ends]) => {
  const table = change(copying());
  expect(table.report(table.backfill.id, progress).backfill === undefined).toBe(ends);
});

test("a backfill lists each reason once, and five at most", () => {
  const table = Table.streaming(MANUAL);
  for (const cause of "aabcdefg") table.on(missed(cause));
  expect(table.backfill.reasons.flatMap(({ subjects }) => subjects)).toEqual(["a", "b", "c", "d", "e"]);
});

test.for([
  ["a first copy", () => new Table(), 0],
  ["a refresh", () => Table.streaming().on(missed()), 1],
  ["a routine copy", () => Table.streaming().on({ kind: "difference-found" }), 0],
  ["a partition's copy", () => attached(), 0],
])("how often %s counts as a refresh", ([, make, count]) => {
  expect(
    make()
      .follow()
      .finishCopies()
      .effects.filter(({ metric }) => metric === "Refreshes"),
  ).toHaveLength(count);
});
