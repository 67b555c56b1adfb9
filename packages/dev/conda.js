// Plain JavaScript, because the launcher needs it before a Node that reads TypeScript is at hand.
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { spawnTethered } from "./tether.js";

const COMMAND_NOT_FOUND = 127;

/** @type {import("./conda.js").cacheFolder} */
export const cacheFolder = () =>
  path.resolve(process.env.XDG_CACHE_HOME || path.join(os.homedir(), ".cache"), "walhouse");

/** @type {import("./conda.js").condaBin} */
export async function condaBin(name, spec) {
  const cache = cacheFolder();
  const home = path.join(cache, name);
  const bin = path.join(home, "bin");
  if (fs.existsSync(bin)) return bin;

  // Conda writes the prefix into the programs, so a finished install is published by a link and never moved.
  const prefix = `${home}.${randomBytes(4).toString("hex")}`;
  const discard = () => fs.rmSync(prefix, { recursive: true, force: true });
  fs.mkdirSync(cache, { recursive: true });
  const create = ["create", "--yes", "--quiet", "--override-channels", "-c", "conda-forge", "-p", prefix, spec];
  const script = `command -v micromamba >/dev/null || exit ${COMMAND_NOT_FOUND}; echo "$0"; exec micromamba "$@"`;
  const notice = `Installing ${spec} from conda-forge in ${home}`;
  const { code } = await spawnTethered(["/bin/sh", "-c", script, notice, ...create], { stdio: ["ignore", 2, 2] })
    .exited;
  if (code !== 0) {
    discard();
    throw new Error(
      code === COMMAND_NOT_FOUND ? "micromamba is not installed" : `micromamba could not install ${spec}`,
    );
  }
  try {
    fs.symlinkSync(path.basename(prefix), home);
  } catch (error) {
    discard();
    // Another process may have finished first, and its install is as good as ours.
    if (!fs.existsSync(bin)) throw error;
  }
  return bin;
}
