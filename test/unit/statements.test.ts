import { expect, test } from "vitest";
import { inToolOrder } from "../../packages/tools/plan/migration-files.ts";
import { readScript } from "../../packages/tools/plan/statements.ts";
import { fc } from "./support/fixtures.ts";

const split = (text) => readScript(text).statements.map(({ sql }) => sql);

const STATEMENTS = [
  "SELECT 'a;''b'",
  String.raw`SELECT E'\';', 'ends in \'`,
  'CREATE TABLE "a;""b" (x$y$ int)',
  "DO $$ BEGIN PERFORM 1; END $$",
  "DO $outer$ BEGIN EXECUTE $$;$$; END $outer$",
  "SELECT 1 /* ; /* nested ; */ ; */ + 2",
  "SELECT $1, 2 -- ; isn't the end\n + 3",
  "CREATE RULE r AS ON INSERT TO t DO (NOTIFY a; NOTIFY b)",
  "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; SELECT 2; END",
  "BEGIN",
];
const BETWEEN = [
  ";",
  ";\r\n",
  ";;\n-- it's a comment\n",
  ";--> statement-breakpoint\n",
  "\n--> statement-breakpoint\n",
  "; /* ' */ ",
];

test("any statements come back whole, whatever stands between them", async () => {
  const parts = fc.array(fc.tuple(fc.constantFrom(...STATEMENTS), fc.constantFrom(...BETWEEN)));
  await fc.assert(
    fc.property(parts, (pairs) => {
      expect(split(pairs.flat().join(""))).toEqual(pairs.map(([sql]) => sql));
    }),
  );
});

test("psql's commands and rows stand apart, a way back is dropped, and lines are counted", () => {
  const text =
    "\\set ON_ERROR_STOP on\nCOPY t FROM stdin;\nit's\t;\n\\.\n\n/* x */ alter table t\n add a int\n-- migrate:down\nDROP TABLE t;";
  expect(readScript(text).statements.map(({ line, head }) => `${line} ${head}`)).toEqual([
    "1 \\SET ON_ERROR_STOP ON",
    "2 COPY T FROM STDIN",
    "6 ALTER TABLE T ADD A INT",
  ]);
});

test.for(["---- create above / drop below ----", "-- +goose Down"])("%s ends a file", (mark) => {
  expect(split(`SELECT 1;\n${mark}\nSELECT 2`)).toEqual(["SELECT 1"]);
});

test("the words of node-pg-migrate end a file only as a pair, and never silently", () => {
  expect(split("SELECT 1;\n-- Down migration\nSELECT 2")).toEqual(["SELECT 1", "SELECT 2"]);
  expect(readScript("-- Up Migration\nSELECT 1\n-- Down Migration\nSELECT 2")).toMatchObject({
    statements: [{ sql: "SELECT 1" }],
    unclearDownAt: 3,
  });
  expect(readScript("-- Up Migration\nSELECT 1;\n-- Down Migration\n").unclearDownAt).toBeUndefined();
});

test("a step that Django cannot print is noticed", () => {
  const script = "BEGIN;\n--\n-- Raw Python operation\n--\n-- THIS OPERATION CANNOT BE WRITTEN AS SQL\nCOMMIT;";
  expect(readScript(script)).toMatchObject({ statements: [{ line: 1 }, { line: 6 }], omittedAt: [5] });
});

test("a comment that only speaks of the way back ends nothing", () => {
  expect(split("-- Down migration: none, this cannot be undone\nSELECT 1")).toEqual(["SELECT 1"]);
});

test("Flyway's files go by version, and all others stay in the order given", () => {
  expect(inToolOrder(["R__views.sql", "V10__c.sql", "V1_1__b.sql", "V1__a.sql"])).toEqual([
    "V1__a.sql",
    "V1_1__b.sql",
    "V10__c.sql",
    "R__views.sql",
  ]);
  expect(inToolOrder(["afterMigrate.sql", "V10__b.sql", "V2__a.sql", "U2__a.sql", "beforeMigrate.sql"])).toEqual([
    "beforeMigrate.sql",
    "V2__a.sql",
    "V10__b.sql",
    "afterMigrate.sql",
  ]);
  expect(inToolOrder(["1.down.sql", "1.up.sql"])).toEqual(["1.up.sql"]);
  expect(inToolOrder(["1_down.sql", "1_up.sql", "2_scale_down.sql"])).toEqual(["1_up.sql", "2_scale_down.sql"]);
  expect(inToolOrder(["1.down.sql"])).toEqual(["1.down.sql"]);
  expect(inToolOrder(["b.sql", "a.sql"])).toEqual(["b.sql", "a.sql"]);
});
