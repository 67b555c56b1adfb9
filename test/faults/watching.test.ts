// The HTTP server, the webhook and the log, beside a stream that must go on.
import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import { json, text } from "node:stream/consumers";
import { expect, onTestFinished, test, vi } from "vitest";
import { Monitor } from "../../packages/tools/health/monitor.ts";
import { walhouse } from "../support/cli.ts";
import { begin, lines } from "../support/expectations.ts";
import { newPipe } from "../support/new-pipe.ts";
import { serve, startCommand } from "../support/watching.ts";
import { interceptCalls } from "./support/outside-calls.ts";

const soon = (read) => expect.poll(read, { timeout: 60_000, interval: 200 });

async function streamingPipe() {
  const pipe = await newPipe({ syncInterval: 1 });
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY, note text); INSERT INTO t VALUES (1, 'private')");
  return pipe;
}

async function expectStreaming(pipe, id) {
  await pipe.postgres(`INSERT INTO t VALUES (${id})`);
  await soon(() => lines(pipe, `SELECT id FROM t WHERE id = ${id}`)).toEqual([`${id}`]);
}

/** The status of the answer to these very bytes, once the server has hung up. */
async function statusOf(url, request) {
  const socket = net.connect(Number(new URL(url).port), "127.0.0.1");
  let answer = "";
  socket.on("data", (data) => (answer += data)).on("error", () => {});
  socket.write(request);
  await new Promise((resolve) => socket.on("close", resolve));
  return Number(answer.split(" ")[1]);
}

const requestFor = (target, ...headers) => [`${target} HTTP/1.1`, ...headers, "Connection: close", "", ""].join("\r\n");
const HOST = "Host: 127.0.0.1";

