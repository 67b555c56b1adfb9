import { expect, test } from "vitest";
import { describeOdds, shapesOf, unionColumns } from "../../packages/features/unions/columns.ts";
import { sourcesOf } from "../../packages/features/unions/members.ts";
import { namingOf } from "../../packages/features/unions/names.ts";
import { Overrides } from "../../packages/settings/overrides.ts";
import { parseSettings } from "../../packages/settings/schema.ts";
import { parseTableName } from "../../packages/settings/table-names.ts";

/** Each member has the column with one of the types, or lacks it. */
const columnOf = (...types) =>
  unionColumns(
    shapesOf(types.map((type, place) => ({ name: `t${place}`, columns: type ? [{ name: "c", type }] : [] }))),
  )[0];

test.each([
  [["Int32", "Int32"], "Int32"],
  [["Int32", undefined], "Nullable(Int32)"],
  [["Nullable(Int16)", "Int64"], "Nullable(Int64)"],
  [["UInt32", "Int32"], "Int64"],
  [["Int32", "Decimal(5, 2)"], "Decimal(12, 2)"],
  [["Int64", "Decimal(5, 2)"], "Decimal(76, 2)"],
  [["Decimal(76, 20)", "Decimal(76, 2)"], "Decimal(76, 20)"],
  [["Float32", "Int32"], "Float64"],
  [["Date32", "DateTime64(0, 'UTC')"], "DateTime64(0, 'UTC')"],
  [["Date32", "Nullable(DateTime64(6, 'UTC'))"], "Nullable(DateTime64(6, 'UTC'))"],
  [["LowCardinality(String)", undefined], "LowCardinality(Nullable(String))"],
  [["LowCardinality(Nullable(String))", "String"], "Nullable(String)"],
  [["Array(Nullable(Int32))", "Array(Nullable(Int64))", undefined], "Array(Nullable(Int64))"],
  [["Map(String, UInt8)", undefined], "Map(String, UInt8)"],
])("members with %j make %s", (types, type) => {
  expect(columnOf(...types)).toEqual({ name: "c", type, lacking: expect.any(Array) });
});

test.each([
  ["Int64", "Float64"],
  ["Int32", "UUID"],
  ["Int32", "String"],
  ["Int32", "Array(Nullable(Int32))"],
  ["UInt256", "Int8"],
])("%s and %s are shown as text, and the fewer members are named", (usual, other) => {
  const column = columnOf(other, usual, usual);
  expect([column.type, column.odds]).toEqual(["String", { usual, members: ["t0"] }]);
  expect(describeOdds(column).join()).toContain("t0");
});

const member = (schema, target, health = "ok") => ({
  schema,
  changing: { targetName: schema, health: { kind: health }, target: { uuid: "own", pending: [], ...target } },
});
const predecessor = { uuid: "old", sameSource: "known" };
const renames = [{ kind: "alter", commands: ["RENAME COLUMN `x` TO `y`"] }];

test.each([
  ["that is being copied", member("a", {}), { a__versions: "own" }, [], []],
  ["that is full", member("a", { filled: true }), { a__versions: "own" }, [], ["a__versions"]],
  ["about to be renamed", member("b", { filled: true }), { a__versions: "own" }, [], ["a__versions", "b__versions"]],
  ["that cannot be renamed", member("b", { filled: true }, "paused"), { a__versions: "own" }, [], ["a__versions"]],
  ["that is being rebuilt", member("a", { predecessor }), { a__versions: "old" }, [], ["a__versions"]],
  [
    "rebuilt under a new name",
    member("b", { predecessor }),
    { a__versions: "old", b__versions: "own" },
    [],
    ["a__versions"],
  ],
  ["that replaces a member", member("a", {}), { a__versions: "other" }, ["a__versions"], ["a__versions"]],
  [
    "that replaces a table which has left",
    member("a", { filled: true }),
    { a__versions: "other", _walhouse_1: "own" },
    [],
    [],
  ],
  [
    "between two renames of columns",
    member("a", { filled: true, pending: [...renames, ...renames] }),
    { a__versions: "own", a: "view" },
    [],
    ["a"],
  ],
])("what a union reads for a table %s", (_, changing, uuids, shown, names) => {
  const { schemas } = sourcesOf([changing], { uuids: new Map(Object.entries(uuids)), shown: new Set(shown) });
  expect([...schemas.keys()]).toEqual(names);
});

test("templates are filled once, and unions add up", () => {
  const overrides = new Overrides({ "*.*": { target: "{table}@{schema}", union: "{table}" }, "a.*": { union: "all" } });
  expect(overrides.rulesFor({ schema: "a", name: "$&{schema}" })).toMatchObject({
    target: "$&{schema}@a",
    unions: ["$&{schema}", "all"],
  });
});

test.each([
  [{ target: "{tenant}_x" }, "unknown placeholder {tenant}; it may hold {schema} and {table}"],
  [{ target: "{table" }, "unknown placeholder {"],
  [{ union: "{schema}" }, "unknown placeholder {schema}; it may hold {table}"],
])("%j is refused", (override, cause) => {
  expect(() => parseSettings({ overrides: { "t_*.*": override } })).toThrow(cause);
});

test.each([
  [{ "t_*.*": { union: "{table}" } }, []],
  [{ "t_*.*": { target: "{table}" } }, ["t_a.x and t_b.x would both be x"]],
  [{ "t_a.x": { target: "plans__versions" } }, ["t_a.x and public.plans would both be plans__versions"]],
  [{ "t_a.x": { target: "state" } }, ['t_a.x and the "statusTable"']],
  [{ "t_a.x": { target: "_walhouse_x" } }, ["keeps names that start with _walhouse_"]],
  [{ plans: { history: true }, "t_*.*": { union: "plans__at" } }, ["Union plans__at and public.plans"]],
  [{ "t_a.x": { target: "plans" } }, ["t_a.x and public.plans would both be plans"]],
  [{ "t_*.*": { union: "plans__versions" } }, ["Union plans__versions and public.plans"]],
  [{ "t_*.*": { union: "state" } }, ['Union state and the "statusTable"']],
  [{ "t_a.*": { union: "u" }, "t_b.*": { union: "u__members" } }, ["Union u__members and union u"]],
])("the names that %j gives twice", (overrides, causes) => {
  const { clashes } = namingOf({ overrides, statusTable: "state" }, ["plans", "t_a.x", "t_b.x"].map(parseTableName));
  expect(clashes.map(({ message }) => message)).toEqual(causes.map((cause) => expect.stringContaining(cause)));
});
