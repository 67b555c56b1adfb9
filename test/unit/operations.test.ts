import { expect, test } from "vitest";
import { withOperation, withRename } from "../../packages/engine/table/target-table.ts";
import { at, column, partition, snapshot } from "./support/fixtures.ts";
import { Table } from "./support/table.ts";

const NO_KEY = snapshot(undefined, { key: [], mode: "append" });
const WIDER_KEY = snapshot([], { columns: [column(1, "id", "int8"), column(2, "v")], lastAttnum: 2 });
const TWO_COLUMNS = snapshot([column(2, "v"), column(3, "w")]);
const partitioned = (...oids) =>
  snapshot(undefined, { partitioned: true, partitions: oids.map((oid) => partition(oid)) });
const on = (override) => ({ overrides: { t: override } });

/** Its copy has ended, and ClickHouse has done nothing about that yet. */
function copied(table) {
  const { id } = table.reconcile().advance().backfill;
  return table.report(id, {
    endedAt: at(table.cursor),
    checkpoint: { xid: 1, snapshot: "2:2:", timeMs: 0, readMs: 0 },
  });
}

/** An ALTER with no command only moves the fence. */
const describe = (operation) =>
  operation.kind === "alter"
    ? operation.commands.map((sql) => sql.split(" ")[0]).join() || "fence"
    : (operation.name ?? operation.kind);

test.for([
  ["no change", () => Table.streaming().follow(), []],
  ["a new table", () => new Table().follow(), ["create", "rename"]],
  [
    "the end of a first copy",
    () => copied(new Table().follow()),
    ["fence", "take-over", "delete-exposed-copies", "sweep"],
  ],
  [
    "the end of a refresh",
    () => copied(Table.streaming().on({ kind: "difference-found" }).follow()),
    ["fence", "delete-exposed-copies", "sweep"],
  ],
  [
    "the end of a copy whose rows can move",
    () => copied(new Table(on({ orderBy: ["v"] })).follow()),
    ["fence", "fence", "take-over", "delete-exposed-copies", "mark-moves", "sweep"],
  ],
  [
    "the end of a copy with no key",
    () => copied(new Table({}, NO_KEY).follow()),
    ["fence", "take-over", "drop-duplicates", "sweep"],
  ],
  ["an added column", () => Table.streaming().follow(TWO_COLUMNS), ["ADD"]],
  [
    "a dropped column",
    () =>
      Table.streaming({}, snapshot([column(2, "v", "int4", { notNull: true })])).follow(
        snapshot([], { lastAttnum: 2 }),
      ),
    ["MODIFY"],
  ],
  [
    "two columns that trade names",
    () => Table.streaming({}, TWO_COLUMNS).follow(snapshot([column(2, "w"), column(3, "v")])),
    ["RENAME", "RENAME", "RENAME"],
  ],
  ["a new exclusion", () => Table.streaming().follow(snapshot(), { settings: on({ exclude: ["v"] }) }), ["DROP"]],
  [
    "a renamed table with a new column",
    () => Table.streaming().follow({ ...TWO_COLUMNS, name: "u" }),
    ["rename", "ADD"],
  ],
  ["a retyped key", () => Table.streaming().follow(WIDER_KEY), ["create", "rename"]],
  ["a TRUNCATE", () => Table.streaming().write({ truncatedAt: at(30_000) }), ["fence", "sweep"]],
  ["an ignored TRUNCATE", () => Table.streaming({ truncate: "ignore" }).write({ truncatedAt: at(30_000) }), []],
  ["a dropped partition", () => Table.streaming({}, partitioned(5, 6)).follow(partitioned(6)).advance(), []],
  [
    "a dropped partition whose rows go",
    () =>
      Table.streaming(on({ droppedPartitions: "delete" }), partitioned(5, 6))
        .follow(partitioned(6))
        .advance(),
    ["fence", "discard"],
  ],
])("what ClickHouse is owed after %s", ([, make, owed]) => {
  const table = make();
  expect(table.target.pending.map(describe)).toEqual(owed);
  expect(table.finishCopies()).toMatchObject({ state: "streaming", target: { pending: [], filled: true } });
});

test.for([
  ["an ALTER of its columns", () => Table.streaming().follow(TWO_COLUMNS), ["publish"]],
  ["the end of its first copy", () => copied(new Table().follow()), ["publish"]],
  ["an ALTER during its first copy", () => new Table().follow().reconcile().follow(TWO_COLUMNS), []],
  ["a sweep", () => Table.streaming().write({ truncatedAt: at(30_000) }), []],
])("whether readers are shown a table anew after %s", ([, make, owed]) => {
  const table = make();
  for (const operation of table.target.pending) table.on({ kind: "operation-done", operation });
  expect(table.target.pending.map(describe)).toEqual(owed);
});

test("two sweeps become one, below the higher version", () => {
  const table = Table.streaming()
    .write({ truncatedAt: at(30_000) })
    .write({ truncatedAt: at(40_000) });
  expect(table.pending("sweep")).toEqual([{ kind: "sweep", below: at(40_000) }]);
});

test("a table is full only when the last operation on its rows is done", () => {
  const table = copied(new Table().follow());
  const filledAfterEach = table.target.pending.map(
    (operation) => table.on({ kind: "operation-done", operation }).target.filled,
  );
  expect(filledAfterEach).toEqual([false, false, false, true]);
});

test("operations run in one order, whatever order they came in", () => {
  const kinds = ["create", "rename", "alter", "publish", "take-over", "task", "sweep"];
  const operations = kinds.toReversed().map((kind) => ({ kind, to: "fence", name: "a task" }));
  expect(operations.reduce(withOperation, { pending: [] }).pending.map(({ kind }) => kind)).toEqual(kinds);
});

test("a rename remembers every name that the table may have got, and all that it has to report", () => {
  expect(withRename(withRename({ pending: [] }, "u", ["to u"]), "w", ["to w"]).pending).toMatchObject([
    { names: ["u", "w"], report: { changes: ["to u", "to w"] } },
  ]);
});
