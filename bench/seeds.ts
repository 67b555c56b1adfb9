import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { onDrawnServers } from "../test/support/drawn-servers.ts";
import { startTestStack } from "../test/support/stack.ts";

const DRAWN = "--random-settings";

/**
 * For `npm run SCRIPT -- COUNT SEED`. Runs one seed after another on a new stack, for as long as `goesOn` says. With
 * `--random-settings`, each seed has servers of its own, and `play` also gets the login for Postgres that has them.
 */
export async function runSeeds(script, play, goesOn) {
  const args = process.argv.slice(2);
  const [count = 100, first = 1] = args.filter((arg) => !arg.startsWith("--")).map(Number);
  if (![count, first].every((number) => Number.isInteger(number) && number > 0)) {
    console.error(`Usage: npm run ${script} -- COUNT SEED [${DRAWN}]`);
    process.exit(2);
  }

  const dir = fs.mkdtempSync(path.join(os.tmpdir(), `walhouse-${script}-`));
  const stack = args.includes(DRAWN) ? undefined : await startTestStack({ dir });
  const failed = [];
  let interrupted = false;
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => (interrupted = true));

  let seed = first;
  try {
    for (; goesOn(count, seed - first); seed++) {
      if (interrupted) break;
      const startMs = Date.now();
      try {
        await (stack ? play(stack.env, seed) : onDrawnServers(seed, (env, login) => play(env, seed, login)));
        console.log(`Seed ${seed} passed in ${Date.now() - startMs} ms`);
      } catch (error) {
        failed.push(seed);
        console.log(error.message);
      }
    }
  } finally {
    await stack?.stop();
    fs.rmSync(dir, { recursive: true, force: true, maxRetries: 5 });
  }
  console.log(`${seed - first} seeds from ${first}; failed: ${failed.join(", ") || "none"}`);
  process.exitCode = failed.length > 0 || interrupted ? 1 : 0;
}
