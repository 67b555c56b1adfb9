import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { CLI } from "../test/support/cli.ts";
import { listed, percentile } from "./measure.ts";
import { checkEqual, onEmbedded } from "./workloads.ts";

const LOAD_SECONDS = Number(process.env.WALHOUSE_BENCH_SECONDS ?? 600);
const SAMPLES = 5;

/** A row counts as visible when a reader that rests 20 ms between its queries first has it in an answer. */
async function watch(pipe, load) {
  const sightings = [];
  let total = Infinity;
  void load.then(async () => {
    total = Number(await pipe.postgres("SELECT max(id) FROM ticks"));
  });
  for (let id = 0; id < total; await sleep(20)) {
    id = Number(await pipe.clickhouse("SELECT max(id) FROM ticks__versions"));
    sightings.push({ id, atMs: Date.now() });
  }
  return sightings;
}

/** What must not grow. It reads Linux's /proc. */
async function footprint(pipe, worker) {
  const files = fs.readdirSync(pipe.env.WALHOUSE_STATE_DIR, { recursive: true });
  const sizeOf = (file) => fs.statSync(path.join(pipe.env.WALHOUSE_STATE_DIR, file), { throwIfNoEntry: false })?.size;
  const parts = "SELECT countIf(active), count() FROM system.parts WHERE database = currentDatabase()";
  const [[active, all]] = await pipe.clickhouse(parts);
  return {
    "active parts": Number(active),
    "all parts": Number(all),
    "MB of memory": /VmRSS:\s*(\d+)/.exec(fs.readFileSync(`/proc/${worker.pid}/status`, "utf8"))[1] / 1024,
    "MB of state": files.reduce((sum, file) => sum + (sizeOf(file) ?? 0), 0) / 2 ** 20,
  };
}

async function sample(pipe, worker) {
  for (let count = 1; count <= SAMPLES; count++) {
    await sleep((LOAD_SECONDS * 1000) / SAMPLES);
    const values = Object.entries(await footprint(pipe, worker)).map(([name, value]) => `${value.toFixed(0)} ${name}`);
    console.log(`After ${(count * LOAD_SECONDS) / SAMPLES} s: ${values.join(", ")}`);
  }
}

export const latency = () =>
  onEmbedded({ syncInterval: 0.1, pollInterval: 0.1 }, async (pipe) => {
    await pipe.postgres(
      "CREATE TABLE ticks (id bigserial PRIMARY KEY, made timestamptz DEFAULT clock_timestamp(), memo text)",
    );
    await pipe.setup();
    const worker = spawn(process.execPath, [CLI, "run"], { env: { ...process.env, ...pipe.env } });
    await once(worker.stdout, "data");
    const script = `${pipe.env.WALHOUSE_CONFIG}.sql`;
    fs.writeFileSync(script, "INSERT INTO ticks (memo) SELECT md5(random()::text) FROM generate_series(1, 5)");
    const load = pipe.pgbench("-n", "-R", "200", "-T", String(LOAD_SECONDS), "-f", script);
    const [sightings] = await Promise.all([watch(pipe, load), sample(pipe, worker)]);
    worker.kill();
    await once(worker, "exit");
    fs.rmSync(script);
    await checkEqual(pipe, "SELECT count(*), sum(id) FROM ticks");
    const rows = await pipe.postgres("SELECT id, extract(epoch FROM made) * 1000 FROM ticks ORDER BY id");
    let next = 0;
    const delays = rows.map(([id, madeMs]) => {
      while (sightings[next].id < Number(id)) next++;
      return (sightings[next].atMs - Number(madeMs)) / 1000;
    });
    const times = { p50: percentile(delays, 0.5), p95: percentile(delays, 0.95), worst: percentile(delays, 1) };
    const rate = (rows.length / LOAD_SECONDS).toFixed(0);
    console.log(`Commit to visible at ${rate} changes a second for ${LOAD_SECONDS} s: ${listed(times, 2, "s")}`);
  });
