import fs from "node:fs";
import os from "node:os";
import { expect, test } from "vitest";
import { freePort } from "../../../packages/dev/ports.ts";
import { loadSettings } from "../../../packages/settings/file.ts";
import { walhouse } from "../../support/cli.ts";
import { newAwsPipe } from "../../support/new-pipe.ts";

const changed = (url, parts) => Object.assign(new URL(url), parts).href;

async function expectOneMessage(env, pattern) {
  const { code, output } = await walhouse(env, "setup");
  expect(code).toBe(1);
  expect(output.trim().split("\n")).toEqual([expect.stringMatching(pattern)]);
  expect(output).not.toContain("s3cret");
}

test.each([
  ["a wrong password", "POSTGRES", { password: "s3cret" }, /password authentication failed.*POSTGRES_LOGIN/],
  ["a missing database", "POSTGRES", { pathname: "/nowhere" }, /"nowhere" does not exist.*POSTGRES_LOGIN/],
  ["a missing ClickHouse database", "CLICKHOUSE", { pathname: "/nowhere" }, /nowhere.*CLICKHOUSE_LOGIN/],
  ["ClickHouse's native port", "CLICKHOUSE", { port: "9440" }, /native port 9440/],
])("%s gets one message", async (_, side, parts, pattern) => {
  const { env } = await newAwsPipe();
  const variable = `WALHOUSE_${side}_URL`;
  await expectOneMessage({ ...env, [variable]: changed(env[variable], parts) }, pattern);
});

test("a server that is down, an unset URL and a broken one each get one message", async () => {
  const { env } = await newAwsPipe();
  const down = changed(env.WALHOUSE_POSTGRES_URL, { port: await freePort() });
  await expectOneMessage({ ...env, WALHOUSE_POSTGRES_URL: down }, /ECONNREFUSED.*POSTGRES_UNAVAILABLE/);
  await expectOneMessage({ ...env, WALHOUSE_CLICKHOUSE_URL: "" }, /WALHOUSE_CLICKHOUSE_URL is not set/);
  await expectOneMessage({ ...env, WALHOUSE_POSTGRES_URL: "postgres://me:s3cret#1@127.0.0.1/db" }, /write # as %23/);
});

test("a missing table and a mistyped key each get one message", async () => {
  const { env } = await newAwsPipe({ tables: ["public.ordres"] });
  await expectOneMessage(env, /"public.ordres".*matches no table.*TABLE_MISSING/);
  fs.writeFileSync(env.WALHOUSE_CONFIG, '{"syncIntervall": 5}');
  await expectOneMessage(env, /"syncIntervall" is not a setting.*syncInterval/);
  fs.writeFileSync(env.WALHOUSE_CONFIG, "{}");
});

test("a settings file is read as editors save it, and a wrong one is refused by name", ({ onTestFinished }) => {
  const folder = fs.mkdtempSync(`${os.tmpdir()}/walhouse-settings-`);
  onTestFinished(() => fs.rmSync(folder, { recursive: true }));
  const load = (contents) => {
    fs.writeFileSync(`${folder}/walhouse.json`, contents);
    return loadSettings(`${folder}/walhouse.json`);
  };
  expect(load('\ufeff{\r\n"batchSize": 5\r\n}\r\n').batchSize).toBe(5);
  expect(() => load(Buffer.from("\ufeff{}", "utf16le"))).toThrow(/UTF-8/);
  expect(() => load('{"batchSize": 5,}')).toThrow(/line 1 column 17/);
  expect(() => load('{"batchSize": "5"}')).toThrow(/"batchSize" must be a whole number/);
  expect(() => load('{"refresh": "never"}')).toThrow(/"refresh" must be "auto" or "manual"/);
  expect(() => load('{"overrides": {"t": {"exlude": []}}}')).toThrow(/"overrides.t.exlude" is not a setting/);
  expect(() => loadSettings(`${folder}/absent.json`)).toThrow(/absent.json/);
});
