import { setTimeout as sleep } from "node:timers/promises";
import { Target } from "../packages/clickhouse/target.ts";
import { withActivity } from "../packages/engine/table/table-state.ts";
import { Session } from "../packages/postgres/connection/session.ts";
import { serverCpu } from "./measure.ts";
import { meterState } from "./tables.ts";
import { forEach, onNewStack } from "./workloads.ts";

const TABLES = Array.from({ length: 10 }, (_, place) => `t${place}`);
const ROWS = 10;
const QUERY_RUNS = 20;
const SETTINGS = {
  tables: ["tenant_*.*"],
  overrides: { "tenant_*.*": { union: "{table}" }, "tenant_*.t9": { exclude: ["v"] } },
  syncInterval: 1,
  audit: 0,
};

const inEachTable = (schema, sqlFor) => TABLES.map((name) => sqlFor(`${schema}.${name}`)).join(";");

const createTenant = (schema) =>
  `CREATE SCHEMA ${schema}; ${inEachTable(
    schema,
    (table) =>
      `CREATE TABLE ${table} (id int PRIMARY KEY, v text, ${table.split(".")[1]}_own int); INSERT INTO ${table} SELECT g, 'x' FROM generate_series(1, ${ROWS}) g`,
  )}`;

const migrateTenant = (schema, column) =>
  inEachTable(schema, (table) => `ALTER TABLE ${table} ADD ${column} int DEFAULT 1`);

/** Counts the statements that either database gets, until the result is disposed of. */
function countStatements() {
  const counts = { ClickHouse: 0, Postgres: 0 };
  const undo = [];
  for (const [side, { prototype }, methods] of [
    ["ClickHouse", Target, ["query", "command", "insert"]],
    ["Postgres", Session, ["query", "copyOut"]],
  ]) {
    for (const method of methods) {
      const original = prototype[method];
      prototype[method] = function (...args) {
        counts[side]++;
        return original.apply(this, args);
      };
      undo.push(() => Object.assign(prototype, { [method]: original }));
    }
  }
  return { counts, [Symbol.dispose]: () => undo.forEach((restore) => restore()) };
}

/** Runs the functions as their schedule would, until no table has work. `sync` would also check every table. */
async function settle(host) {
  host.triggers = false;
  for (let active = [0]; active.length > 0; ) {
    await sleep(SETTINGS.syncInterval * 1000);
    await host.call("poller", { trigger: "tick" });
    await host.call("batch-sync", {});
    const { head, summaries } = await host.services.state.sync.read();
    if (head.copying) await host.call("copy", { trigger: "request" });
    active = withActivity(summaries, "active");
  }
}

/** What it costs to follow some SQL. The functions start with nothing in memory, as new ones on Lambda do. */
async function costOf(pipe, sql) {
  await pipe.postgres(sql);
  const host = pipe.newHost();
  const traffic = meterState(host.services.stores.state);
  using statements = countStatements();
  const [start, servers] = [process.cpuUsage(), serverCpu()];
  await settle(host);
  const { user, system } = process.cpuUsage(start);
  const { ClickHouse, Postgres } = serverCpu();
  await host.close();
  return {
    "ClickHouse statements": statements.counts.ClickHouse,
    "Postgres statements": statements.counts.Postgres,
    "state MB read": traffic.read / 1e6,
    "state MB written": traffic.written / 1e6,
    "CPU s": (user + system) / 1e6,
    "ClickHouse CPU s": ClickHouse - servers.ClickHouse,
    "Postgres CPU s": Postgres - servers.Postgres,
  };
}

async function queryCost(pipe, sql) {
  const plan = (await pipe.clickhouse(`EXPLAIN ${sql}`)).flat();
  const start = serverCpu().ClickHouse;
  for (let run = 0; run < QUERY_RUNS; run++) await pipe.clickhouse(sql);
  return {
    "tables read": plan.filter((line) => line.includes("ReadFromMergeTree")).length,
    "ClickHouse CPU ms": (1000 * (serverCpu().ClickHouse - start)) / QUERY_RUNS,
  };
}

async function withTenants(pipe, count) {
  const report = (label, values) =>
    console.log(
      `${count} tenants, ${label}: ${Object.entries(values)
        .map(([measure, value]) => `${measure} ${Number(value.toFixed(2))}`)
        .join(", ")}`,
    );
  await pipe.postgres(forEach(count, createTenant("tenant_%1$s")));
  await pipe.setup();
  report("one row", await costOf(pipe, "UPDATE tenant_1.t0 SET v = 'y' WHERE id = 1"));
  report("add one", await costOf(pipe, createTenant("tenant_new")));
  report("migrate one", await costOf(pipe, migrateTenant("tenant_new", "c")));
  report("migrate all", await costOf(pipe, forEach(count, migrateTenant("tenant_%1$s", "c"))));
  for (const name of TABLES) {
    const [[sum]] = await pipe.clickhouse(`SELECT sum(c) FROM ${name}`);
    if (Number(sum) !== (count + 1) * ROWS) throw new Error(`Union ${name} has ${sum} rows with the new column`);
  }
  report("query one's own view", await queryCost(pipe, "SELECT max(v) FROM tenant_1_t0"));
  report("query the union for one", await queryCost(pipe, "SELECT max(v) FROM t0 WHERE _schema = 'tenant_1'"));
  report("query the union for all", await queryCost(pipe, "SELECT max(v) FROM t0"));
}

/** How the cost of changes grows with the number of tenants, each of ten tables. Each size is run once. */
export async function tenants() {
  for (const count of (process.env.WALHOUSE_BENCH_TENANTS ?? "50,500").split(",").map(Number))
    await onNewStack(SETTINGS, (pipe) => withTenants(pipe, count));
}
