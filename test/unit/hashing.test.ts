import { createHmac } from "node:crypto";
import { inspect } from "node:util";
import { expect, test } from "vitest";
import { HashKey } from "../../packages/common/hash-key.ts";
import { mapColumns } from "../../packages/engine/catalog/column-mapping.ts";
import { planAlter, whyRebuild } from "../../packages/engine/table/alter-plan.ts";
import { renamesBetween } from "../../packages/engine/table/layout.ts";
import { wantedLayout } from "../../packages/engine/table/wanted-layout.ts";
import { refuseHashedKeys } from "../../packages/features/withholding/hashing.ts";
import { liftedBy } from "../../packages/features/withholding/lifting.ts";
import { withholdingPolicy } from "../../packages/features/withholding/policy.ts";
import { parseSettings } from "../../packages/settings/schema.ts";
import { catalog, column, dialect, fc, partition, snapshot } from "./support/fixtures.ts";

const hashKey = new HashKey("k".repeat(32));
const otherKey = new HashKey("o".repeat(32));
const email = column(2, "email", "text");
const on = (override, table = "t") => ({ overrides: { [table]: override } });
const HASHED = on({ hash: ["email"] });

test("a hash is the HMAC-SHA256, for keys and values of any length", async () => {
  const bytes = fc.uint8Array({ minLength: 300, maxLength: 300 });
  await fc.assert(
    fc.property(fc.string({ minLength: 32, maxLength: 90, unit: "grapheme" }), bytes, (key, values) => {
      const ours = new HashKey(key);
      for (let end = 3; end <= values.length; end++)
        expect(ours.hash(Buffer.from(values), 3, end).toString()).toBe(
          createHmac("sha256", key).update(values.subarray(3, end)).digest("hex"),
        );
    }),
    { numRuns: 20 },
  );
});

test("a key is refused if it is short, and does not show when it is printed", () => {
  expect(() => new HashKey("k".repeat(31))).toThrow(/at least 32 characters/);
  expect(inspect(hashKey, { showHidden: true }) + JSON.stringify(hashKey)).not.toMatch(/kkk|6b 6b/);
  expect(hashKey.fingerprint).not.toBe(otherKey.fingerprint);
});

const treatments = ({ columns }) =>
  columns.slice(1).map(({ excluded, hashedWith }) => (excluded ? "excluded" : hashedWith ? "hashed" : "plain"));

test.for([
  ["by name", HASHED, "hashed"],
  ["by pattern", on({ hash: ["*mail"] }, "*.*"), "hashed"],
  ["from two entries", { overrides: { t: { hash: ["other"] }, "*.*": { hash: ["email"] } } }, "hashed"],
  ["beside include", on({ hash: ["email"], include: ["id", "email"] }), "hashed"],
  ["but exclude wins", on({ hash: ["email"], exclude: ["email"] }), "excluded"],
  ["but include must list it", on({ hash: ["email"], include: ["id"] }), "excluded"],
  ["and is kept out if nearly named", on({ hash: ["E_mail"] }), "excluded"],
  ["and no other", on({ hash: ["phone"] }), "plain"],
])("a column is hashed %s", ([, settings, wanted]) => {
  expect(treatments(catalog(settings, hashKey)([snapshot([email])])[0])).toEqual([wanted]);
});

test("a hash follows a renamed column and table, and reaches a twin", () => {
  const next = catalog(on({ hash: ["email"] }, "users"), hashKey);
  next([snapshot([email], { name: "users" })]);
  const contact = column(2, "contact", "text", { xmin: "101" });
  expect(next([snapshot([contact], { name: "people" })]).map(treatments)).toEqual([["hashed"]]);
  const later = next([
    snapshot([contact], { name: "people" }),
    snapshot([contact, column(3, "note", "text")], { oid: 4, name: "people_old" }),
  ]);
  expect(later.filter(({ absent }) => !absent).map(treatments)).toEqual([["hashed"], ["hashed", "plain"]]);
});

