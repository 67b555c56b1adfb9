// The local stack's engines are several times the size of all else, so installing walhouse does not install them.
import { hash } from "node:crypto";
import fs from "node:fs";
import { createRequire, findPackageJSON } from "node:module";
import path from "node:path";
import { WalhouseError } from "../common/errors.ts";
import { cacheFolder } from "./conda.js";
import { spawnTethered } from "./tether.js";

const PACKAGES = ["chdb", "dynalite", "fauxqs", "ffi-rs"];

/** The checkout's, or the build's copy of it. */
const LOCK_FILE = new URL("../../package-lock.json", import.meta.url);

// The flags overrule what an npm script or an .npmrc may have set. Native libraries are optional dependencies.
const INSTALL = ["npm", "install", "--global=false", "--package-lock", "--include=optional", "--ignore-scripts"];
const QUIETLY = ["--prefer-offline", "--no-audit", "--no-fund", "--loglevel=error"];

type Versions = Record<string, string>;

function pinnedVersions(): Versions {
  const { devDependencies } = createRequire(import.meta.url)("walhouse/package.json");
  return Object.fromEntries(PACKAGES.map((name) => [name, devDependencies[name]]));
}

function installedVersion(name: string): string | undefined {
  try {
    return JSON.parse(fs.readFileSync(findPackageJSON(name, import.meta.url) ?? "", "utf8")).version;
  } catch {
    return undefined;
  }
}

/** The folder gets its name last, so an interrupted install is never taken for a finished one. */
async function install(dependencies: Versions, home: string): Promise<void> {
  const specs = Object.entries(dependencies).map(([name, version]) => `${name}@${version}`);
  console.error(`The local stack needs ${specs.join(", ")}. Installing them with npm in ${home}: about 600 MB, once.`);
  fs.mkdirSync(path.dirname(home), { recursive: true });
  const draft = fs.mkdtempSync(`${home}.`);
  const discard = (): void => fs.rmSync(draft, { recursive: true, force: true, maxRetries: 5 });
  process.once("exit", discard);
  try {
    fs.writeFileSync(path.join(draft, "package.json"), JSON.stringify({ private: true, dependencies }));
    // npm keeps the versions and checksums of what these packages depend on, and drops the rest of the file.
    fs.copyFileSync(LOCK_FILE, path.join(draft, "package-lock.json"));
    const command = [...INSTALL, ...QUIETLY, "--prefix", draft];
    const { code } = await spawnTethered(command, { cwd: draft, stdio: ["ignore", 2, 2] }).exited;
    if (code !== 0) {
      const fix = `Mend what npm names above, or add them to your project with \`npm install -D ${specs.join(" ")}\``;
      throw new WalhouseError("PROGRAM_MISSING", `npm could not install the local stack's packages. ${fix}`);
    }
    fs.renameSync(draft, home);
  } catch (error) {
    // Another process may have finished first, and its install is as good as ours.
    if (!fs.existsSync(home)) throw error;
  } finally {
    process.off("exit", discard);
    discard();
  }
}

/**
 * The folder in the user's cache that has the packages, which are installed there on first use. Nothing, if they are
 * beside walhouse already, as in a checkout.
 */
export async function fetchPackages(): Promise<string | undefined> {
  const versions = pinnedVersions();
  if (PACKAGES.every((name) => installedVersion(name) === versions[name])) return undefined;
  const id = hash("sha1", JSON.stringify([versions, process.platform, process.arch])).slice(0, 8);
  const home = path.join(cacheFolder(), `local-stack-${id}`);
  if (!fs.existsSync(home)) await install(versions, home);
  return home;
}
