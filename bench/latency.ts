import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { CLI } from "../test/support/cli.ts";
import { listed, medians, percentile } from "./measure.ts";
import { checkEqual, onNewStack } from "./workloads.ts";

const LOAD_SECONDS = 20;

/** A row counts as visible when a reader that asks ten times a second first finds it. */
async function watch(pipe, load) {
  const sightings = [];
  let total = Infinity;
  void load.then(async () => {
    total = Number(await pipe.postgres("SELECT max(id) FROM ticks"));
  });
  while ((sightings.at(-1)?.id ?? 0) < total) {
    sightings.push({
      id: Number(await pipe.clickhouse("SELECT max(id) FROM ticks__versions")),
      atMs: Date.now(),
    });
    await sleep(100);
  }
  return sightings;
}

export async function latency() {
  const result = await medians(() =>
    onNewStack({ syncInterval: 1 }, async (pipe) => {
      await pipe.postgres(
        "CREATE TABLE ticks (id bigserial PRIMARY KEY, made timestamptz DEFAULT clock_timestamp(), memo text)",
      );
      await pipe.setup();
      const worker = spawn(process.execPath, [CLI, "run"], { env: { ...process.env, ...pipe.env } });
      await once(worker.stdout, "data");
      const script = `${pipe.env.WALHOUSE_CONFIG}.sql`;
      fs.writeFileSync(script, "INSERT INTO ticks (memo) SELECT md5(random()::text) FROM generate_series(1, 5)");
      const sightings = await watch(pipe, pipe.pgbench("-n", "-R", "200", "-T", String(LOAD_SECONDS), "-f", script));
      worker.kill();
      await once(worker, "exit");
      fs.rmSync(script);
      await checkEqual(pipe, "SELECT count(*), sum(id) FROM ticks");
      const rows = await pipe.postgres("SELECT id, extract(epoch FROM made) * 1000 FROM ticks");
      const delays = rows.map(
        ([id, madeMs]) => (sightings.find((seen) => seen.id >= Number(id)).atMs - Number(madeMs)) / 1000,
      );
      return {
        rate: rows.length / LOAD_SECONDS,
        p50: percentile(delays, 0.5),
        p95: percentile(delays, 0.95),
        worst: percentile(delays, 1),
      };
    }),
  );
  const { rate, ...delays } = result;
  console.log(`Commit to visible at ${rate.toFixed(0)} changes a second: ${listed(delays, 2, "s")}`);
}
