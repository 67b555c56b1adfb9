import { expect, test } from "vitest";
import { HashKey } from "../../packages/common/hash-key.ts";
import { conditionFor } from "../../packages/tools/erase/condition.ts";

const key = new HashKey("k".repeat(32));
const layoutOf = (names, keyed = false) => ({
  columns: names.map((name, place) => ({
    attnum: place + 1,
    name,
    ...(name.endsWith("mail") && { hashedWith: key.fingerprint }),
  })),
  key: keyed ? [1] : [],
});
const holderOf = (layout, mayHold = []) => ({ layout, tombstones: { sql: "gone", mayHold }, formerKeys: [] });
const hash = (text) => `'${key.hashText(text)}'`;

test.for([
  ["email = 'a'", `email = ${hash("a")}`],
  ["'it\\'s' = `e mail`", `${hash("it's")} = \`e mail\``],
  ["(note = 'a') AND (NOT (email != 'a'))", `(note = 'a') AND (NOT (email != ${hash("a")}))`],
  ["email IN ('a', 'b, c')", `email IN (${hash("a")}, ${hash("b, c")})`],
  ["email NOT IN ['a']", `email NOT IN [${hash("a")}]`],
  [`email = ${hash("a")}`],
  ["email LIKE 'a%'"],
  ["note = 'email = \\'a\\''"],
  ["email IN (SELECT email FROM requests WHERE email = 'a')"],
])("a text that a hashed column is compared with is hashed: %s", ([given, wanted = given]) => {
  expect(conditionFor(given, holderOf(layoutOf(["id", "email", "e mail", "note"])), [], key)).toBe(`(${wanted})`);
});

test("a column may go by the name that it has in another of the tables", () => {
  const [old, now] = [layoutOf(["id", "who", "note"]), layoutOf(["id", "person", "who"])];
  expect(conditionFor("(person = 1) AND (who = 2)", holderOf(old), [old, now])).toBe("((`who` = 1) AND (who = 2))");
});

test("a tombstone is judged by its key, and by the values that it really holds", () => {
  const holder = holderOf(layoutOf(["id", "age", "city"], true), [3]);
  expect(conditionFor("(id = 1) OR (age < 18)", holder, [])).toBe("((id = 1) OR ((age < 18)) AND (NOT gone))");
  expect(conditionFor("city != 'Oslo'", holder, [])).toMatch(/AND \(NOT gone OR toString\(tuple\(`city`\)\) != /);
});
