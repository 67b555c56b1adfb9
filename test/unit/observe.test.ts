import { expect, test } from "vitest";
import { summarizeSourceTable } from "../../packages/engine/catalog/catalog.ts";
import { affectedTables, observe } from "../../packages/engine/catalog/observe.ts";
import { describeReasons } from "../../packages/engine/catalog/reasons.ts";
import { at, catalog, column, contextOf, fc, partition, snapshot } from "./support/fixtures.ts";

/** Why the second snapshot calls for a new copy, if it does. */
function invalidation(before, after, moment = {}) {
  const read = catalog();
  read([before]);
  const [{ invalidated }] = read([after], moment);
  return invalidated.at === at(200) ? describeReasons([invalidated.reason]) : "nothing";
}

const NEW_FILE = { partitions: [partition(1, { filenode: 9 })] };
const altered = [column(2, "v", "int4", { xmin: "200" })];
const labelled = (typeFingerprints) => snapshot([column(2, "v", "text", { typeFingerprints })]);

test.for([
  ["a rename", snapshot(altered), {}, /nothing/],
  ["VACUUM FULL beside a rename", snapshot(altered, NEW_FILE), {}, /nothing/],
  ["TRUNCATE", snapshot(undefined, NEW_FILE), { replaced: [1] }, /nothing/],
  [
    "a retype with a rewrite",
    snapshot(altered, NEW_FILE),
    { replaced: [1] },
    /column v was altered and the table rewritten/,
  ],
  ["a spell as an unlogged table", snapshot(undefined, { ...NEW_FILE, listed: false }), { replaced: [1] }, /unlogged/],
  ["a spell outside the publication", snapshot(undefined, { membership: "2" }), {}, /out of the publication/],
  [
    "a change to the publication",
    snapshot(undefined, { publication: { xmin: "2", owner: 10 } }),
    {},
    /publication was altered/,
  ],
  ["a new owner of the publication", snapshot(undefined, { publication: { xmin: "2", owner: 11 } }), {}, /nothing/],
  ["a new key", snapshot(undefined, { keyId: 2 }), {}, /key was defined again/],
])("%s invalidates as it should", ([, after, moment, reason]) => {
  expect(invalidation(snapshot(), after, moment)).toMatch(reason);
});

test.for([
  ["added", ["1@5=a"], ["1@5=a", "2@6=b"], /nothing/],
  ["added, and the others renumbered", ["1@5=a"], ["1@6=a", "2@6=b"], /nothing/],
  ["renamed", ["1@5=a"], ["1@6=c", "2@6=b"], /label or field/],
  ["renamed and renamed back", ["1@5=a"], ["1@7=a"], /label or field/],
  ["last read by format 1", ["1@5"], ["1@5=a"], /nothing/],
])("an enum label that is %s invalidates as it should", ([, before, after, reason]) => {
  expect(invalidation(labelled(before), labelled(after))).toMatch(reason);
});

test.for([
  [{ stored: { 3: "7" } }, { kind: "stored", text: "7" }],
  [{}, { kind: "null" }],
  [{ filenode: 9 }, { kind: "unknown" }],
])("with the partition %j, a new column's earlier rows hold %j", ([change, missingValue]) => {
  const read = catalog();
  read([snapshot()]);
  const [{ columns }] = read([snapshot([column(2, "v"), column(3, "w")], { partitions: [partition(1, change)] })]);
  expect(columns[2].missingValue).toEqual(missingValue);
});

test("of two tables that want one name, the one that had it keeps it", () => {
  const read = catalog();
  const [holder, newcomer] = [
    snapshot(undefined, { name: "a_b" }),
    snapshot(undefined, { oid: 2, schema: "a", name: "b" }),
  ];
  read([holder]);
  expect(read([holder, newcomer]).map(({ clash }) => clash?.code)).toEqual([undefined, "NAME_CLASH"]);
  expect(read([newcomer])[0].clash).toBeUndefined();
});

const databases = fc
  .uniqueArray(
    fc.record({
      oid: fc.integer({ min: 1, max: 4 }),
      table: fc.constantFrom("public.a_b", "a.b", "public.c", "public.d"),
      keyId: fc.nat(1),
    }),
    { comparator: (a, b) => a.oid === b.oid || a.table === b.table },
  )
  .map((tables) =>
    tables
      .sort((a, b) => a.oid - b.oid)
      .map(({ table, ...rest }) =>
        snapshot(undefined, { ...rest, schema: table.split(".")[0], name: table.split(".")[1] }),
      ),
  );

test("observing only the affected tables gives the same catalog as observing all", async () => {
  const context = contextOf({ overrides: { c: { exclude: ["v"] } } });
  const byOid = (entries) => new Map(entries.map((entry) => [entry.oid, entry]));
  await fc.assert(
    fc.property(fc.array(databases, { minLength: 2, maxLength: 5 }), (history) => {
      let entries = [];
      for (const [step, tables] of history.entries()) {
        const moment = { revision: at(step + 1), position: at(step), xid: step, replaced: new Set() };
        const summaries = new Map(entries.map((entry) => [entry.oid, summarizeSourceTable(entry)]));
        const affected = affectedTables(summaries, tables, context);
        const isAffected = ({ oid }) => affected.has(oid);
        const some = observe(
          entries.filter(isAffected),
          { tables: tables.filter(isAffected), leftOut: [] },
          context,
          moment,
        );
        const next = [...entries.filter((entry) => !isAffected(entry)), ...some];
        const all = observe(entries, { tables, leftOut: [] }, context, moment);
        const present = (list) => byOid(list.filter(({ absent }) => !absent));
        expect(present(next)).toEqual(present(all));
        entries = next;
      }
    }),
  );
});
