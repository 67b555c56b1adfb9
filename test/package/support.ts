import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { parseEnv, promisify } from "node:util";
import { vi } from "vitest";
import { cacheFolder } from "../../packages/dev/conda.js";

export const CHECKOUT = path.resolve(import.meta.dirname, "../..");

export const FETCHING = /Installing them with npm/;

/** A folder outside the checkout. Its cache has the user's Node and Postgres, but not the local stack's packages. */
export function openScratch() {
  const scratch = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-package-")));
  const [real, own] = [cacheFolder(), path.join(scratch, "cache/walhouse")];
  fs.mkdirSync(own, { recursive: true });
  for (const name of fs.globSync("{node,postgres}-*", { cwd: real }))
    fs.symlinkSync(path.join(real, name), path.join(own, name));
  vi.stubEnv("XDG_CACHE_HOME", path.dirname(own));
  return scratch;
}

/** Resolves to `{ stdout, stderr }`, and rejects with both. */
export const run = (cwd, [program, ...args], env = {}) =>
  promisify(execFile)(program, args, { cwd, env: { ...process.env, ...env } }).catch((error) => {
    throw new Error(`${error.message}\n${error.stdout}`);
  });

export const megabytesIn = async (folder) =>
  (Number.parseInt((await run(folder, ["du", "-sk"])).stdout, 10) * 1024) / 1e6;

/** Starts `walhouse dev --idle`, and waits for its variables. `stop` resolves to its exit code and signal. */
export async function startDev(walhouse, cwd) {
  const envFile = path.join(cwd, "stack/env");
  const dev = spawn(walhouse, ["dev", "--idle", "--dir", "stack"], { cwd, stdio: ["ignore", "ignore", "inherit"] });
  const exited = once(dev, "exit");
  await vi.waitUntil(() => fs.existsSync(envFile) || dev.exitCode !== null, { timeout: 300_000 });
  const stop = () => {
    dev.kill("SIGTERM");
    return exited;
  };
  return { env: parseEnv(fs.readFileSync(envFile, "utf8")), stop };
}
