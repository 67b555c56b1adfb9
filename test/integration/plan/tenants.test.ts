import fs from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { planFails } from "../../../packages/index.ts";
import { walhouse } from "../../support/cli.ts";
import { begin } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";
import { lendShadow } from "../../support/shadow.ts";
import { tenant } from "../../support/tenants.ts";

const forAll = (change) =>
  ["a", "b", "c"].map((name) => `SET search_path = t_${name}; ALTER TABLE projects ${change};`).join("");

test("a plan folds tenants into one entry, says what becomes of the union, and fails a column in the clear", async () => {
  const overrides = { "t_*.*": { union: "{table}" } };
  const pipe = await newPipe({ tables: ["t_*.*"], overrides });
  await begin(pipe, tenant("a") + tenant("b") + tenant("c"));
  await pipe.clickhouse("CREATE VIEW total AS SELECT sum(seats) FROM projects");
  await using shadow = await lendShadow();
  const plan = (sql) => pipe.api.plan(sql, { shadowUrl: shadow.url });

  const ahead = await plan(`DROP SCHEMA t_c CASCADE; ALTER TABLE t_a.projects ADD note text, ALTER seats TYPE text`);
  expect(ahead.unions).toEqual([
    {
      union: "projects",
      changes: [
        "left by t_c.projects",
        "column seats becomes String",
        expect.stringContaining("column seats is shown as text"),
        "column note added; it is NULL for t_b.projects",
      ],
    },
  ]);
  expect(ahead.brokenViews).toMatchObject([{ view: "total", table: "projects" }]);

  pipe.configure({ tables: ["t_*.*"], overrides: { ...overrides, "*.*": { hash: ["email"], exclude: ["phone"] } } });
  const guarded = await plan(forAll("ADD email text, ADD phone text, ADD rank int"));
  expect([undefined, "copy", "sensitive", "clear"].map((failOn) => planFails(guarded, failOn))).toEqual([
    false,
    false,
    false,
    true,
  ]);
  const allowing = ["rank", "projects.r*", "t_*.projects.rank", "t_a.projects.rank", "proj*"];
  expect(allowing.map((column) => planFails(guarded, "clear", [column]))).toEqual([false, false, false, true, true]);

  const file = `${pipe.env.WALHOUSE_CONFIG}.sql`;
  onTestFinished(() => fs.rmSync(file));
  fs.writeFileSync(file, forAll("ADD email text, ADD last_name text, ADD rank int"));
  const env = { ...pipe.env, WALHOUSE_SHADOW_URL: shadow.url };
  const { code, stdout } = await walhouse(env, "plan", "--fail-on", "copy,sensitive", file);
  expect(stdout.match(/.*will be altered.*/g)).toEqual([
    "  ~ {schema}.projects in 3 schemas (t_a, t_b, t_c) will be altered in place",
  ]);
  expect(stdout).toContain("email (text, hashed), last_name (text, may be personal data), rank (integer)");
  expect([code, stdout]).toEqual([1, expect.stringContaining("fails: {schema}.projects.last_name would be copied")]);
});
