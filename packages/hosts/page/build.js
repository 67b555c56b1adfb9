// Bundles the page. It is plain JavaScript, because the package's build may run under an old Node.
import fs from "node:fs";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const here = path.dirname(fileURLToPath(import.meta.url));

/** Returns the text of each file by its name, and the paths of all that went into them. */
export async function buildPage() {
  const { outputFiles, metafile } = await build({
    absWorkingDir: path.join(here, "../../.."),
    entryPoints: ["app.tsx", "app.css"].map((name) => path.join(here, name)),
    outdir: "page",
    bundle: true,
    minify: true,
    format: "esm",
    target: "es2022",
    write: false,
    metafile: true,
    logLevel: "warning",
  });
  const files = Object.fromEntries([
    ...outputFiles.map((file) => [path.basename(file.path), file.text]),
    ...["index.html", "icon.svg"].map((name) => [name, fs.readFileSync(path.join(here, name), "utf8")]),
  ]);
  return { files, inputs: Object.keys(metafile.inputs) };
}
