// The command starts a third faster from a bundle, which spares Node finding and reading hundreds of modules.
import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { root } from "./bootstrap.js";

/** Beside the built `dev` folder, so that the relative addresses in its code hold. */
const FOLDER = path.join(root, "dist/packages/bundle");
const DIGEST_FILE = path.join(FOLDER, "sources.sha1");

function digestOfSources() {
  const sources = fs
    .readdirSync(path.join(root, "packages"), { recursive: true, withFileTypes: true })
    .flatMap((entry) => (entry.isFile() && /\.[jt]s$/.test(entry.name) ? path.join(entry.parentPath, entry.name) : []));
  const digest = createHash("sha1").update(fs.readFileSync(path.join(root, "package.json")));
  for (const file of sources.sort((a, b) => (a < b ? -1 : 1))) digest.update(fs.readFileSync(file));
  return digest.digest("hex");
}

/** In a checkout, the source may have changed since the build. */
export const bundleIsCurrent = () =>
  fs.existsSync(DIGEST_FILE) && fs.readFileSync(DIGEST_FILE, "utf8") === digestOfSources();

/** An `import` of node:http loads Node's fetch client too, which takes as long as the AWS SDK. A `require` does not. */
const requireHttp = {
  name: "require-http",
  setup(build) {
    build.onResolve({ filter: /^(node:)?http$/ }, ({ kind }) =>
      kind === "require-call" ? undefined : { path: "http", namespace: "required" },
    );
    build.onLoad({ filter: /./, namespace: "required" }, () => ({ contents: 'module.exports = require("node:http")' }));
  },
};

/** The licence of each package that has code in a bundle. */
export function notices(inputs) {
  const packages = new Set(inputs.flatMap((file) => file.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? []));
  return [...packages].map((folder) => {
    const read = (name) => fs.readFileSync(path.join(root, folder, name), "utf8");
    const { name, version, license } = JSON.parse(read("package.json"));
    const files = fs.readdirSync(path.join(root, folder)).filter((file) => /^(licen[cs]e|notice)/i.test(file));
    return [`${name} ${version} (${license})`, ...files.map(read)].join("\n\n");
  });
}

export async function writeBundle() {
  const { build } = await import("esbuild");
  const digest = digestOfSources();
  const { metafile } = await build({
    absWorkingDir: root,
    metafile: true,
    entryPoints: [path.join(root, "packages/hosts/cli/main.ts")],
    outdir: FOLDER,
    bundle: true,
    splitting: true,
    platform: "node",
    format: "esm",
    target: "node24",
    // The AWS SDK's ES modules, from which what is not used can be left out.
    mainFields: ["module", "main"],
    conditions: ["module"],
    external: ["pg-native"],
    banner: { js: 'const require = process.getBuiltinModule("node:module").createRequire(import.meta.url);' },
    plugins: [requireHttp],
    logLevel: "warning",
  });
  fs.writeFileSync(path.join(FOLDER, "LICENSES.txt"), notices(Object.keys(metafile.inputs)).join("\n\n"));
  fs.writeFileSync(DIGEST_FILE, digest);
}
