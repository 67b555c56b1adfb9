import { spawn } from "node:child_process";
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import net from "node:net";
import os from "node:os";
import path from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { requireUsableTarget } from "../../../packages/clickhouse/preflight.ts";
import { Target } from "../../../packages/clickhouse/target.ts";
import { startStack } from "../../../packages/dev/stack.ts";
import { begin, expectSame, migrate } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";
import { clickhouse } from "../../support/pipe.ts";

const CONNECT_TIMEOUT_MS = 300;

function targetAt(url) {
  const target = new Target(url, undefined, { connectMs: CONNECT_TIMEOUT_MS, answerMs: 120_000 });
  onTestFinished(() => target.close());
  return target;
}

/** A server in front of the pipe's ClickHouse, which passes each statement through `change`. */
async function frontOf(pipe, change) {
  const real = new URL(pipe.env.WALHOUSE_CLICKHOUSE_URL);
  const relay = async (request, response) => {
    const body = await change(await text(request));
    const headers = { authorization: request.headers.authorization };
    const reply = await fetch(real.origin + request.url, { method: "POST", body, headers });
    response.writeHead(reply.status).end(await reply.text());
  };
  const front = http.createServer((request, response) => void relay(request, response));
  await once(front.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void front.close());
  return Object.assign(new URL(real), { protocol: "http:", host: `127.0.0.1:${front.address().port}` }).href;
}

// Linux drops the packets of a new connection while the listener's queue is full.
test.runIf(process.platform === "linux")("a server that drops packets is unavailable, and not busy", async () => {
  const listener = `require("net").createServer().listen({ host: "127.0.0.1", port: 0, backlog: 1 }, function () {
    require("fs").writeSync(1, String(this.address().port));
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 180000);
    process.exit();
  })`;
  const child = spawn(process.execPath, ["-e", listener]);
  const port = Number((await once(child.stdout, "data"))[0]);
  const fillers = [0, 1].map(() => net.connect(port, "127.0.0.1"));
  onTestFinished(() => {
    for (const filler of fillers) filler.destroy();
    child.kill("SIGKILL");
  });
  await Promise.all(fillers.map((filler) => once(filler, "connect")));
  const unavailable = { code: "CLICKHOUSE_UNAVAILABLE", message: expect.stringContaining("no connection within") };
  await expect(targetAt(`http://127.0.0.1:${port}`).query("SELECT 1")).rejects.toMatchObject(unavailable);
  await expect(
    targetAt(`https://127.0.0.1:${port}`).insert("INSERT INTO t FORMAT TSV", [Buffer.from("1")]),
  ).rejects.toMatchObject(unavailable);
});

test("a server that takes the connection and answers late is waited for", async () => {
  const url = await frontOf(await newPipe(), (sql) => sleep(3 * CONNECT_TIMEOUT_MS, sql));
  expect(await targetAt(url).query("SELECT 7 AS n")).toEqual([{ n: 7 }]);
});

test("an ALTER waits for the active replicas alone", async () => {
  const { target } = (await newPipe()).host.services;
  expect(await target.query("SELECT toString(getSetting('alter_sync')) AS value")).toEqual([{ value: "3" }]);
});

test("an old version and a wrong engine are refused", async () => {
  const pipe = await newPipe();
  const posingAs = async (version) => targetAt(await frontOf(pipe, (sql) => sql.replace("version()", `'${version}'`)));
  for (const version of ["25.8.1.1", "25.10.1.1", "26.1.1.1"]) await requireUsableTarget(await posingAs(version));
  for (const version of ["25.7.9.1", "24.12.1.1"])
    await expect(requireUsableTarget(await posingAs(version))).rejects.toThrow(`${version} is too old`);

  await pipe.clickhouse(`CREATE DATABASE ${pipe.name}_memory ENGINE = Memory`);
  onTestFinished(() => pipe.clickhouse(`DROP DATABASE ${pipe.name}_memory`));
  await expect(requireUsableTarget(targetAt(`${pipe.env.WALHOUSE_CLICKHOUSE_URL}_memory`))).rejects.toThrow(
    /has the Memory engine/,
  );
});

