// Writes dist/, which is what an installed walhouse runs. npm calls this when it packs, and when it installs from git.
// It is plain JavaScript, because npm may run it with an old Node.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { notices, writeBundle } from "./packages/hosts/cli/bundle.js";

const TSC = "node_modules/typescript/bin/tsc";

/** What the built code reads or imports, and tsc does not write. */
const COPIED = ["package-lock.json", "packages/dev/conda.js", "packages/dev/tether.js"];

// A checkout can run its source, so `npm ci --omit=dev` can do without a build.
if (!fs.existsSync(TSC)) {
  if (["ci", "install"].includes(process.env.npm_command)) process.exit(0);
  console.error("The build needs TypeScript. Run `npm ci` first.");
  process.exit(1);
}

fs.rmSync("dist", { recursive: true, force: true });
execFileSync(process.execPath, [TSC, "-p", "tsconfig.build.json"], { stdio: ["ignore", 2, 2] });
for (const file of COPIED) fs.copyFileSync(file, `dist/${file}`);
await writeBundle();

const { buildPage } = await import("./packages/hosts/page/build.js");
const { files, inputs } = await buildPage();
fs.mkdirSync("dist/page");
for (const [name, text] of Object.entries({ ...files, "LICENSES.txt": notices(inputs).join("\n\n") }))
  fs.writeFileSync(`dist/page/${name}`, text);
