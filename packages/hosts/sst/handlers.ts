import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join, relative } from "node:path";
import type { FunctionName } from "../../settings/linked-pipe.ts";

/** SST bundles this file into `.sst`, so `import.meta` says nothing of where the package is. A checkout finds itself. */
function packageFolder(root: string): string {
  try {
    return dirname(createRequire(join(root, "sst.config.ts")).resolve("walhouse/package.json"));
  } catch {
    throw new $util.RunError(`walhouse's functions cannot be found from ${root}. Install walhouse in that folder.`);
  }
}

/** A function's handler, from the app's root. Only a checkout has the source, which may be newer than its build. */
export function handlerOf(name: FunctionName): string {
  const { root } = $cli.paths;
  const folder = packageFolder(root);
  const functions = existsSync(join(folder, "functions", `${name}.ts`)) ? "functions" : "dist/functions";
  return relative(root, join(folder, functions, `${name}.handler`));
}
