import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { createRequire } from "node:module";
import os from "node:os";
import path from "node:path";

const ROOT = path.resolve(import.meta.dirname, "../..");

/** The last commit that wrote state in format 1. */
export const FORMAT_1_RELEASE = "38b37d0";

/** The last commit that wrote state in format 2. */
export const FORMAT_2_RELEASE = "01b75c4";

/** Unpacks an earlier commit from the history. It runs with this checkout's dependencies. */
export function unpackRelease(commit) {
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-release-"));
  const archive = execFileSync("git", ["archive", commit], { cwd: ROOT, maxBuffer: 2 ** 28 });
  execFileSync("tar", ["-x", "-C", dir], { input: archive });
  fs.symlinkSync(path.join(ROOT, "node_modules"), path.join(dir, "node_modules"));
  return { dir, load: createRequire(`${dir}/`), remove: () => fs.rmSync(dir, { recursive: true }) };
}
