import { spawn, spawnSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { expect, inject, onTestFinished, test, vi } from "vitest";
import { freePort, knock } from "../../../packages/dev/ports.ts";
import { Source } from "../../../packages/postgres/connection/source.ts";
import { postgres } from "../../support/pipe.ts";

const env = { ...process.env, PATH: `${process.env.PATH}:/usr/sbin` };
const installed = spawnSync("pgbouncer", ["-V"], { env }).status === 0;

async function throughPgBouncer(mode) {
  const url = new URL(inject("stackEnv").WALHOUSE_POSTGRES_URL);
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-pooler-"));
  const port = await freePort();
  fs.chmodSync(dir, 0o755);
  fs.writeFileSync(
    path.join(dir, "pgbouncer.ini"),
    [
      "[databases]",
      `* = host=127.0.0.1 port=${url.port} user=${url.username} password=${url.password}`,
      "[pgbouncer]",
      "listen_addr = 127.0.0.1",
      `listen_port = ${port}`,
      "unix_socket_dir =",
      "auth_type = any",
      `pool_mode = ${mode}\n`,
    ].join("\n"),
  );
  const child = spawn(
    "pgbouncer",
    [...(process.getuid() === 0 ? ["-u", "nobody"] : []), path.join(dir, "pgbouncer.ini")],
    { env, stdio: "ignore" },
  );
  const pooled = Object.assign(url, { port }).href;
  const source = new Source(pooled);
  onTestFinished(async () => {
    await source.close();
    child.kill("SIGKILL");
    fs.rmSync(dir, { recursive: true });
  });
  await vi.waitFor(() => knock(port), 30_000);
  return { source, pooled };
}

test.runIf(installed)(
  "a transaction pooler is recognised before any setting can stick to its connections",
  async () => {
    const { source, pooled } = await throughPgBouncer("transaction");
    await expect(source.query("SELECT")).rejects.toMatchObject({ code: "POSTGRES_POOLER" });
    expect(await postgres(pooled, "SHOW statement_timeout")).toEqual([["0"]]);
  },
);

test.runIf(installed)("a session pooler is accepted", async () => {
  const { source } = await throughPgBouncer("session");
  expect(await source.query("SHOW statement_timeout")).toEqual([{ statement_timeout: "1min" }]);
});
