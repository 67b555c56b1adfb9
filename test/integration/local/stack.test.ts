import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import os from "node:os";
import path from "node:path";
import pg from "pg";
import { afterAll, afterEach, beforeAll, expect, test, vi } from "vitest";
import { knock } from "../../../packages/dev/ports.ts";
import { startStack } from "../../../packages/dev/stack.ts";
import { walhouse } from "../../support/cli.ts";

// A private folder, with characters that a shell or a file pattern would trip over.
const dir = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse it's {a,b} "));
let stack;

async function postgres(sql, url = stack.env.WALHOUSE_POSTGRES_URL) {
  const client = new pg.Client(url);
  await client.connect();
  return (await client.query(sql).finally(() => client.end())).rows;
}

async function clickhouse(query, body = "") {
  const url = new URL(`/?${new URLSearchParams({ database: "walhouse", query })}`, stack.env.WALHOUSE_CLICKHOUSE_URL);
  return (await fetch(url, { method: "POST", body, headers: { connection: "close" } })).text();
}

const urlsOf = (env) => Object.values(env).flatMap((value) => (value.includes("://") ? new URL(value) : []));
const answering = async (env) =>
  (await Promise.allSettled(urlsOf(env).map(({ port }) => knock(Number(port))))).filter(
    ({ status }) => status === "fulfilled",
  ).length;

beforeAll(async () => {
  stack = await startStack({ dir });
  await postgres("CREATE EXTENSION hstore; CREATE TABLE kept AS SELECT 1 AS n");
  await clickhouse("CREATE TABLE kept (n UInt8) ENGINE = MergeTree ORDER BY n");
  await clickhouse("INSERT INTO kept FORMAT TSV", "1\n");
});
afterEach(() => vi.unstubAllEnvs());
afterAll(async () => {
  await stack.stop();
  fs.rmSync(dir, { recursive: true });
});

async function expectDataKept() {
  expect(await postgres("TABLE kept")).toEqual([{ n: 1 }]);
  expect(await clickhouse("SELECT n FROM kept")).toBe("1\n");
}

test("Postgres decodes logically and asks for its password", async () => {
  expect(await postgres("SHOW wal_level")).toEqual([{ wal_level: "logical" }]);
  const wrong = Object.assign(new URL(stack.env.WALHOUSE_POSTGRES_URL), { password: "wrong" });
  await expect(postgres("SELECT", wrong.href)).rejects.toMatchObject({ code: "28P01" });
});

test.each([{ origin: "http://localhost" }, { "sec-fetch-site": "cross-site" }, { host: "page.example" }])(
  "the servers without a password refuse a request with %o",
  async (headers) => {
    for (const url of urlsOf(stack.env).filter(({ protocol }) => protocol === "http:")) {
      const [response] = await once(http.get(url.origin, { headers }), "response");
      expect(response.resume().statusCode).toBe(403);
    }
  },
);

test("restarts keep the ports and the data, and do not count as crashes", async () => {
  await stack.postgres.restart("fast");
  await stack.postgres.restart("immediate");
  await stack.clickhouse.kill();
  await expect(clickhouse("SELECT 1")).rejects.toThrow("fetch failed");
  await stack.clickhouse.start();
  await expectDataKept();
  expect(await Promise.race([stack.crashed, Promise.resolve("running")])).toBe("running");
});

test("a second stack in the same folder fails and leaves the first alone", async () => {
  await expect(startStack({ dir })).rejects.toThrow(/already exists/);
  await expectDataKept();
});

test("a missing Postgres is named with its fix", async () => {
  vi.stubEnv("WALHOUSE_POSTGRES_BIN", dir);
  await expect(startStack({ dir: path.join(dir, "other") })).rejects.toMatchObject({
    code: "PROGRAM_MISSING",
    message: expect.stringContaining("WALHOUSE_POSTGRES_BIN"),
  });
});

test("the demo refuses to run where a deployed pipe is linked", async () => {
  const link = JSON.stringify({ walhouse: "Shop", service: "shop-live-Shop" });
  const { code, output } = await walhouse({ SST_RESOURCE_Shop: link }, "demo");
  expect([code, output]).toEqual([1, expect.stringContaining("outside `sst shell`")]);
});

test("reports a server that dies, and starts again in the same folder", async () => {
  process.kill(Number.parseInt(fs.readFileSync(path.join(dir, "postgres/postmaster.pid"), "utf8"), 10), "SIGQUIT");
  expect((await stack.crashed).message).toMatch(/postgres stopped by itself.*immediate shutdown/s);
  await stack.stop();
  expect(await answering(stack.env)).toBe(0);
  stack = await startStack({ dir });
  await expectDataKept();
});

test("no server outlives a parent that is killed", async () => {
  const script = `const { startStack } = await import(process.argv[1]);
    console.log(JSON.stringify((await startStack({ dir: process.argv[2] })).env));`;
  const module = new URL("../../../packages/dev/stack.ts", import.meta.url).href;
  const parent = spawn(process.execPath, ["-e", script, module, path.join(dir, "orphan")]);
  const env = JSON.parse((await once(parent.stdout, "data"))[0]);
  expect(await answering(env)).toBe(5);
  parent.kill("SIGKILL");
  await expect.poll(() => answering(env), { timeout: 60_000 }).toBe(0);
});
