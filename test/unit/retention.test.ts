import { expect, test } from "vitest";
import { mayClaim } from "../../packages/engine/catalog/bounds.ts";
import { because } from "../../packages/engine/catalog/reasons.ts";
import { coverAgain, departureOf, outsideOf, withRange } from "../../packages/features/retention/ranges.ts";
import { at, fc, partition, snapshot } from "./support/fixtures.ts";
import { Table } from "./support/table.ts";

const range = (from, to) => [{ kind: "range", columns: [1], from: [`${from}`], to: [`${to}`] }];
const holds = ({ bounds }, value) => bounds.every(({ from, to }) => Number(from[0]) <= value && value < Number(to[0]));
const partitioned = (...partitions) => snapshot(undefined, { partitioned: true, partitions });

test.for([
  [["MINVALUE", "5"], ["5", "MAXVALUE"], false],
  [["9", "10"], ["100", "200"], false],
  [["-3", "7"], ["6", "8"], true],
  [["2026-01-01 00:00:00+00", "2026-02-01 00:00:00+00"], ["2026-03-01 00:00:00+00", "infinity"], false],
  [["0044-01-01 BC", "0043-01-01 BC"], ["0044-06-01 BC", "0040-01-01 BC"], true],
])("whether the range %j may overlap %j: %s", ([a, b, overlap]) => {
  expect([mayClaim(range(...a), range(...b)), mayClaim(range(...b), range(...a))]).toEqual([overlap, overlap]);
});

test("partitions that are dropped in any order are retained as few ranges, which hold exactly their values", async () => {
  await fc.assert(
    fc.property(fc.shuffledSubarray([1, 2, 3, 4, 5, 6, 7, 8]), (dropped) => {
      const ranges = dropped.reduce(
        (all, oid, place) => withRange(all, departureOf(partition(oid), [], at(place)), []),
        [],
      );
      const held = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9].filter((value) => ranges.some((each) => holds(each, value)));
      expect(held).toEqual(dropped.toSorted((a, b) => a - b));
      expect(ranges).toHaveLength(dropped.filter((oid) => !dropped.includes(oid - 1)).length);
    }),
  );
});

test("a range that a partition has partly covered again keeps its version when its neighbour is dropped", () => {
  const wide = departureOf(partition(1, { bounds: range(0, 10) }), [], at(1));
  const narrow = partition(2, { bounds: range(3, 4) });
  const { retained, reclaimed } = coverAgain([wide], narrow);
  expect([2, 3, 4].filter((value) => holds(reclaimed[0], value))).toEqual([3]);
  const ranges = withRange(retained, departureOf(partition(10), [], at(2)), [narrow]);
  expect(ranges.map(({ before }) => before)).toEqual([at(1), at(2)]);
});

test("hash partitions that share a range are known by it once they have all left", () => {
  const [a, b] = [1, 2].map((oid) => partition(oid, { bounds: range(0, 10), exact: false }));
  expect([departureOf(a, [b], at(1)).exact, departureOf(a, [partition(10)], at(1)).exact]).toEqual([false, true]);
});

test("retained rows are given up when the copy that was asked for starts, and by no other", () => {
  const table = Table.streaming({}, partitioned(partition(1), partition(2))).follow(partitioned(partition(2)));
  table
    .on({ kind: "rows-in-doubt", reason: because("changes-missed", "a gap") })
    .follow()
    .finishCopies();
  expect([table.state, table.retention.retained.length]).toEqual(["streaming", 1]);
  table.on({ kind: "refresh-requested", id: "1", intact: true }).follow(partitioned()).finishCopies();
  expect([table.state, table.retention.retained]).toEqual(["streaming", []]);
});

test("under delete, a table is behind until a dropped partition's rows are swept", () => {
  const settings = { overrides: { t: { droppedPartitions: "delete" } } };
  const table = Table.streaming(settings, partitioned(partition(1), partition(2))).follow(partitioned(partition(2)));
  expect(table.state).toBe("catching-up");
  expect(table.advance().retention.discarding).toMatchObject([{ bounds: partition(1).bounds }]);
  expect(table.reconcile().state).toBe("streaming");
});

test("after a loss of state, the gaps at every level of partitioning count as retained", () => {
  const [top] = range(0, 10);
  const partitions = [1, 2].map((n) => partition(n, { bounds: [top, { kind: "list", column: 2, values: [`${n}`] }] }));
  expect(outsideOf(partitions, at(1)).map(({ bounds }) => bounds)).toEqual([
    [{ kind: "default", siblings: [top] }],
    [top, { kind: "default", siblings: partitions.map(({ bounds }) => bounds[1]) }],
  ]);
});
