import { expect, test } from "vitest";
import { mayClaim } from "../../packages/engine/catalog/bounds.ts";
import { coverAgain, departureOf, outsideOf, withRegion } from "../../packages/features/retention/ranges.ts";
import { at, fc, leaf, reading } from "./support/fixtures.ts";
import { Table } from "./support/table.ts";

const range = (from, to) => [{ kind: "range", columns: [1], from: [`${from}`], to: [`${to}`] }];
const holds = ({ bounds }, value) => bounds.every(({ from, to }) => Number(from[0]) <= value && value < Number(to[0]));
const partitioned = (...leaves) => reading(undefined, { partitioned: true, leaves });

test.for([
  [["MINVALUE", "5"], ["5", "MAXVALUE"], false],
  [["9", "10"], ["100", "200"], false],
  [["-3", "7"], ["6", "8"], true],
  [["2026-01-01 00:00:00+00", "2026-02-01 00:00:00+00"], ["2026-03-01 00:00:00+00", "infinity"], false],
  [["0044-01-01 BC", "0043-01-01 BC"], ["0044-06-01 BC", "0040-01-01 BC"], true],
])("whether the range %j may overlap %j: %s", ([a, b, overlap]) => {
  expect([mayClaim(range(...a), range(...b)), mayClaim(range(...b), range(...a))]).toEqual([overlap, overlap]);
});

test("partitions that are dropped in any order are retained as few regions, which hold exactly their values", async () => {
  await fc.assert(
    fc.property(fc.shuffledSubarray([1, 2, 3, 4, 5, 6, 7, 8]), (dropped) => {
      const regions = dropped.reduce(
        (all, oid, place) => withRegion(all, departureOf(leaf(oid), [], at(place)), []),
        [],
      );
      const held = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9].filter((value) => regions.some((region) => holds(region, value)));
      expect(held).toEqual(dropped.toSorted((a, b) => a - b));
      expect(regions).toHaveLength(dropped.filter((oid) => !dropped.includes(oid - 1)).length);
    }),
  );
});

test("a region that a partition has partly covered again keeps its version when its neighbour is dropped", () => {
  const wide = departureOf(leaf(1, { bounds: range(0, 10) }), [], at(1));
  const narrow = leaf(2, { bounds: range(3, 4) });
  const { retained, reclaimed } = coverAgain([wide], narrow);
  expect([2, 3, 4].filter((value) => holds(reclaimed[0], value))).toEqual([3]);
  const regions = withRegion(retained, departureOf(leaf(10), [], at(2)), [narrow]);
  expect(regions.map(({ before }) => before)).toEqual([at(1), at(2)]);
});

test("hash partitions that share a range are known by it once they have all left", () => {
  const [a, b] = [1, 2].map((oid) => leaf(oid, { bounds: range(0, 10), exact: false }));
  expect([departureOf(a, [b], at(1)).exact, departureOf(a, [leaf(10)], at(1)).exact]).toEqual([false, true]);
});

test("retained rows are given up when the copy that was asked for starts, and by no other", () => {
  const table = Table.streaming({}, partitioned(leaf(1), leaf(2))).follow(partitioned(leaf(2)));
  table.on({ kind: "changes-missed", cause: "a gap" }).follow().finishCopies();
  expect([table.state, table.replica.retained.length]).toEqual(["streaming", 1]);
  table.on({ kind: "refresh-requested", id: "1", intact: true }).follow(partitioned()).finishCopies();
  expect([table.state, table.replica.retained]).toEqual(["streaming", []]);
});

test("under delete, a table is behind until a dropped partition's rows are swept", () => {
  const settings = { overrides: { t: { droppedPartitions: "delete" } } };
  const table = Table.streaming(settings, partitioned(leaf(1), leaf(2))).follow(partitioned(leaf(2)));
  expect(table.state).toBe("catching-up");
  expect(table.advance().phase.target.sweep.discards).toMatchObject([{ bounds: leaf(1).bounds }]);
  expect(table.reconcile().state).toBe("streaming");
});

test("after a loss of state, the gaps at every level of partitioning count as retained", () => {
  const [top] = range(0, 10);
  const leaves = [1, 2].map((n) => leaf(n, { bounds: [top, { kind: "list", column: 2, values: [`${n}`] }] }));
  expect(outsideOf(leaves, at(1)).map(({ bounds }) => bounds)).toEqual([
    [{ kind: "default", siblings: [top] }],
    [top, { kind: "default", siblings: leaves.map(({ bounds }) => bounds[1]) }],
  ]);
});
