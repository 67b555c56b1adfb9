import { execFileSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { bundleFunction, FUNCTIONS } from "../test/infra/support/bundle.ts";
import { medians } from "./measure.ts";

const LOAD =
  "const start = performance.now(); await import(process.argv[1]); console.log(String(performance.now() - start))";

/** Each load is in a new process, with no compile cache. */
export async function bundles() {
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-bench-"));
  for (const name of FUNCTIONS) {
    const { file, bytes } = await bundleFunction(`functions/${name}.ts`, path.join(dir, name));
    const { ms } = await medians(() => ({
      ms: Number(execFileSync(process.execPath, ["--input-type=module", "-e", LOAD, file], { env: {} })),
    }));
    console.log(`Bundle ${name}: ${(bytes / 1e6).toFixed(2)} MB, loads in ${ms.toFixed(0)} ms`);
  }
  fs.rmSync(dir, { recursive: true });
}
