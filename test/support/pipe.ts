import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import pg from "pg";
import { METRICS } from "../../packages/common/metrics.ts";
import { Host } from "../../packages/hosts/process/host.ts";
import { Pipe } from "../../packages/hosts/process/pipe.ts";
import { slotName } from "../../packages/postgres/replication/slot.ts";
import { provision } from "../../packages/tools/setup.ts";
import { asUser, DATABASE_PREFIX } from "./stack.ts";

const withDatabase = (url, name) => Object.assign(new URL(url), { pathname: `/${name}` }).href;

/** Runs SQL on a connection of its own. The rows are those of the last statement, with every value as text. */
export async function postgres(url, sql) {
  const client = new pg.Client({ connectionString: url, types: { getTypeParser: () => (text) => text } });
  client.on("error", () => {});
  await client.connect();
  try {
    await client.query("SET TimeZone = 'UTC'; SET DateStyle = ISO");
    return [await client.query({ text: sql, rowMode: "array" })].flat().at(-1).rows;
  } finally {
    await client.end();
  }
}

/** Runs SQL with ClickHouse's default settings, and returns the answer's text. */
export async function clickhouseText(url, sql, settings = {}) {
  const { origin, pathname, username, password } = new URL(url);
  const query = new URLSearchParams({
    database: pathname.slice(1) || "default",
    output_format_decimal_trailing_zeros: "1",
    ...settings,
  });
  const headers = username ? { "X-ClickHouse-User": username, "X-ClickHouse-Key": decodeURIComponent(password) } : {};
  const reply = await fetch(`${origin}/?${query.toString()}`, {
    method: "POST",
    body: sql,
    // The server drops an idle connection, which a test that blocks on a program would not notice in time.
    headers: { ...headers, Connection: "close" },
  });
  const text = await reply.text();
  if (!reply.ok) throw new Error(text.slice(0, 500));
  return text;
}

const ESCAPES = { b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v", 0: "\0" };
const readCell = (cell) => (cell === "\\N" ? null : cell.replace(/\\(.)/g, (_, char) => ESCAPES[char] ?? char));

/** Rows of text, as `postgres` gives them. */
export async function clickhouse(url, sql) {
  return (await clickhouseText(url, sql))
    .split("\n")
    .slice(0, -1)
    .map((line) => line.split("\t").map(readCell));
}

export const onEmbeddedStore = (stackEnv) => ({ ...stackEnv, WALHOUSE_LOCAL: "" });

/** A pipe of its own on the given stack, with a new database on each side. Its functions run in this process. */
export async function openPipe(stackEnv, settings = {}, tuning = {}, databaseOptions = "") {
  const name = `${DATABASE_PREFIX}${randomBytes(6).toString("hex")}`;
  await postgres(stackEnv.WALHOUSE_POSTGRES_URL, `CREATE DATABASE ${name} ${databaseOptions}`);
  await clickhouse(stackEnv.WALHOUSE_CLICKHOUSE_URL, `CREATE DATABASE ${name}`);
  const postgresUrl = withDatabase(stackEnv.WALHOUSE_POSTGRES_URL, name);
  const clickhouseUrl = withDatabase(stackEnv.WALHOUSE_CLICKHOUSE_URL, name);
  const ownStateDir = path.join(os.tmpdir(), `walhouse-${name}`);
  const env = {
    WALHOUSE_STATE_DIR: ownStateDir,
    ...stackEnv,
    WALHOUSE_POSTGRES_URL: postgresUrl,
    WALHOUSE_CLICKHOUSE_URL: asUser(clickhouseUrl),
    WALHOUSE_CONFIG: path.join(os.tmpdir(), `walhouse-${name}.json`),
  };
  const hosts = [];
  const telemetry = {
    log: (level, message, fields) => pipe.logs.push({ level, message, ...fields }),
    metric: (metric, value) => {
      pipe.metrics[metric] += value;
    },
  };
  const pipe = {
    name,
    slot: slotName(name),
    env,
    telemetry,
    logs: [],
    /** Sums, by name. Each starts at 0, so a check of a name that does not exist fails. */
    metrics: Object.fromEntries(Object.keys(METRICS).map((metric) => [metric, 0])),
    /** A test that damages ClickHouse sets this. In any other, a repair would hide a fault, so it fails the test. */
    isDamaged: false,
    host: undefined,
    get api() {
      return new Pipe(pipe.host);
    },
    /** Another worker, with connections of its own. */
    newHost(more = {}) {
      hosts.push(new Host({ telemetry, env, tuning: { ...tuning, ...more } }, false));
      return hosts.at(-1);
    },
    /** Replaces the settings, as a deploy does. */
    configure(more) {
      fs.writeFileSync(env.WALHOUSE_CONFIG, JSON.stringify({ name, ...more }));
      pipe.host = pipe.newHost();
    },
    /** As the superuser, whatever role the pipe uses. */
    postgres: (sql) => postgres(postgresUrl, sql),
    /** The administrator's. */
    clickhouseUrl,
    /** As the administrator. The pipe itself has only the grants that `check` prints. */
    clickhouse: (sql) => clickhouse(clickhouseUrl, sql),
    async setup() {
      await provision(pipe.host);
      await pipe.sync();
    },
    async sync(options) {
      const { problems } = await pipe.api.sync(options);
      if (problems.length > 0) throw new Error(problems.join("\n"));
    },
    refresh: (...tables) => pipe.api.refresh(tables),
    status: () => pipe.api.status(),
    table: async (table) => (await pipe.status()).tables.find((entry) => entry.table === table),
    /** What `walhouse verify` finds, as one list. It fails unless every selected table was compared. */
    async differences() {
      const verdicts = await pipe.api.verify();
      const { tables, leftOut } = await pipe.status();
      assert.notDeepEqual(verdicts, [], "No table was compared");
      assert.deepEqual(
        [
          ...leftOut,
          ...tables.filter(({ problem }) => problem),
          ...verdicts.filter(({ outcome }) => outcome !== "compared"),
        ],
        [],
      );
      return verdicts.flatMap(({ table, differences }) => differences.map((difference) => ({ table, ...difference })));
    },
    async close() {
      await Promise.all(hosts.splice(0).map((host) => host.close()));
      env.WALHOUSE_POSTGRES_URL = postgresUrl;
      const host = pipe.newHost();
      await new Pipe(host).teardown().finally(() => host.close());
      await postgres(stackEnv.WALHOUSE_POSTGRES_URL, `DROP DATABASE ${name} WITH (FORCE)`);
      await clickhouse(stackEnv.WALHOUSE_CLICKHOUSE_URL, `DROP DATABASE ${name} SYNC`);
      for (const file of [env.WALHOUSE_CONFIG, ownStateDir]) fs.rmSync(file, { recursive: true, force: true });
      const repairs = pipe.logs.filter(({ message }) => message.startsWith("Repairing"));
      if (!pipe.isDamaged) assert.deepEqual(repairs, [], "The audit repaired rows");
    },
  };
  pipe.configure(settings);
  return pipe;
}
