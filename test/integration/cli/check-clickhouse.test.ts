import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import net from "node:net";
import os from "node:os";
import path from "node:path";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { grantsOn } from "../../../packages/clickhouse/preflight.ts";
import { startStack } from "../../../packages/dev/stack.ts";
import { begin, migrate, tablesOf } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";
import { clickhouse } from "../../support/pipe.ts";
import { asUser } from "../../support/stack.ts";

/** A second server, on which the pipe's user has a row policy on the table `t_policy.t__versions`. */
let otherUrl;
const cleanUp = new AsyncDisposableStack();
beforeAll(async () => {
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-other-"));
  cleanUp.defer(() => fs.rmSync(dir, { recursive: true }));
  const { username, password } = new URL(asUser("http://127.0.0.1"));
  const user = {
    password: decodeURIComponent(password),
    grants: grantsOn("t*.*").map(({ privileges }) => privileges),
    databases: { t_policy: { t__versions: { filter: "id < 2" } } },
  };
  const stack = await startStack({ dir, clickhouse: { users: { [username]: user } } });
  cleanUp.defer(() => stack.stop());
  otherUrl = stack.env.WALHOUSE_CLICKHOUSE_URL;
});
afterAll(() => cleanUp.disposeAsync());

async function connectThrough(pipe, server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const url = Object.assign(new URL(pipe.env.WALHOUSE_CLICKHOUSE_URL), { port: server.address().port });
  pipe.env.WALHOUSE_CLICKHOUSE_URL = url.href;
  pipe.configure({});
}

const findingsOf = async (pipe) =>
  (await pipe.api.check()).findings.flatMap(({ side, level, message, fix }) =>
    side === "clickhouse" && level !== "ok" ? [`${level}: ${message}. ${fix}`] : [],
  );

test("two servers behind a balancer fail check, and neither is left a table", async () => {
  const pipe = await newPipe();
  await clickhouse(otherUrl, `CREATE DATABASE ${pipe.name}`);
  const ports = [pipe.clickhouseUrl, otherUrl].map((url) => Number(new URL(url).port));
  let connections = 0;
  const balancer = net.createServer((client) => {
    pipeline(client, net.connect(ports[connections++ % 2], "127.0.0.1"), client).catch(() => {});
  });
  await connectThrough(pipe, balancer);
  expect(await findingsOf(pipe)).toEqual([expect.stringMatching(/^error: .* 2 ClickHouse servers.*not supported/)]);
  expect([await tablesOf(pipe), await clickhouse(otherUrl, `SHOW TABLES FROM ${pipe.name}`)]).toEqual([[], []]);
});

// The local server has no such filesystem, wildcard policy or Keeper, so a proxy changes statements to the same effect.
test.for([
  ["a filesystem with no EXCHANGE", /^EXCHANGE .*/, "SELECT nope()", /^error: .*"exchange".*filesystem/],
  [
    "a row policy on the database",
    /(?<=count\(\).* FROM `_walhouse_trial_\w+`)/s,
    " WHERE NOT _is_deleted",
    /^error: .*sees 1.*row policy/,
  ],
  ["a fence that has no effect", /CHECK NOT/g, "CHECK 1 OR NOT", /^error: .*"fence".*log_comment/],
  ["a refused mutation", /DELETE WHERE/, "DELETE WHERE nope AND", /^error: .*"delete".*nope/],
  [
    "a Replicated database",
    "AS version, engine",
    "AS version, 'Replicated' AS engine",
    /^error: .*Replicated databases .* not supported/,
  ],
])("check finds %s, and leaves nothing behind", async ([, from, to, finding]) => {
  const pipe = await newPipe();
  const relay = async (request, response) => {
    const body = Buffer.from((await buffer(request)).toString("latin1").replace(from, to), "latin1");
    const headers = { authorization: request.headers.authorization };
    const reply = await fetch(new URL(request.url, pipe.clickhouseUrl), { method: "POST", body, headers });
    response.writeHead(reply.status).end(await reply.text());
  };
  await connectThrough(
    pipe,
    http.createServer((request, response) => void relay(request, response)),
  );
  expect(await findingsOf(pipe)).toEqual([expect.stringMatching(finding)]);
  expect(await tablesOf(pipe)).toEqual([]);
});

test("a row policy on one of the pipe's tables fails check, and a cluster's tables bring a warning", async () => {
  const pipe = await newPipe();
  await clickhouse(otherUrl, "CREATE DATABASE t_policy");
  pipe.env.WALHOUSE_CLICKHOUSE_URL = asUser(new URL("/t_policy", otherUrl));
  pipe.configure({});
  await begin(
    pipe,
    "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY); INSERT INTO t VALUES (1)",
  );
  // Attaching skips the check that the cluster is configured.
  await clickhouse(
    otherUrl,
    `ATTACH TABLE t_policy.shard UUID '${crypto.randomUUID()}' (n Int8) ENGINE = Distributed(elsewhere, d, t)`,
  );
  onTestFinished(() => clickhouse(otherUrl, "DROP TABLE t_policy.shard"));
  expect(await findingsOf(pipe)).toEqual([
    expect.stringMatching(/^warning: .*part of a cluster/),
    expect.stringMatching(/^error: A row policy hides rows of t__versions from walhouse_pipe/),
  ]);

  // The rows that it hides are not taken for lost ones.
  await migrate(pipe, "INSERT INTO t VALUES (2)");
  await migrate(pipe, "INSERT INTO t VALUES (3)");
  expect(pipe.metrics).toMatchObject({ Gaps: 0, Refreshes: 0 });
});