test("a twin takes an exclusion over a hash of its own", () => {
  const settings = { overrides: { users: { exclude: ["email"] }, "*.*": { hash: ["email"] } } };
  const tables = [snapshot([email], { name: "users" }), snapshot([email], { oid: 2, name: "users_new" })];
  expect(catalog(settings, hashKey)(tables).map(treatments)).toEqual([["excluded"], ["excluded"]]);
});

test("an entry holds no default and no bound of a hashed column, whenever it became one", () => {
  const bounds = [{ kind: "list", column: 2, values: ["planted"] }];
  const withDefault = snapshot([email], { partitions: [partition(1, { stored: { 2: "planted" }, bounds })] });
  const next = catalog(HASHED, hashKey);
  next([snapshot([])]);
  const [entry] = next([withDefault]);
  expect(entry.columns[1].missingValue).toEqual({ kind: "stored", text: hashKey.hashText("planted") });
  expect(JSON.stringify(entry)).not.toContain("planted");

  const late = catalog({}, hashKey);
  late([snapshot([])]);
  expect(JSON.stringify(late([withDefault]))).toContain("planted");
  expect(JSON.stringify(late([withDefault], { settings: HASHED }))).not.toContain("planted");
});

test("a cell that could be a hashed column or another is blanked", () => {
  const next = catalog(HASHED, hashKey);
  const [before] = next([snapshot([column(2, "note", "text")])]);
  const [after] = next([snapshot([column(3, "email", "text")])]);
  const wire = before.columns.map(({ name, typeOid }) => ({ name, typeOid, identity: name === "id" }));
  const { cells, uncertain } = mapColumns(wire, before, after);
  expect([cells[1].attnum, cells[1].likely ?? 0, uncertain]).toEqual([0, 0, [3]]);
});

test.for([
  ["becomes hashed", [{}], [HASHED, hashKey], "String"],
  ["gets a new key", [HASHED, hashKey], [HASHED, otherKey], "String"],
  ["is let in", [HASHED, hashKey], [{}], "Int32"],
])("a column that %s is removed and added again, and passes nothing on", ([, first, second, target]) => {
  const [before, after] = [first, second].map(
    ([settings, key]) => catalog(settings, key)([snapshot([column(2, "email")])])[0],
  );
  const [current, wanted] = [before, after].map((entry) => wantedLayout(entry, dialect));
  const { steps, refresh } = planAlter(current, wanted, after, new Map(), withholdingPolicy);
  expect(steps).toMatchObject([
    [{ kind: "remove", name: "email" }],
    [{ kind: "add", column: { target, nullable: true } }],
  ]);
  expect(refresh).toEqual([{ kind: "hashing-changed", subjects: ["email"] }]);
  expect(whyRebuild(current, wanted, dialect)).toBeUndefined();
  expect(renamesBetween(current, wanted).has("email")).toBe(false);
  const sorted = (layout) => ({ ...layout, sortKey: [2, 1] });
  expect(whyRebuild(sorted(current), sorted(wanted), dialect)?.kind).toBe("order-changed");
});

test.for([
  [{ hash: ["email"] }, {}, true],
  [{ hash: ["*mail"] }, { hash: ["phone"] }, true],
  [{ exclude: ["email"] }, { hash: ["email"] }, true],
  [{ hash: ["email"] }, { exclude: ["email"] }, false],
  [{ hash: ["email"] }, { hash: ["*mail"] }, false],
  [{ hash: ["Email"] }, { hash: ["email"] }, false],
  [{}, { hash: ["email"] }, false],
])("from %j to %j lifts something: %s", ([before, after, lifts]) => {
  const entries = catalog(on(before), hashKey)([snapshot([email])]);
  expect(liftedBy(parseSettings(on(before)), parseSettings(on(after)), entries).length > 0).toBe(lifts);
});

test("a key column cannot be hashed, unless its table is left out", () => {
  const settings = on({ hash: ["id"] });
  expect(() => wantedLayout(catalog(settings, hashKey)([snapshot()])[0], dialect)).toThrow(/id is a key column/);
  const entries = catalog()([snapshot()]);
  expect(() => refuseHashedKeys(parseSettings(settings), entries)).toThrow(/id is a key column/);
  expect(() => refuseHashedKeys(parseSettings({ ...settings, tables: ["*", "!t"] }), entries)).not.toThrow();
});
