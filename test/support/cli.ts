import { execFile } from "node:child_process";
import path from "node:path";

export const CLI = path.resolve(import.meta.dirname, "../../packages/hosts/cli/launcher.js");

/** Runs the real command in a process of its own. */
export function walhouse(env, ...args) {
  return new Promise((resolve) => {
    execFile(
      process.execPath,
      [CLI, ...args],
      { env: { ...process.env, NO_COLOR: "1", ...env } },
      (error, stdout, stderr) => resolve({ code: error?.code ?? 0, stdout, output: stdout + stderr }),
    );
  });
}
