import { expect, test } from "vitest";
import { liftedBy } from "../../packages/features/withholding/lifting.ts";
import { parseSettings } from "../../packages/settings/schema.ts";
import { catalog, column, snapshot } from "./support/fixtures.ts";

const on = (key, override) => ({ overrides: { [key]: override } });
const SSN = on("users", { exclude: ["ssn"] });

test.for([
  [SSN, SSN, []],
  [{}, SSN, []],
  [SSN, {}, ["column ssn of public.users"]],
  [SSN, on("users", { exclude: ["ssn", "dob"] }), []],
  [SSN, on('"public"."users"', { exclude: ["ss*"] }), []],
  [SSN, on("*.*", { exclude: ["ssn"] }), []],
  [SSN, on("users", { include: ["id"] }), []],
  [SSN, on("users", { include: ["id", "ssn"] }), ["column ssn of public.users"]],
  [on("*", { exclude: ["ssn"] }), SSN, ["column ssn of public.*"]],
  [on("users", { exclude: ["pass*"] }), on("users", { exclude: ["password"] }), ["column pass* of public.users"]],
  [on("users", { exclude: ["passwordHash"] }), on("users", { exclude: ["password_hash"] }), []],
  [on("Users", { exclude: ["ssn"] }), SSN, []],
  [on("users", { include: ["id"] }), on("users", { include: ["id", "ssn"] }), ["column ssn of public.users"]],
  [on("users", { include: ["id"] }), {}, ["the unlisted columns of public.users"]],
  [{ tables: ["public.*", "!secrets"] }, {}, ["table public.secrets"]],
  [{ tables: ["public.*", "!secrets"] }, { tables: ["public.*", "!sec*"] }, []],
  [{ tables: ["public.*", "!sec*"] }, { tables: ["public.*", "!secrets"] }, ["table public.sec*"]],
])("going from %j to %j lets in %j", ([before, after, lifted]) => {
  expect(liftedBy(parseSettings(before), parseSettings(after), [])).toEqual(lifted);
});

test("with no stored settings, the catalog says what is withheld, through a rename too", () => {
  const settings = on("t", { exclude: ["ssn"] });
  const read = catalog(settings);
  read([snapshot([column(2, "ssn")])]);
  const entries = read([snapshot([column(2, "tax_id", "int4", { xmin: "2" })])]);
  expect([settings, {}].map((after) => liftedBy(undefined, parseSettings(after), entries))).toEqual([
    [],
    ["column tax_id of public.t"],
  ]);
});

test("naming another schema corrects a spelling only if the first name was no table's", () => {
  const [before, after] = ["t", "sales.t"].map((key) => parseSettings(on(key, { exclude: ["v"] })));
  expect(liftedBy(before, after, [])).toEqual([]);
  expect(liftedBy(before, after, catalog(before)([snapshot()]))).toEqual(["column v of public.t"]);
});
