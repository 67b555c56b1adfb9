import { expect, test } from "vitest";
import { mapColumns } from "../../packages/engine/catalog/column-mapping.ts";
import { column, fc } from "./support/fixtures.ts";

const wireOf = (columns) => columns.map(({ name, typeOid }) => ({ name, typeOid, identity: name === "id" }));

test("a row from around a drop and an add is placed by its length, where that settles it", () => {
  const [id, a, b, c] = [column(1, "id"), column(2, "a"), column(3, "b"), column(4, "c")];
  const place = (...columns) => {
    const { cells, uncertain } = mapColumns(
      wireOf(columns),
      { columns: [id, a, b], lastAttnum: 3 },
      { columns: [id, a, c], lastAttnum: 4 },
    );
    return [cells.map(({ attnum }) => attnum), uncertain];
  };
  expect(place(id, a, b, c)).toEqual([[1, 2, 3, 4], []]);
  expect(place(id, a)).toEqual([[1, 2], []]);
  expect(place(id, a, c)).toEqual([[1, 2, 0], [4]]);
});

const migration = fc.tuple(fc.constantFrom("add", "drop", "rename"), fc.nat(4), fc.constantFrom("a", "b", "c", "d"));

/** The table after each migration. Column 2 is excluded. */
function statesOf(migrations) {
  const states = [
    { columns: [column(1, "id"), column(2, "a", "int4", { excluded: true }), column(3, "b")], lastAttnum: 3 },
  ];
  for (const [step, [kind, pick, name]] of migrations.entries()) {
    const { columns, lastAttnum } = states.at(-1);
    const [place, xmin] = [1 + (pick % Math.max(columns.length - 1, 1)), `x${step}`];
    if (kind === "drop") states.push({ columns: columns.toSpliced(place, 1), lastAttnum });
    else if (columns.some((other) => other.name === name)) continue;
    else if (kind === "add")
      states.push({
        columns: [...columns, column(lastAttnum + 1, name, "int4", { xmin })],
        lastAttnum: lastAttnum + 1,
      });
    else if (columns[place])
      states.push({ columns: columns.with(place, { ...columns[place], name, xmin }), lastAttnum });
  }
  return states;
}

test("after any migrations, a live column gets its own cell or is read again, and an excluded cell is blanked", async () => {
  await fc.assert(
    fc.property(fc.array(migration, { maxLength: 8 }), (migrations) => {
      const states = statesOf(migrations);
      const live = new Set(states.at(-1).columns.map(({ attnum }) => attnum));
      for (const { columns } of states) {
        const { cells, uncertain } = mapColumns(wireOf(columns), states[0], states.at(-1));
        for (const [cell, { attnum, excluded }] of columns.entries()) {
          const placed = cells[cell].attnum;
          if (excluded) expect(placed).toBe(0);
          else if (live.has(attnum) && placed !== attnum) expect(uncertain).toContain(attnum);
          if (live.has(placed)) expect(placed).toBe(attnum);
        }
      }
    }),
  );
});
