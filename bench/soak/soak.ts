// Kills overlapping workers under pgbench and random migrations, then runs `walhouse verify`. Usage: soak.ts [KILLS]
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { spawnTethered } from "../../packages/dev/tether.js";
import { openStores } from "../../packages/state/open-stores.ts";
import { PipeState } from "../../packages/state/pipe-state.ts";
import { clickhouse, postgres } from "../../test/support/pipe.ts";
import { startTestStack } from "../../test/support/stack.ts";
import { randomMigration, SIDE_TABLES, SIDE_WRITES } from "./migrations.ts";
import { Workers } from "./workers.ts";

const KILLS = Number(process.argv[2] ?? 200);
const WORKERS = 3;
const KILL_EVERY_MS = 1000;
const KILLS_IN_A_ROW = 10;
const MIGRATE_EVERY_MS = 4000;
const LONGEST_MS = 30 * 60_000;
const CLI = [process.execPath, path.join(import.meta.dirname, "../../packages/hosts/cli/main.ts")];

const BALANCES = { pgbench_accounts: "abalance", pgbench_tellers: "tbalance", pgbench_branches: "bbalance" };
const TIMES_ASKED = 200;
const overrides = Object.fromEntries(Object.keys(BALANCES).map((table) => [table, { history: true }]));

const dir = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-soak-"));
process.once("exit", () => fs.rmSync(dir, { recursive: true, force: true, maxRetries: 5 }));
setTimeout(() => {
  throw new Error("The soak did not end in time");
}, LONGEST_MS).unref();

const stack = await startTestStack({ dir });
const env = { ...process.env, ...stack.env, WALHOUSE_CONFIG: path.join(dir, "walhouse.json") };
const stores = openStores("walhouse", env);
const state = new PipeState(stores.state, 0);
const url = env.WALHOUSE_POSTGRES_URL;
const pgbench = path.join(stack.postgres.bin, "pgbench");

async function execute(...command) {
  const { child, exited } = spawnTethered(command, { env, stdio: ["ignore", "pipe", "pipe"] });
  const [{ code }, ...output] = await Promise.all([exited, text(child.stdout), text(child.stderr)]);
  if (code !== 0) throw new Error(`${path.basename(command[0])} failed:\n${output.join("")}`);
  return output.join("");
}

const tally = { kills: 0, holders: 0, poller: 0, sync: 0, copy: 0, transactions: 0, migrations: 0 };
const killing = () => tally.kills < KILLS;

/** The side script has one client, since two would collide on keys. */
async function write(...options) {
  while (killing()) {
    const output = await execute(pgbench, "--no-vacuum", "--time=10", ...options, url);
    tally.transactions += Number(/actually processed: (\d+)/.exec(output)[1]);
  }
}

async function migrate() {
  for (; killing(); await sleep(MIGRATE_EVERY_MS)) {
    await postgres(url, randomMigration());
    tally.migrations++;
  }
}

/** On a slow machine, kills with no break would leave all the work to `verify`. */
async function recovery() {
  const startMs = Date.now();
  while (((await state.sync.head())?.timeMs ?? 0) < startMs) await sleep(200);
  console.log(`${tally.kills} of ${KILLS} kills; caught up in ${((Date.now() - startMs) / 1000).toFixed(1)} s`);
}

async function kill(workers) {
  while (killing()) {
    const pause = sleep(KILL_EVERY_MS);
    const leases = await workers.killBusy(["sync", "poller", "sync", "copy"][tally.kills % 4], 200);
    for (const lease of leases) tally[lease]++;
    if (leases.length > 0) tally.holders++;
    await (++tally.kills % KILLS_IN_A_ROW === 0 ? recovery() : pause);
  }
}

/** Each transaction adds the same amount to the three tables. Half of the times are those of commits, and half just before. */
async function checkBalances(statuses) {
  const ask = (sql) => clickhouse(env.WALHOUSE_CLICKHOUSE_URL, sql);
  const updates = (table) => `${table}__history WHERE _operation = 'update'`;
  const [[transactions]] = await postgres(url, "SELECT count(*) FROM pgbench_history");
  const [counts] = await ask(
    `SELECT ${Object.keys(BALANCES)
      .map((table) => `(SELECT count() FROM ${updates(table)})`)
      .join()}`,
  );
  if (counts.some((count) => count !== transactions))
    throw new Error(`${transactions} transactions left ${counts.join(", ")} updates`);
  const starts = statuses.flatMap(({ notes }) => /history begins at (\S+)/.exec(notes.join(" "))?.[1] ?? []);
  const covered = `_committed_at > parseDateTime64BestEffort('${starts.sort((a, b) => a.localeCompare(b)).at(-1)}') + 1`;
  const times = await ask(
    `SELECT _committed_at - toIntervalMicrosecond(rand() % 2) FROM ${updates("pgbench_branches")} AND ${covered} ORDER BY rand() LIMIT ${TIMES_ASKED}`,
  );
  for (const [time] of times) {
    const sums = Object.entries(BALANCES).map(
      ([table, column]) => `(SELECT sum(${column}) FROM ${table}__at(time = '${time}'))`,
    );
    const [found] = await ask(`SELECT ${sums.join()}`);
    if (new Set(found).size > 1) throw new Error(`At ${time} the balances are ${found.join(", ")}`);
  }
  console.log(`Each history has ${transactions} updates, and their balances agree at ${times.length} times`);
}

try {
  const script = path.join(dir, "side.sql");
  fs.writeFileSync(script, SIDE_WRITES);
  fs.writeFileSync(env.WALHOUSE_CONFIG, JSON.stringify({ syncInterval: 1, batchSize: 500, audit: 0.5, overrides }));
  await execute(pgbench, "--initialize", "--scale=1", url);
  await postgres(url, SIDE_TABLES);
  await execute(...CLI, "setup");

  const startMs = Date.now();
  const workers = new Workers(env, WORKERS);
  const load = [write("--client=2", "--rate=50"), write(`--file=${script}`, "--rate=10"), migrate()];
  await Promise.all([kill(workers), ...load]).finally(() => workers.stop());

  const said = (pattern) => workers.lines.filter((line) => pattern.test(line));
  console.log(`${Math.round((Date.now() - startMs) / 1000)} s, ${WORKERS} workers
${tally.transactions} pgbench transactions, ${tally.migrations} migrations
${tally.kills} SIGKILLs, ${tally.holders} of a lease holder (poller ${tally.poller}, batch-sync ${tally.sync}, copy ${tally.copy})
${said(/: Copied /).length} copies, ${said(/: Reloading/).length} of them reloads, and ${said(/: Schema change/).length} schema changes were logged meanwhile`);
  const { tables } = JSON.parse(await execute(...CLI, "status", "--json"));
  console.log(
    `The audit has found equal: ${tables.flatMap(({ target, verifiedAt }) => (verifiedAt ? target : [])).join(", ")}`,
  );
  const verdicts = await execute(...CLI, "verify");
  console.log(verdicts);
  await checkBalances(tables);
  workers.lines.push(...verdicts.split("\n"));
  // A refresh or a repair would make the tables equal whatever had been lost.
  const alarming = said(
    /Changes were missed|Repairing|audit cannot|\[INTERNAL\]|(pgbench_\w+|\blog): (Reloading|Copying: (?!first copy))/,
  );
  if (alarming.length > 0) throw new Error(alarming.join("\n"));
} finally {
  stores.close();
  await stack.stop();
}
