// Commands as a user runs them: through `createPipe`, each with a `Pipe` of its own, as the CLI has.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { onTestFinished } from "vitest";
import { createPipe } from "../../packages/index.ts";

/**
 * Opens the databases and the stores of a test's pipe. It has a settings file only if it is given `settings`, and the
 * pipe's name is added to those. Its logs and metrics go to the test's pipe.
 */
export function openAsUser(pipe, { settings, env, ...options } = {}) {
  return createPipe({
    env: { ...pipe.env, WALHOUSE_CONFIG: "", ...env },
    settings: settings && { name: pipe.name, ...settings },
    telemetry: pipe.telemetry,
    ...options,
  });
}

/** Each method runs one command. */
export function asCommands(pipe, options) {
  const run =
    (command) =>
    async (...args) => {
      await using opened = openAsUser(pipe, options);
      return await opened[command](...args);
    };
  const commands = [
    "check",
    "setup",
    "sync",
    "run",
    "status",
    "verify",
    "plan",
    "refresh",
    "pause",
    "resume",
    "teardown",
    "upgrade",
  ];
  return Object.fromEntries(commands.map((command) => [command, run(command)]));
}

/** Until the test ends, the working folder is one with no `walhouse.json`, unlike the checkout. */
export function leaveCheckout() {
  const [before, dir] = [process.cwd(), fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-test-"))];
  process.chdir(dir);
  onTestFinished(() => {
    process.chdir(before);
    fs.rmSync(dir, { recursive: true, force: true });
  });
  return dir;
}
