import fs from "node:fs";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { condaBin } from "../../dev/conda.js";
import { spawnTethered } from "../../dev/tether.js";

const NODE_MAJOR = 24;
const FORWARDED_SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGWINCH", "SIGCONT"];

export const root = fileURLToPath(new URL("../../..", import.meta.url));
/** The package holds the build, and none of the TypeScript source. */
export const isCheckout = fs.existsSync(path.join(root, "packages/hosts/cli/main.ts"));

function fail(message) {
  console.error(message);
  process.exit(1);
}

async function findNode() {
  if (Number.parseInt(process.versions.node, 10) >= NODE_MAJOR) return process.execPath;
  const need = `walhouse needs Node ${NODE_MAJOR} and this is ${process.version}`;
  try {
    const node = path.join(await condaBin(`node-${NODE_MAJOR}`, `nodejs=${NODE_MAJOR}`), "node");
    console.error(`${need}, so it uses Node ${NODE_MAJOR} from conda-forge.`);
    return node;
  } catch (error) {
    return fail(
      `${need}. It could not fetch one: ${error.message}. Install Node ${NODE_MAJOR} or newer (https://nodejs.org), ` +
        "or micromamba (https://mamba.readthedocs.io), and run the command again. [PROGRAM_MISSING]",
    );
  }
}

/** Compares the lock file with npm's record of what it installed. File times would not survive a checkout or a copy. */
function dependenciesAreCurrent(devDependencies) {
  const read = (file) => JSON.parse(fs.readFileSync(path.join(root, file), "utf8")).packages;
  if (!fs.existsSync(path.join(root, "node_modules/.package-lock.json"))) return false;
  const installed = read("node_modules/.package-lock.json");
  return Object.entries(read("package-lock.json")).every(([place, wanted]) => {
    if (place in installed) return installed[place].version === wanted.version;
    return place === "" || wanted.optional || wanted.devOptional || (wanted.dev && !devDependencies);
  });
}

async function installDependencies(env) {
  console.error("Installing dependencies with npm ci.");
  const command = ["npm", "ci", "--include=dev", "--no-audit", "--no-fund"];
  // Its output goes to stderr, because the command's own stdout may be parsed.
  const { code } = await spawnTethered(command, { cwd: root, env, stdio: ["ignore", 2, 2] }).exited;
  if (code !== 0) fail(`npm ci failed in ${root}. Mend what it names above and run the command again.`);
}

/** Finds a Node that is new enough and, in a checkout, installs what is missing. `env` has that Node on its PATH. */
export async function prepare({ devDependencies }) {
  const node = await findNode();
  const env = { ...process.env, PATH: [path.dirname(node), process.env.PATH].join(path.delimiter) };
  const isLocked = isCheckout && fs.existsSync(path.join(root, "package-lock.json"));
  if (isLocked && !dependenciesAreCurrent(devDependencies)) await installDependencies(env);
  return { node, env };
}

/** Runs a program as if in place of this process: it gets our signals, once each, and we end the way it ends. */
export async function handOver(command, env) {
  const { child, exited } = spawnTethered(command, { env, stdio: ["inherit", "inherit", "inherit"] });
  for (const signal of FORWARDED_SIGNALS) process.on(signal, () => child.kill(signal));
  // Outside the terminal's process group, the program would ignore Ctrl-Z.
  process.on("SIGTSTP", () => {
    child.kill("SIGSTOP");
    process.kill(process.pid, "SIGSTOP");
  });

  const { code, signal } = await exited;
  if (signal) process.removeAllListeners(signal).kill(process.pid, signal);
  process.exit(code === null ? 1 : code);
}
