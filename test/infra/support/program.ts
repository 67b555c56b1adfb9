import fs from "node:fs";
import path from "node:path";
import { build } from "esbuild";
import { COMMONJS_GLOBALS } from "./bundle.ts";

const EXTERNAL = ["@pulumi/*", "@pulumiverse/*", "@aws-sdk/*", "archiver", "esbuild", "glob", "undici", "vite"];

/** SST's components call its Go binary through this module. */
const RPC = `export const rpc = { call: (method, input) => globalThis.sstCli[method](input), Provider: class {} };`;

/** Compiles sst.config.ts into a Pulumi program the way `sst deploy` does (pkg/project/run.go, pkg/js/js.go). */
export async function compileProgram({ app, paths, config, dev, outfile }) {
  const components = JSON.stringify(path.join(paths.platform, "src/components"));
  const globals = `import * as aws from "@pulumi/aws"; import * as sst from ${components};`;
  const loadAsSstDoes = ({ path: file }) => {
    if (file.endsWith("/components/rpc/rpc.ts")) return { contents: RPC };
    if (file.startsWith(paths.platform)) return undefined;
    return { contents: globals + fs.readFileSync(file, "utf8"), loader: "default" };
  };
  await build({
    stdin: {
      resolveDir: paths.root,
      contents: `
        import { run } from "./.sst/platform/src/auto/run.ts";
        import config from "./${config}";
        export default () => run(config.run);`,
    },
    outfile,
    bundle: true,
    platform: "node",
    format: "esm",
    mainFields: ["module", "main"],
    external: EXTERNAL,
    banner: { js: COMMONJS_GLOBALS },
    inject: [path.join(paths.platform, "src/shim/run.js")],
    define: {
      $app: JSON.stringify(app),
      $cli: JSON.stringify({ command: dev ? "dev" : "deploy", paths, state: { version: {} } }),
      $dev: String(dev),
    },
    plugins: [{ name: "sst", setup: (plugin) => plugin.onLoad({ filter: /\.[jt]s$/ }, loadAsSstDoes) }],
    tsconfigRaw: {},
    logLevel: "error",
  });
}
