import { createCipheriv } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { build } from "esbuild";

export const ROOT = path.resolve(import.meta.dirname, "../../..");
export const FUNCTIONS = ["poller", "batch-sync", "convert-default", "copy"];

/** What CommonJS dependencies expect to find, and SST supplies. */
export const COMMONJS_GLOBALS = `
import { createRequire as bundleCreateRequire } from "node:module";
const require = bundleCreateRequire(import.meta.url);
const __filename = import.meta.filename, __dirname = import.meta.dirname;`;

/**
 * Writes `folder/bundle.mjs`. SST's bundler is esbuild inside its Go binary, reachable only by a deploy, so this
 * gives esbuild the options that SST 4.17 does (pkg/runtime/node/build.go) for a function with no `nodejs` settings.
 */
export async function bundleFunction(source, folder, root = ROOT) {
  const file = path.join(folder, "bundle.mjs");
  const { metafile } = await build({
    absWorkingDir: root,
    entryPoints: [source],
    outfile: file,
    bundle: true,
    platform: "node",
    format: "esm",
    target: "es2024",
    mainFields: ["module", "main"],
    external: ["sharp", "pg-native"],
    keepNames: true,
    banner: { js: COMMONJS_GLOBALS },
    metafile: true,
    logLevel: "error",
  });
  const [output] = Object.values(metafile.outputs);
  return {
    file,
    bytes: output.bytes,
    exports: output.exports,
    inputs: Object.keys(metafile.inputs),
    externals: output.imports.map((entry) => entry.path),
  };
}

/** Stores a function's links as SST does (pkg/runtime/runtime.go), for SST's own SDK to read. */
export function sealLinks(folder, links, base64Key) {
  const cipher = createCipheriv("aes-256-gcm", Buffer.from(base64Key, "base64"), Buffer.alloc(12));
  const sealed = [cipher.update(JSON.stringify(links)), cipher.final(), cipher.getAuthTag()];
  fs.writeFileSync(path.join(folder, "resource.enc"), Buffer.concat(sealed));
}