test("a bad request or a port in use is refused, the stream goes on, and the log is JSON", async () => {
  const pipe = await streamingPipe();
  const run = startCommand(pipe.env, ["run", "--listen", "0"]);
  const url = await run.url;
  const requests = {
    plain: [requestFor("GET /status.json", HOST), 200],
    "foreign host": [requestFor("GET /status.json", "Host: shop.example"), 403],
    "no host": [requestFor("GET /"), 400],
    "not HTTP": ["hello\r\n\r\n", 400],
    "no path": [requestFor("GET http://127.0.0.1/", HOST), 400],
    "unknown path": [requestFor("GET /../package.json", HOST), 404],
    "bad escape": [requestFor("GET /%zz", HOST), 404],
    write: [requestFor("POST /", HOST), 405],
    "huge header": [requestFor("GET /", HOST, `Cookie: ${"x".repeat(20_000)}`), 431],
    "huge body": [requestFor("GET /", HOST, "Content-Length: 9000000000"), 413],
    slow: ["GET / HTTP/1.1\r\nHo", 408],
    silent: ["", 408],
  };
  const answers = Object.entries(requests).map(async ([name, [request]]) => [
    name,
    [request, await statusOf(url, request)],
  ]);
  expect(Object.fromEntries(await Promise.all(answers))).toEqual(requests);

  const { port } = new URL(url);
  for (const [args, reason] of [
    [["run", "--listen", port], /the port is in use.*LISTEN_FAILED/],
    [["ui", "--listen", "http://x"], /not PORT or HOST:PORT/],
    [["ui", "--listen", "0.0.0.0:0"], /WALHOUSE_LISTEN_TOKEN is not set/],
    [["status", "--check", "--max-lag", "soon"], /number of seconds/],
  ])
    expect(await walhouse(pipe.env, ...args)).toMatchObject({ code: 1, output: expect.stringMatching(reason) });

  await expectStreaming(pipe, 2);
  expect(await walhouse(pipe.env, "status", "--check")).toMatchObject({
    code: 0,
    output: expect.stringContaining("Healthy"),
  });
  await pipe.api.pause();
  expect(await walhouse(pipe.env, "status", "--check")).toMatchObject({
    code: 1,
    output: expect.stringMatching(/runbook.md#lag.*paused.*Run: walhouse resume/s),
  });
  expect(await run.stop()).toBe(0);
  for (const line of run.lines)
    expect(line).toMatchObject({
      time: expect.stringMatching(/^\d{4}-.*Z$/),
      level: "info",
      message: expect.any(String),
    });
});

test("with a token, only a bare /healthz answers without it, and no path shows a row or a secret", async () => {
  const pipe = await streamingPipe();
  await pipe.api.pause();
  const { url } = await serve(pipe, "ui", { env: { WALHOUSE_LISTEN_TOKEN: "sesame" } });
  async function get(path, token) {
    const answer = await fetch(url + path, { headers: token ? { authorization: `Bearer ${token}` } : {} });
    return [answer.status, await answer.text()];
  }
  const secrets = ["private", "sesame", pipe.env.WALHOUSE_POSTGRES_URL, pipe.env.WALHOUSE_CLICKHOUSE_URL];
  const ofPage = ["overview.json", "table.json?name=public.t", "charts.json?range=1h"].map((path) => `page/${path}`);
  for (const path of ["", "app.js", "metrics", "status.json", ...ofPage]) {
    for (const token of [undefined, "sesam"])
      expect(await get(path, token)).toEqual([401, expect.stringContaining("token")]);
    const [status, body] = await get(path, "sesame");
    expect([status, secrets.filter((secret) => body.includes(secret))]).toEqual([200, []]);
  }
  expect(await get("healthz")).toEqual([503, "not healthy\n"]);
  expect(await get("healthz", "sesame")).toEqual([503, expect.stringContaining('"rule":"lag"')]);
  await pipe.api.resume();
  await soon(() => get("healthz")).toEqual([200, "healthy\n"]);
});

test("the databases are asked no more for fifty viewers than for one, and not at all for none", async () => {
  const pipe = await streamingPipe();
  const { url } = await serve(pipe, "ui");
  const paths = [
    "metrics",
    "healthz",
    "status.json",
    "page/overview.json",
    "page/table.json?name=public.t",
    "page/charts.json?range=24h",
  ];
  const get = (path) => new Promise((resolve) => http.get(url + path, { agent: false }, resolve));
  async function view() {
    for (const path of paths) {
      const answer = await get(path);
      expect([answer.statusCode, await text(answer)]).toEqual([200, expect.any(String)]);
    }
  }
  // The first look also opens the connections.
  await view();
  let calls;
  interceptCalls(({ service }, proceed) => {
    calls[service]++;
    return proceed();
  });
  const realNow = performance.now();
  const clock = vi.spyOn(performance, "now").mockReturnValue(realNow);
  onTestFinished(() => clock.mockRestore());
  async function loadOf(viewers) {
    calls = { postgres: 0, clickhouse: 0 };
    clock.mockReturnValue(performance.now() + 20_000);
    await Promise.all(Array.from({ length: viewers }, view));
    return calls;
  }
  const one = await loadOf(1);
  expect(Math.min(one.postgres, one.clickhouse)).toBeGreaterThan(0);
  expect(await loadOf(50)).toEqual(one);
  expect(await loadOf(0)).toEqual({ postgres: 0, clickhouse: 0 });
});

test("the webhook's looks let an idle ClickHouse sleep", async () => {
  const pipe = await streamingPipe();
  const monitor = new Monitor(pipe.host.services, {});
  await monitor.look({ letsIdle: true });
  const asked = new Set();
  interceptCalls(({ service }, proceed) => {
    asked.add(service);
    return proceed();
  });
  for (const clock of [Date, performance]) {
    const laterMs = clock.now() + 300_000;
    const spy = vi.spyOn(clock, "now").mockReturnValue(laterMs);
    onTestFinished(() => spy.mockRestore());
  }
  await monitor.look({ letsIdle: true });
  expect([...asked]).toEqual(["postgres"]);
  await monitor.look();
  expect([...asked]).toEqual(["postgres", "clickhouse"]);
});

test("a webhook that hangs and fails holds nothing up, and is told once of a failure and once of its end", async () => {
  const pipe = await streamingPipe();
  const received = [];
  const held = Promise.withResolvers();
  let tries = 0;
  const hook = http.createServer((request, response) => {
    if (++tries === 1) return held.resolve(request);
    if (tries === 2) return void response.writeHead(500).end(`no ${request.url}`);
    void json(request).then((alert) => {
      received.push({ path: request.url, login: request.headers.authorization, ...alert });
      response.end();
    });
  });
  await once(hook.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => hook.close().closeAllConnections());
  const origin = `127.0.0.1:${hook.address().port}`;
  const env = { WALHOUSE_ALERT_URL: `http://bot:secret1@${origin}/hooks/secret2?key=secret3` };

  const first = await serve(pipe, "run", { env });
  await pipe.postgres('CREATE UNLOGGED TABLE "<!channel>" (id int PRIMARY KEY)');
  const hanging = await held.promise;
  await expectStreaming(pipe, 2);
  hanging.destroy();
  await soon(() => received).toHaveLength(1);
  expect(received[0]).toMatchObject({
    path: "/hooks/secret2?key=secret3",
    login: `Basic ${btoa("bot:secret1")}`,
    text: expect.stringMatching(/fails left-out-table.*public.&lt;!channel&gt;.*SET LOGGED/s),
    pipe: pipe.name,
    causes: [{ table: "public.<!channel>" }],
  });

  // The next `run` must know what the first has said.
  await expectStreaming(pipe, 3);
  await first.stop();
  await serve(pipe, "run", { env });
  await pipe.postgres('DROP TABLE "<!channel>"');
  await soon(() => received.map(({ rule, state }) => `${rule} ${state}`)).toEqual([
    "left-out-table failing",
    "left-out-table cleared",
  ]);
  const log = JSON.stringify(pipe.logs);
  expect(log).toContain(`could not be posted to http://${origin}: it answered 500`);
  expect(log).not.toContain("secret");
});
