import { expect, test } from "vitest";
import { createPipe } from "../../../packages/index.ts";
import { begin, lines, migrate, tablesOf } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";
import { ROWS, saas, settingsWith, tenant } from "../../support/tenants.ts";

test("templates name the tables and the unions, and a union goes with its setting", async () => {
  const pipe = await newPipe({
    tables: ["t_*.*"],
    overrides: { "t_*.*": { target: "{table}_of_{schema}", union: "all_{table}" }, "t_a.projects": { union: "first" } },
  });
  await begin(pipe, `${tenant("a")}${tenant("b")} CREATE SCHEMA "t_'(x" CREATE TABLE projects (id int)`);
  await migrate(pipe, `INSERT INTO "t_'(x".projects VALUES (4)`, "DELETE FROM t_b.projects");
  expect(await lines(pipe, "SELECT _schema, id FROM all_projects ORDER BY id")).toEqual(["t_a | 1", "t_'(x | 4"]);
  expect(await lines(pipe, "SELECT _schema FROM first")).toEqual(["t_a"]);
  pipe.configure({ tables: ["t_*.*"], overrides: { "t_*.*": { target: "{table}_of_{schema}" } } });
  await pipe.sync();
  expect(await tablesOf(pipe)).toEqual(["projects_of_t_'(x", "projects_of_t_a", "projects_of_t_b"]);
});

test("settings that give two things one name change nothing, and a name that is taken is never overwritten", async () => {
  const pipe = await saas(`${tenant("a")}${tenant("b")} CREATE TABLE plans (id int PRIMARY KEY)`);
  await pipe.clickhouse("CREATE VIEW mine AS SELECT 42");
  const before = await tablesOf(pipe);
  await using stored = createPipe({ env: pipe.env });
  await stored.sync();
  for (const [override, cause] of [
    [{ target: "{table}" }, "t_a.projects and t_b.projects would both be projects"],
    [{ union: "plans" }, "Union plans and public.plans would both be plans"],
    [{ union: "mine" }, "ClickHouse already has another table of that name"],
  ]) {
    pipe.configure(settingsWith(override));
    await using command = createPipe({ env: pipe.env });
    await expect(command.sync()).rejects.toThrow(cause);
    await expect(command.setup()).rejects.toThrow(cause);
    expect((await command.check()).findings.map(({ message }) => message).join()).toContain(cause);
  }
  expect(await tablesOf(pipe)).toEqual(before);

  pipe.configure(settingsWith({ union: "projects" }));
  await expect(migrate(pipe, "CREATE TABLE projects (id int PRIMARY KEY)")).rejects.toThrow("TARGET_FOREIGN");
  expect(await lines(pipe, ROWS)).toHaveLength(2);
  await migrate(pipe, "DROP TABLE projects");

  await pipe.clickhouse("CREATE OR REPLACE VIEW projects AS SELECT 43");
  await expect(migrate(pipe, tenant("c"))).rejects.toThrow("UNION_NAME_TAKEN");
  expect(await lines(pipe, "SELECT * FROM projects, mine")).toEqual(["43 | 42"]);
  await pipe.clickhouse("DROP VIEW projects");
  await pipe.sync();
  expect(await lines(pipe, ROWS)).toHaveLength(3);
});
