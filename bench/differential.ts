import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { startStack } from "../packages/local/stack.ts";
import { runHistory } from "../test/integration/differential/history.ts";

const [count = 100, first = 1] = process.argv.slice(2).map(Number);
if (![count, first].every((number) => Number.isInteger(number) && number > 0)) {
  console.error("Usage: npm run differential -- COUNT SEED");
  process.exit(2);
}

const dir = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-differential-"));
const stack = await startStack({ dir });
const failed = [];
let interrupted = false;
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => (interrupted = true));

let seed = first;
try {
  for (; seed < first + count; seed++) {
    if (interrupted) break;
    const startMs = Date.now();
    try {
      await runHistory(stack.env, seed);
      console.log(`Seed ${seed} passed in ${Date.now() - startMs} ms`);
    } catch (error) {
      failed.push(seed);
      console.log(error.message);
    }
  }
} finally {
  await stack.stop();
  fs.rmSync(dir, { recursive: true, force: true, maxRetries: 5 });
}
console.log(`${seed - first} histories from seed ${first}; failed: ${failed.join(", ") || "none"}`);
process.exitCode = failed.length > 0 || interrupted ? 1 : 0;
