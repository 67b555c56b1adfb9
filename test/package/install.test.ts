import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { pathToFileURL } from "node:url";
import { parseEnv, promisify } from "node:util";
import pg from "pg";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";

// The git URL and the clone hold the last commit, not the work tree.
const checkout = path.resolve(import.meta.dirname, "../..");
const scratch = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-package-"));
afterAll(() => fs.rmSync(scratch, { recursive: true }));

const run = async (cwd, [program, ...args], env = {}) =>
  (await promisify(execFile)(program, args, { cwd, env: { ...process.env, ...env } })).stdout;

async function pack() {
  const [{ filename }] = JSON.parse(await run(checkout, ["npm", "pack", "--json", "--pack-destination", scratch]));
  return path.join(scratch, filename);
}

describe.each([
  ["a tarball", pack],
  ["a git URL", () => `git+${pathToFileURL(checkout).href}`],
])("installed from %s", (_, source) => {
  const project = fs.mkdtempSync(path.join(scratch, "project-"));
  const walhouse = path.join(project, "node_modules/.bin/walhouse");

  beforeAll(async () => {
    fs.writeFileSync(path.join(project, "package.json"), "{}");
    await run(project, ["npm", "install", "--prefer-offline", "--no-audit", "--no-fund", await source()]);
  });

  test("demo succeeds", async () => {
    await expect(run(project, [walhouse, "demo"])).resolves.toMatch(/ADD COLUMN/);
  });

  test("dev serves a stack on which sync replicates, and stops when asked", async () => {
    const envFile = path.join(project, "stack/env");
    const args = ["dev", "--idle", "--dir", "stack"];
    const dev = spawn(walhouse, args, { cwd: project, stdio: ["ignore", "ignore", "inherit"] });
    onTestFinished(() => void dev.kill("SIGKILL"));
    await expect.poll(() => fs.existsSync(envFile) || dev.exitCode !== null, { timeout: 120_000 }).toBe(true);
    const env = parseEnv(fs.readFileSync(envFile, "utf8"));

    const postgres = new pg.Client(env.WALHOUSE_POSTGRES_URL);
    await postgres.connect();
    await postgres.query("CREATE TABLE notes (id int PRIMARY KEY, body text); INSERT INTO notes VALUES (1, 'copied')");
    fs.writeFileSync(path.join(project, "walhouse.json"), "{}");
    await run(project, [walhouse, "setup"], env);
    await run(project, [walhouse, "sync"], env);
    await postgres.query("INSERT INTO notes VALUES (2, 'streamed')");
    await postgres.end();
    await run(project, [walhouse, "sync"], env);

    const body = "SELECT body FROM walhouse.notes FINAL ORDER BY id";
    const reply = await fetch(new URL(env.WALHOUSE_CLICKHOUSE_URL).origin, { method: "POST", body });
    expect(await reply.text()).toBe("copied\nstreamed\n");

    dev.kill("SIGTERM");
    expect(await once(dev, "exit")).toEqual([0, null]);
  });
});

test("npm start does all the set-up in a fresh clone", async () => {
  await run(scratch, ["git", "clone", "--quiet", checkout, "clone"]);
  await expect(run(path.join(scratch, "clone"), ["npm", "start"])).resolves.toMatch(/ADD COLUMN/);
});
