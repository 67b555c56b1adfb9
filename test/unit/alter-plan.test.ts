import { expect, test } from "vitest";
import { because } from "../../packages/engine/catalog/reasons.ts";
import { planAlter, whyRebuild } from "../../packages/engine/table/alter-plan.ts";
import { wantedLayout } from "../../packages/engine/table/wanted-layout.ts";
import { withholdingPolicy } from "../../packages/features/withholding/policy.ts";
import { catalog, column, dialect, fc, partition, snapshot } from "./support/fixtures.ts";

function plan(before, after, { defaults = new Map(), ...moment } = {}) {
  const read = catalog();
  const [[old], [now]] = [read([before]), read([after], moment)];
  const [current, wanted] = [wantedLayout(old, dialect), wantedLayout(now, dialect)];
  return {
    current,
    rebuild: whyRebuild(current, wanted, dialect),
    ...planAlter(current, wanted, now, defaults, withholdingPolicy),
  };
}

test("a stored default becomes the column's DEFAULT, and one that was omitted calls for a refresh", () => {
  const after = snapshot([column(2, "v")], { partitions: [partition(1, { stored: { 2: "7" } })] });
  const carried = plan(snapshot([]), after, { defaults: new Map([[2, { literal: "7", unfit: false }]]) });
  expect(carried).toMatchObject({
    refresh: [],
    steps: [[{ kind: "add", column: { missingValue: { literal: "7" } } }]],
  });
  const omitted = plan(snapshot([]), after, { defaults: new Map([[2, { omitted: "too long" }]]) });
  expect(omitted.refresh).toEqual([because("default-omitted", "v", "too long")]);
});

test.for([
  ["varchar", "text", 0],
  ["xml", "text", 1],
  ["int4", "int8", 1],
])("a change from %s to %s gives %i reasons to copy", ([from, to, reasons]) => {
  expect(plan(snapshot([column(2, "v", from)]), snapshot([column(2, "v", to)])).refresh).toHaveLength(reasons);
});

test("a type that the old values may not convert to calls for a rebuild", () => {
  expect(plan(snapshot([column(2, "v", "text")]), snapshot([column(2, "v", "date")])).rebuild).toEqual(
    because("column-retyped", "v"),
  );
});

test("a renamed key calls for a rebuild", () => {
  const renamed = snapshot([], { columns: [column(1, "serial")] });
  expect([plan(snapshot([]), snapshot([])).rebuild, plan(snapshot([]), renamed).rebuild]).toEqual([
    undefined,
    because("key-changed"),
  ]);
});

const NAMES = ["a", "b", "c", "d", "e", "f"];
const names = fc.shuffledSubarray(NAMES, { minLength: NAMES.length });
const columnsAmong = (attnums) =>
  fc.tuple(fc.subarray(attnums), names).map(([kept, order]) => kept.map((attnum) => column(attnum, order[attnum - 2])));

test("whatever is added, dropped and renamed, the steps can run in order, and each column keeps its own values", async () => {
  await fc.assert(
    fc.property(columnsAmong([2, 3, 4, 5]), columnsAmong([2, 3, 4, 5, 6, 7]), (before, after) => {
      const { current, layout, steps } = plan(snapshot(before, { lastAttnum: 5 }), snapshot(after, { lastAttnum: 7 }));
      // By name, whose values a ClickHouse column holds.
      const table = new Map(current.columns.map(({ name, attnum }) => [name, attnum]));
      for (const { kind, column: changed, from, to } of steps.flat()) {
        const name = changed?.name ?? to;
        expect([kind, table.has(name)]).toEqual([kind, kind === "modify"]);
        table.set(name, changed?.attnum ?? table.get(from));
        table.delete(from);
      }
      expect(table).toEqual(new Map(layout.columns.map(({ name, attnum }) => [name, attnum])));
      for (const { name, attnum } of after) expect(table.get(name)).toBe(attnum);
    }),
  );
});

test("a dropped column that must give up its name gets one that no other has", () => {
  const { layout } = plan(
    snapshot([column(2, "v"), column(3, "v__dropped_2")]),
    snapshot([column(3, "v__dropped_2"), column(4, "v")]),
  );
  expect(layout.columns.slice(1).map(({ name }) => name)).toEqual(["v__dropped_2__dropped_2", "v__dropped_2", "v"]);
});
