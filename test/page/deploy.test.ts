// The files in deploy/, and /metrics, before the programs that will read them.
import { spawnSync } from "node:child_process";
import path from "node:path";
import { expect, test } from "vitest";
import { METRICS } from "../../packages/common/metrics.ts";
import { begin } from "../support/expectations.ts";
import { newPipe } from "../support/new-pipe.ts";
import { serve } from "../support/watching.ts";

function run([program, ...args], input = "") {
  const cwd = path.resolve(import.meta.dirname, "../..");
  const { error, status, stdout, stderr } = spawnSync(program, args, { cwd, input, encoding: "utf8" });
  if (error) throw error;
  return { status, output: stdout + stderr };
}

test("systemd accepts the unit", () => {
  expect(run(["systemd-analyze", "verify", "deploy/walhouse.service"])).toEqual({ status: 0, output: "" });
});

test("promtool accepts the alert rules, which fire and clear as they should", () => {
  expect(run(["promtool", "check", "rules", "deploy/prometheus-rules.yml"])).toMatchObject({ status: 0 });
  expect(run(["promtool", "test", "rules", "test/page/prometheus-rules.test.yml"])).toMatchObject({ status: 0 });
});

test("promtool accepts the metrics, which have all of CloudWatch's, whatever a table is named", async () => {
  const pipe = await newPipe({ syncInterval: 1, audit: 0.5 });
  await begin(pipe, `CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE "a""} 1\nforged{b=""\\" (id int PRIMARY KEY)`);
  const { url } = await serve(pipe, "run");
  const scrape = async () => (await fetch(`${url}metrics`)).text();
  await pipe.postgres("INSERT INTO t VALUES (1), (2), (3)");
  await expect.poll(scrape).toMatch(/^walhouse_oldest_verified_seconds .*^walhouse_rows_total 3$/ms);

  const metrics = await scrape();
  expect(run(["promtool", "check", "metrics"], metrics)).toEqual({ status: 0, output: "" });
  for (const name of Object.keys(METRICS))
    expect(metrics).toMatch(new RegExp(`^walhouse${name.replace(/[A-Z]/g, "_$&").toLowerCase()}(_total)? \\d`, "m"));
  expect(metrics).toContain('walhouse_table_state{table="public.t",state="streaming"} 1');
  expect(metrics.match(/^walhouse_table_synced_to_timestamp_seconds/gm)).toHaveLength(2);
  expect(metrics).not.toMatch(/^forged/m);
});