test("an error keeps the name that ClickHouse quotes, and no value", async () => {
  const { target } = (await newPipe()).host.services;
  const messageOf = (sql) => target.command(sql).catch((error) => error.message);
  expect(
    await messageOf("CREATE TABLE t (id Int8, _row_exists Int8) ENGINE = ReplacingMergeTree ORDER BY id"),
  ).toContain("'_row_exists'");
  for (const sql of ["SELECT nope, 's3cret'", "SELECT toInt8('s3cret')", "SELECT nope('column ', 's3cret')"])
    expect(await messageOf(sql)).toMatch(/^ClickHouse: (?!.*s3cret)/);
});

test("no error holds a value, whether it was in the statement or in a row", async () => {
  const pipe = await newPipe();
  await pipe.clickhouse("CREATE TABLE t (id Int8, v String) ENGINE = MergeTree ORDER BY id");
  await pipe.clickhouse("INSERT INTO t VALUES (1, 's3cret'), (2, '7654321000')");
  const statements = [
    "SELECT 1 FROM t WHERE id IN (7654321 7654321)",
    "SELECT 's3cret",
    `SELECT 1 SETTINGS max_threads = 1 ${"s3cret ".repeat(10)}`,
    "SELECT nope FROM t WHERE id = 7654321",
    "SELECT toIPv4(v) FROM t",
    "SELECT accurateCast(toInt64(v), 'Int8') FROM t WHERE id = 2",
    "SELECT CAST(v, 'Enum(\\'a\\')') FROM t",
    "SELECT match('a', concat('(', v)) FROM t",
    "ALTER TABLE t DELETE WHERE id IN (7654321 7654321)",
    "ALTER TABLE t MODIFY COLUMN v UUID",
  ];
  for (const sql of statements)
    await expect(pipe.host.services.target.command(sql), sql).rejects.toThrow(/^ClickHouse: (?!.*(s3cret|7654321))/);
});

test("an insert's rows can start with any byte, as they do with the number of its columns", async () => {
  const pipe = await newPipe();
  const { target } = pipe.host.services;
  const names = Array.from({ length: 127 }, (_, n) => `c${n}`);
  await pipe.clickhouse(`CREATE TABLE t (${names.map((name) => `${name} UInt8`).join()}) ENGINE = Null`);
  for (const first of Buffer.from("\t\n\r \"#'(-/;`")) {
    const some = names.slice(0, first);
    const columns = some.map((name) => Buffer.from([name.length, ...Buffer.from(`${name}\x05UInt8`), 1]));
    const inserting = target.insert(`INSERT INTO t (${some.join()}) FORMAT Native`, [Buffer.of(first, 1), ...columns]);
    await expect(inserting).resolves.toBeUndefined();
  }
});

test("the local stack can take the default settings of an older release", async () => {
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-compatibility-"));
  vi.stubEnv("WALHOUSE_CLICKHOUSE_COMPATIBILITY", "23.8");
  const stack = await startStack({ dir }).finally(() => vi.unstubAllEnvs());
  onTestFinished(() => stack.stop().then(() => fs.rmSync(dir, { recursive: true })));
  const sql = "SELECT getSetting('compatibility'), getSetting('enable_analyzer')";
  expect(await clickhouse(stack.env.WALHOUSE_CLICKHOUSE_URL, sql)).toEqual([["23.8", "false"]]);
});

test("inserts are compressed when the URL asks for it, as they are for any host but this one", async () => {
  const pipe = await newPipe();
  const sent = [];
  // Only an insert has a limit of its own on the size of its statement.
  const isInsert = ({ path }) => /max_query_size=(?!16777216)/.test(path);
  const note = ({ request }) => isInsert(request) && sent.push(request.getHeader("content-encoding"));
  subscribe("http.client.request.start", note);
  onTestFinished(() => void unsubscribe("http.client.request.start", note));
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
  pipe.env.WALHOUSE_CLICKHOUSE_URL += "?compress=1";
  pipe.configure({});
  await migrate(pipe, "INSERT INTO t SELECT generate_series(2, 50000)");
  await expectSame(pipe, "SELECT count(*), sum(id) FROM t");
  expect(sent).toEqual([undefined, "zstd"]);
});
