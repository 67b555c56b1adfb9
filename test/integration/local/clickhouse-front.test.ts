import { randomUUID } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { ClickHouseLogLevel, createClient } from "@clickhouse/client";
import { afterAll, beforeAll, expect, inject, test } from "vitest";

// With WALHOUSE_TEST_CLICKHOUSE_URL these run against a real server, which shows that the front behaves like one.
const url = new URL(inject("stackEnv").WALHOUSE_CLICKHOUSE_URL);
const admin = createClient({ url: url.href });
const database = `front_${randomUUID().slice(0, 8)}`;
const connect = (name) =>
  createClient({
    url: new URL(`/${name}`, url).href,
    max_open_connections: 32,
    log: { level: ClickHouseLogLevel.OFF },
  });
const client = connect(database);

const command = (query) => client.command({ query });
const rows = async (query, more = {}) => (await client.query({ query, format: "JSONCompactEachRow", ...more })).json();
const bytes = async (query) => buffer((await client.exec({ query })).stream);
const insert = async (query, data, more = {}) =>
  buffer((await client.exec({ query, values: Readable.from([data], { objectMode: false }), ...more })).stream);

beforeAll(() => admin.command({ query: `CREATE DATABASE ${database}` }));
afterAll(async () => {
  await admin.command({ query: `DROP DATABASE ${database} SYNC` });
  await Promise.all([admin.close(), client.close()]);
});

test("answers a ping, and in TabSeparated unless told otherwise", async () => {
  expect(await client.ping()).toEqual({ success: true });
  expect(String(await bytes("SELECT currentDatabase(), NULL"))).toBe(`${database}\t\\N\n`);
});

test("returns binary results whole", async () => {
  expect([...(await bytes("SELECT unhex('00FF80') FORMAT RowBinary"))]).toEqual([3, 0, 255, 128]);
});

test("gives each of many concurrent requests its own settings and parameters", async () => {
  const texts = Array.from({ length: 200 }, (_, i) => `it's \\ \t\n\`é ${i}`);
  const ask = (text, i) =>
    rows("SELECT {text:String}, {list:Array(String)}, getSetting('log_comment')", {
      query_params: { text, list: [text] },
      clickhouse_settings: i % 2 ? { log_comment: text } : {},
    });
  expect(await Promise.all(texts.map(ask))).toEqual(texts.map((text, i) => [[text, [text], i % 2 ? text : ""]]));
});

test("reports errors with their code and type", async () => {
  await expect(rows("SELECT * FROM missing")).rejects.toMatchObject({ code: "60", type: "UNKNOWN_TABLE" });
  await expect(command("1 + 1")).rejects.toMatchObject({ code: "62", type: "SYNTAX_ERROR" });
  const lost = connect("missing");
  await expect(lost.command({ query: "SELECT 1" })).rejects.toMatchObject({ code: "81", type: "UNKNOWN_DATABASE" });
  await lost.close();
});

test("a query that fails midway leaves nothing in the next result", async () => {
  await expect(rows("SELECT throwIf(number = 70000) FROM numbers(100000)")).rejects.toThrow(/throwIf/);
  expect(await rows("SELECT 1")).toEqual([[1]]);
});

test.each(["settings", "`a) FORMAT \\` SETTINGS '`"])("inserts into a table named %s", async (table) => {
  const columns = "`) SETTINGS x`, `FORMAT -- \\\\`";
  await command(`CREATE TABLE ${table} (\`) SETTINGS x\` String, \`FORMAT -- \\\\\` UInt8) ENGINE = Memory`);
  const data = await bytes("SELECT 'a' AS `) SETTINGS x`, 7 AS `FORMAT -- \\\\` FORMAT Native");
  await insert(`INSERT INTO ${table} (${columns}) SETTINGS log_comment = ') FORMAT' FORMAT Native`, data);
  await insert(`INSERT INTO ${database}.${table} FORMAT Native`, data);
  expect(await rows(`SELECT ${columns}, count() = 2 FROM ${table} GROUP BY ALL`)).toEqual([["a", 7, 1]]);
});

test("inserts 1,500 columns with long names", async () => {
  const names = Array.from({ length: 1500 }, (_, i) => `c${String(i).padStart(62, "0")}`);
  await command(`CREATE TABLE wide (${names.join(" UInt8, ")} UInt8) ENGINE = Memory`);
  await insert(`INSERT INTO wide (${names.join(", ")}) FORMAT RowBinary`, Buffer.alloc(1500, 9));
  expect(await rows(`SELECT ${names.at(-1)} FROM wide`)).toEqual([[9]]);
});

test("a constraint sees the log_comment of the insert", async () => {
  await command("CREATE TABLE fenced (n UInt8, CONSTRAINT c CHECK getSetting('log_comment') = 'ok') ENGINE = Memory");
  const attempt = (log_comment) =>
    insert("INSERT INTO fenced FORMAT RowBinary", Buffer.of(1), { clickhouse_settings: { log_comment } });
  await attempt("ok");
  await expect(attempt("stale")).rejects.toMatchObject({ code: "469", type: "VIOLATED_CONSTRAINT" });
  expect(await rows("SELECT n FROM fenced")).toEqual([[1]]);
});

test("a client that goes away in the middle of a body inserts nothing", async () => {
  await command("CREATE TABLE cut (n UInt8) ENGINE = MergeTree ORDER BY n");
  const query = "INSERT INTO cut FORMAT RowBinary";
  const request = http.request(new URL(`/?${new URLSearchParams({ database, query })}`, url), { method: "POST" });
  request.write(Buffer.alloc(1000, 1), () => request.destroy());
  await once(request, "error");
  await insert(query, Buffer.of(2));
  expect(await rows("SELECT DISTINCT n FROM cut")).toEqual([[2]]);
});

test("mutations that wait hold up no other request", async () => {
  await command("CREATE TABLE slow (n UInt8, v UInt8) ENGINE = MergeTree ORDER BY n");
  await command("INSERT INTO slow VALUES (1, 0)");
  await command("SYSTEM STOP MERGES slow");
  const mutate = () => command("ALTER TABLE slow UPDATE v = v + 1 WHERE 1 SETTINGS mutations_sync = 1");
  const mutations = Promise.all(Array.from({ length: 8 }, mutate));
  const waiting = "SELECT toUInt8(count()) FROM system.mutations WHERE database = currentDatabase() AND NOT is_done";
  await expect.poll(() => rows(waiting), { timeout: 60_000 }).toEqual([[8]]);
  await command("SYSTEM START MERGES slow");
  await mutations;
  expect(await rows("SELECT v FROM slow")).toEqual([[8]]);
});
