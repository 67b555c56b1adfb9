import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { freePort, knock } from "../../../packages/dev/ports.ts";
import { begin, migrate } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";

const env = { ...process.env, PATH: `${process.env.PATH}:/usr/sbin` };
const installed = spawnSync("nginx", ["-v"], { env }).status === 0;

/** nginx has all its default limits: 8 kB for a URL, and 1 MB for a body. */
async function behindNginx(parameters = "") {
  const pipe = await newPipe();
  const url = new URL(pipe.env.WALHOUSE_CLICKHOUSE_URL);
  const [dir, port] = [fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-nginx-")), await freePort()];
  fs.chmodSync(dir, 0o755);
  const folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${kind};`);
  fs.writeFileSync(
    path.join(dir, "nginx.conf"),
    `daemon off; master_process off; pid nginx.pid; events {}
     http { access_log off; ${folders.join(" ")} server { listen 127.0.0.1:${port}; location / { proxy_pass ${url.origin}; } } }`,
  );
  const child = spawn("nginx", ["-p", dir, "-c", "nginx.conf", "-e", "stderr"], { env, stdio: "ignore" });
  const direct = url.href;
  onTestFinished(async () => {
    pipe.env.WALHOUSE_CLICKHOUSE_URL = direct;
    if (child.kill("SIGKILL")) await once(child, "exit");
    fs.rmSync(dir, { recursive: true });
  });
  await vi.waitFor(() => knock(port), 30_000);
  pipe.env.WALHOUSE_CLICKHOUSE_URL =
    Object.assign(url, { protocol: "http:", host: `127.0.0.1:${port}` }).href + parameters;
  pipe.configure({});
  return pipe;
}

test.runIf(installed)("a table whose statement would not fit into a URL is replicated", async () => {
  const pipe = await behindNginx();
  const columns = Array.from({ length: 400 }, (_, n) => `a_column_with_a_long_name_${n} int DEFAULT ${n}`);
  await begin(pipe, `CREATE TABLE t (id int PRIMARY KEY, ${columns.join()}); INSERT INTO t VALUES (1)`);
  await migrate(pipe, "INSERT INTO t VALUES (2)");
  expect(await pipe.clickhouse("SELECT sum(a_column_with_a_long_name_399) FROM t")).toEqual([["798"]]);
});

test.runIf(installed).for(["", "?compress=1"])("an insert that is too large goes in parts %s", async (parameters) => {
  const pipe = await behindNginx(parameters);
  const rows = (
    from,
  ) => `INSERT INTO t SELECT g, nullif(g % 3, 0), g / 7.0, g % 2 = 0, md5(g::text)::uuid, date '2020-01-01' + g,
      to_timestamp(g), g / 3.0, (SELECT string_agg(md5(g || '.' || n), '') FROM generate_series(1, g % 50) n),
      array_fill(nullif(g % 5, 0), ARRAY[g % 4]), array_fill(g::text, ARRAY[g % 3])
    FROM generate_series(${from}, ${from + 5000}) g`;
  await begin(
    pipe,
    `CREATE TABLE t (id int PRIMARY KEY, a int2, b numeric(30, 5), c bool, d uuid, e date, f timestamptz, g float8, h text, i int[], j text[]);
     ${rows(1)}`,
  );
  await migrate(pipe, rows(10_000));
  expect(await pipe.differences()).toEqual([]);
  expect(pipe.logs.filter(({ level }) => level !== "info")).toEqual([]);
});

test.runIf(installed)("one row that is too large pauses its table, and the limit is named", async () => {
  const pipe = await behindNginx();
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY, v text)");
  await expect(migrate(pipe, "INSERT INTO t VALUES (1, repeat('x', 3000000))")).rejects.toThrow("client_max_body_size");
  expect(await pipe.table("public.t")).toMatchObject({ problem: { code: "CLICKHOUSE_REJECTED" } });
});
