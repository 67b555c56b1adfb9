import { expect, test } from "vitest";
import { selectTables } from "../../packages/engine/catalog/selection.ts";
import { Overrides } from "../../packages/settings/overrides.ts";
import { catalog, column, fc, snapshot } from "./support/fixtures.ts";

const T = { schema: "public", name: "t" };
const sent = ([{ columns }]) => columns.flatMap(({ name, excluded }) => (excluded ? [] : [name]));

test("exclusions add up, and otherwise a full name beats a pattern", () => {
  const overrides = new Overrides({
    "*": { exclude: ["a"], types: { x: "String", y: "String" }, partitionBy: "0" },
    t: { exclude: ["b"], types: { x: "Int64" } },
    '"public"."t"': { partitionBy: "1" },
  });
  expect(overrides.rulesFor(T)).toMatchObject({
    exclude: ["b", "a"],
    types: { x: "Int64", y: "String" },
    partitionBy: "1",
    conflict: undefined,
  });
});

test("two entries of one rank that disagree are a conflict, and let no column through", () => {
  const rules = new Overrides({ "t*": { include: ["id"] }, "*t": { include: ["id", "v"] } }).rulesFor(T);
  expect(rules).toMatchObject({ include: [], conflict: expect.stringContaining("disagree about include") });
});

test("a column that include kept out waits if it takes a listed name, until the settings say which is meant", () => {
  const settings = (more) => ({ settings: { overrides: { t: { include: ["id", "plan"], ...more } } } });
  const renamed = [snapshot([column(3, "plan")])];
  for (const [more, columns] of [
    [{ include: ["id", "plan", "email"] }, ["id", "plan"]],
    [{ exclude: ["email"] }, ["id"]],
  ]) {
    const read = catalog();
    read([snapshot([column(2, "plan"), column(3, "email")])], settings());
    const waiting = read(renamed, settings());
    expect([sent(waiting), waiting[0].doubt]).toEqual([["id"], expect.stringContaining("email was kept out")]);
    const settled = read(renamed, settings(more));
    expect([sent(settled), settled[0].doubt]).toEqual([columns, undefined]);
  }
});

const steps = fc.array(
  fc.record({
    names: fc.shuffledSubarray(["a", "b", "c", "secret"], { minLength: 2, maxLength: 2 }),
    table: fc.constantFrom("t", "u", "v"),
    restored: fc.boolean(),
  }),
  { minLength: 1, maxLength: 6 },
);

test.for([{ exclude: ["secret"] }, { include: ["id", "a"] }])(
  "under %j, a withheld column stays out through any renames and restores",
  async (rule) => {
    await fc.assert(
      fc.property(steps, (history) => {
        const read = catalog({ overrides: { t: rule } });
        let [oid, attnums, now] = [1, [2, 3], { names: ["a", "secret"], table: "t" }];
        const look = () =>
          read([
            snapshot(
              now.names.map((name, n) => column(attnums[n], name)),
              { oid, name: now.table },
            ),
          ]);
        look();
        for (const next of history) {
          // A restore keeps every name, and gives new numbers.
          if (next.restored) [oid, attnums] = [oid + 1, attnums.map((attnum) => attnum + 1)];
          else now = next;
          expect(sent(look())).not.toContain(now.names[1]);
        }
      }),
    );
  },
);

test("an entry with ! wins wherever it stands, and a pattern selects no view", () => {
  const all = ["a", "ab", "v"].map((name, oid) => ({
    oid,
    schema: "public",
    name,
    kind: name === "v" ? "view" : "table",
    ancestors: [],
  }));
  const names = (entries) => {
    const { selected, namedInFull } = selectTables(all, entries);
    return selected.map(({ name, oid }) => (namedInFull.has(oid) ? `${name}, in full` : name));
  };
  expect(names(["!*b", "public.*", "ab"])).toEqual(["a"]);
  expect(names(["v"])).toEqual(["v, in full"]);
});
