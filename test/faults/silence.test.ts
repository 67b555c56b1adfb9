import { spawn } from "node:child_process";
import { once } from "node:events";
import http from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { DynamoDBClient, ListTablesCommand } from "@aws-sdk/client-dynamodb";
import { expect, inject, onTestFinished, test, vi } from "vitest";
import { Target } from "../../packages/clickhouse/target.ts";
import { Source } from "../../packages/postgres/connection/source.ts";
import { CLIENT_OPTIONS, call } from "../../packages/state/aws/clients.ts";
import { CLI } from "../support/cli.ts";
import { begin, lines } from "../support/expectations.ts";
import { newPipe } from "../support/new-pipe.ts";
import { postgres } from "../support/pipe.ts";
import { silentProxy } from "./support/silent-proxy.ts";

const SILENCE_MS = 700;
const PATIENCE = { timeout: 90_000, interval: 100 };
const unavailable = (text) => ({ code: "POSTGRES_UNAVAILABLE", message: expect.stringContaining(text) });

async function sourceBehindProxy() {
  const proxy = await silentProxy(inject("stackEnv").WALHOUSE_POSTGRES_URL);
  const source = new Source(proxy.url, undefined, 1, SILENCE_MS);
  onTestFinished(() => source.close());
  return { proxy, source };
}

test.for([
  ["between calls", "SELECT pg_logical_emit_message"],
  ["in a slot call", "pg_logical_slot_peek_binary_changes"],
  ["in a copy", "ctid OPERATOR"],
])("run recovers when its connections to Postgres go silent %s", async ([, statement]) => {
  const pipe = await newPipe({ syncInterval: 1 }, { silenceMs: SILENCE_MS });
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY)");
  const proxy = await silentProxy(pipe.env.WALHOUSE_POSTGRES_URL);
  pipe.env.WALHOUSE_POSTGRES_URL = proxy.url;
  pipe.configure({ syncInterval: 1 });
  let times = 0;
  proxy.silenceAfter = (text) => text.includes(statement) && times++ === 0;
  await pipe.postgres("INSERT INTO t VALUES (1); CREATE TABLE u AS SELECT 2 AS id; ALTER TABLE u ADD PRIMARY KEY (id)");

  const stopping = new AbortController();
  const running = pipe.api.run({ signal: stopping.signal });
  const both = "SELECT id FROM (SELECT id FROM t UNION ALL SELECT id FROM u) ORDER BY id";
  await vi.waitFor(async () => expect(await lines(pipe, both)).toEqual(["1", "2"]), PATIENCE);
  expect(times).toBeGreaterThan(1);
  stopping.abort();
  await running;
});

test("a call is left alone while the server works on it, or while its rows wait for us", async () => {
  const { source } = await sourceBehindProxy();
  const longMs = 5 * SILENCE_MS;
  let rows = 0;
  const slowly = () => (rows++ === 0 ? sleep(longMs) : undefined);
  await Promise.all([
    source.query(`SELECT pg_sleep(${longMs / 1000})`),
    source.session((session) => session.copyOut("COPY (SELECT generate_series(1, 100000)) TO STDOUT", slowly)),
  ]);
  expect(rows).toBe(100_000);
});

test("the backend of a silent connection is ended, and with it its locks", async () => {
  const { proxy, source } = await sourceBehindProxy();
  let pid;
  const silenced = source.session((session) => {
    pid = session.backend.pid;
    proxy.silence();
    return session.query("SELECT");
  });
  await expect(silenced).rejects.toMatchObject(unavailable("each end waits for the other"));
  const left = () =>
    postgres(inject("stackEnv").WALHOUSE_POSTGRES_URL, `SELECT FROM pg_stat_activity WHERE pid = ${pid}`);
  await vi.waitFor(async () => expect(await left()).toEqual([]), PATIENCE);
});

test("a long call ends when the server cannot be reached at all", async () => {
  const { proxy, source } = await sourceBehindProxy();
  proxy.silenceAfter = (text) => (proxy.down ||= text.includes("pg_sleep"));
  await expect(source.query("SELECT pg_sleep(30)")).rejects.toMatchObject(unavailable("takes no other"));
});

test("a call ends after its time even if the server says that it works on it", async () => {
  const { source } = await sourceBehindProxy();
  const overdue = source.session((session) =>
    session.with({ statement_timeout: 1000 }, () => session.query("SET statement_timeout = 0; SELECT pg_sleep(600)")),
  );
  await expect(overdue).rejects.toMatchObject(unavailable("time is up"));
});

test("the set-up of a connection has a deadline", async () => {
  const { proxy, source } = await sourceBehindProxy();
  proxy.silenceAfter = (text) => text.includes("set_config");
  await expect(source.query("SELECT")).rejects.toMatchObject(unavailable("no answer"));
});

test.for(["silenceAfter", "silenceAfterAnswer"])("a call to ClickHouse ends if it goes silent: %s", async (hook) => {
  const proxy = await silentProxy(inject("stackEnv").WALHOUSE_CLICKHOUSE_URL);
  const target = new Target(proxy.url, undefined, { connectMs: 10_000, answerMs: 2000 });
  onTestFinished(() => target.close());
  proxy[hook] = () => true;
  await expect(target.query("SELECT number FROM numbers(100000)")).rejects.toMatchObject({
    code: expect.stringMatching(/^CLICKHOUSE_(BUSY|UNAVAILABLE)$/),
  });
});

test("a call to AWS ends if its answer stops halfway", async () => {
  const server = http.createServer((_, response) => response.writeHead(200).write("{"));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const client = new DynamoDBClient({
    ...CLIENT_OPTIONS,
    endpoint: `http://127.0.0.1:${server.address().port}`,
    region: "us-east-1",
    credentials: { accessKeyId: "local", secretAccessKey: "local" },
    maxAttempts: 1,
  });
  onTestFinished(() => {
    client.destroy();
    server.close();
  });
  await expect(call("DynamoDB", client.send(new ListTablesCommand()), 1000)).rejects.toMatchObject({
    code: "AWS_UNAVAILABLE",
    message: expect.stringContaining("no answer"),
  });
});

test("run stops on SIGTERM while it waits for a call that may take minutes", async () => {
  const pipe = await newPipe({ syncInterval: 1 });
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY)");
  const proxy = await silentProxy(pipe.env.WALHOUSE_CLICKHOUSE_URL);
  const waits = Promise.withResolvers();
  proxy.silenceAfter = (text) => {
    if (text.includes("INSERT INTO")) waits.resolve();
    return (proxy.down ||= text.includes("INSERT INTO"));
  };
  await pipe.postgres("INSERT INTO t VALUES (1)");
  const env = { ...process.env, ...pipe.env, WALHOUSE_CLICKHOUSE_URL: proxy.url };
  const child = spawn(process.execPath, [CLI, "run"], { env, stdio: "ignore" });
  onTestFinished(() => void child.kill("SIGKILL"));
  await waits.promise;
  child.kill("SIGTERM");
  await vi.waitFor(() => expect(child.exitCode).toBe(0), PATIENCE);

  await pipe.sync();
  expect(await lines(pipe, "SELECT id FROM t")).toEqual(["1"]);
});
