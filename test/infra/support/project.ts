import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { ROOT } from "./bundle.ts";
import { runOffline } from "./offline.ts";
import { describeStack } from "./stack.ts";

const MODULES = path.join(ROOT, "node_modules");

export const SECRETS = {
  PostgresUrl: "postgres://app:pg-secret@127.0.0.1:1/shop",
  ClickhouseUrl: "https://app:ch-secret@127.0.0.1:1/shop",
};

/** `sst install` writes these types after its downloads, which it never gets to. */
const TYPES = {
  "bun.d.ts": `declare module "bun" { export type Shell = unknown; }`,
  "config.d.ts": `
    /// <reference path="./bun.d.ts" />
    import "./src/global.d.ts";
    import * as provider from "@pulumi/aws";
    import type { Config } from "./src/config";
    declare global {
      export import aws = provider;
      const $config: (config: Config) => Config;
    }`,
};

/**
 * `sst install` evaluates the config and unpacks SST's components from the binary, then fails to reach the network.
 * This checkout's own packages stand in for those that it would download.
 */
async function unpackPlatform(root, home) {
  const env = { SST_TELEMETRY_DISABLED: "1", DO_NOT_TRACK: "1", SST_SKIP_DEPENDENCY_CHECK: "1", NO_BUN: "1" };
  const sst = path.join(MODULES, "sst/bin/sst.mjs");
  const command = [process.execPath, sst, "install", "--stage", "test", "--print-logs"];
  const { output } = await runOffline(command, { cwd: root, home, env });
  const platform = path.join(root, ".sst/platform");
  if (!fs.existsSync(path.join(platform, "version"))) throw new Error(`SST did not unpack its platform:\n${output}`);
  for (const [file, text] of Object.entries(TYPES)) fs.writeFileSync(path.join(platform, file), text);
  fs.symlinkSync(MODULES, path.join(platform, "node_modules"));
}

/** The SST app in `root`. `home` is a scratch folder outside it. */
export async function openApp(root, home) {
  await unpackPlatform(root, home);

  /** `files` are written to a folder of their own, whose walhouse.json is the one deployed. */
  async function evaluate({ files = {}, secrets = SECRETS, sqsEndpoint = "http://127.0.0.1:1", ...how }) {
    // Outside the project, so that a bundle cannot fall back on node_modules.
    const work = fs.mkdtempSync(path.join(home, "work-"));
    for (const [file, content] of Object.entries(files))
      fs.writeFileSync(path.join(work, file), typeof content === "string" ? content : JSON.stringify(content));
    const env = {
      WALHOUSE_CONFIG: path.join(work, "walhouse.json"),
      ...Object.fromEntries(Object.entries(secrets).map(([name, value]) => [`SST_SECRET_${name}`, value])),
    };
    const script = path.join(import.meta.dirname, "evaluate.ts");
    const command = [process.execPath, script, JSON.stringify({ ...how, work, sqsEndpoint })];
    const { ok, output } = await runOffline(command, { cwd: root, home, env });
    if (!ok) throw new Error(output);
    return describeStack(JSON.parse(fs.readFileSync(path.join(work, "result.json"), "utf8")), output);
  }

  const typeCheck = (project) => runOffline([path.join(MODULES, ".bin/tsc"), "-p", project], { cwd: root, home });
  return { root, evaluate, typeCheck };
}

/** A copy of a checkout, so that the `.sst` folder of someone who really deploys is left alone. */
export async function openProject(checkout = ROOT) {
  const home = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-infra-")));
  const root = path.join(home, "project");
  const close = () => fs.rmSync(home, { recursive: true, force: true });
  try {
    for (const entry of ["package.json", "sst.config.ts", "packages", "functions"])
      fs.cpSync(path.join(checkout, entry), path.join(root, entry), { recursive: true });
    fs.symlinkSync(MODULES, path.join(root, "node_modules"));
    return { ...(await openApp(root, home)), close };
  } catch (error) {
    close();
    throw error;
  }
}
