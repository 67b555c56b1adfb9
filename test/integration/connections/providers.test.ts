import { expect, inject, test } from "vitest";
import { requirementFindings, versionFinding } from "../../../packages/postgres/checks/server.ts";
import { invoke, pollOnce } from "../../faults/support/fixtures.ts";
import { begin } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";
import { clickhouse } from "../../support/pipe.ts";

test("on Neon, a marker's commit waits for the safekeepers", async () => {
  const pipe = await newPipe();
  const setting = () => pipe.newHost().services.source.query("SHOW synchronous_commit");
  expect(await setting()).toEqual([{ synchronous_commit: "local" }]);
  await pipe.postgres(`ALTER DATABASE ${pipe.name} SET neon.timeline_id = 'abc'`);
  expect(await setting()).toEqual([{ synchronous_commit: "on" }]);
});

test("the functions create no table in a database whose engine cannot exchange two", async () => {
  const pipe = await newPipe();
  await pipe.clickhouse(`DROP DATABASE ${pipe.name} SYNC`);
  await clickhouse(inject("stackEnv").WALHOUSE_CLICKHOUSE_URL, `CREATE DATABASE ${pipe.name} ENGINE = Memory`);
  await pipe.postgres("CREATE TABLE t (id int PRIMARY KEY)");
  await pipe.host.services.stores.provide();
  await pollOnce(pipe);
  await expect(invoke(pipe, "batch-sync")).rejects.toMatchObject({ code: "CLICKHOUSE_NOT_READY" });
});

test("a table that Citus lists as distributed is incomplete, and fails check", async () => {
  const pipe = await newPipe();
  // This stands in for the extension, which is not run here.
  await begin(
    pipe,
    `CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE pg_dist_partition AS SELECT 't'::regclass AS logicalrelid;
     SET allow_system_table_mods = on; UPDATE pg_class SET relnamespace = 'pg_catalog'::regnamespace WHERE relname = 'pg_dist_partition'`,
  );
  expect(await pipe.table("public.t")).toMatchObject({
    state: "incomplete",
    waitsFor: expect.stringContaining("Citus"),
  });
  expect((await pipe.api.check()).findings).toContainEqual(
    expect.objectContaining({ level: "error", message: expect.stringContaining("Citus") }),
  );
});

test.for([
  [150_014, "warning"],
  [150_015, "ok"],
  [170_006, "warning"],
  [170_007, "ok"],
  [180_001, "ok"],
  [190_000, "warning"],
])(
  "Postgres %i, by its known faults in decoding and by whether it was tested, gets the finding %s",
  ([version, level]) => {
    expect(versionFinding({ version, versionText: "" }).level).toBe(level);
  },
);

test.for([
  [undefined, "ALTER ROLE app REPLICATION;"],
  ["RDS", "GRANT rds_replication TO app;"],
  ["Neon", undefined],
])("on %s, the script gives the right to replicate with %s", ([provider, sql]) => {
  const findings = requirementFindings({ provider, role: "app", replicates: false }, "pipe");
  expect(findings.find(({ message }) => message === "app has no replication rights").sql).toBe(sql);
});
