// A process of its own: Pulumi's runtime is global, and is only known to be done when the event loop has drained.
import fs from "node:fs";
import path from "node:path";
import { runtime } from "@pulumi/pulumi";
import { awsMocks } from "./aws-mocks.ts";
import { bundleFunction, sealLinks } from "./bundle.ts";
import { compileProgram } from "./program.ts";

const { stage, work, sqsEndpoint } = JSON.parse(process.argv[2]);
const root = process.cwd();
const result = { resources: [], builds: {} };

globalThis.$config = (config) => config;
const { default: config } = await import(path.join(root, "sst.config.ts"));
const app = { providers: { aws: {} }, protect: false, ...(await config.app({ stage })), stage };

globalThis.sstCli = {
  "Provider.Aws.Bootstrap": async () => ({ asset: "sst-asset", state: "sst-state" }),
  "Runtime.Build": async ({ functionID, handler, links, encryptionKey, properties }) => {
    const { name, ext } = path.parse(handler);
    const out = path.join(work, name);
    const bundle = await bundleFunction(name, out);
    sealLinks(out, links, encryptionKey);
    const zip = path.join(work, "artifacts", functionID, "code.zip");
    result.builds[name] = { ...bundle, folder: out, zip, component: functionID, links, properties };
    return { handler: `bundle${ext}`, out, errors: [], sourcemaps: [] };
  },
};

await runtime.setMocks(awsMocks(sqsEndpoint), app.name, stage);

// Mocks are not told a resource's options, so resources are recorded one level down.
const monitor = runtime.getMonitor();
const register = monitor.registerResource.bind(monitor);
monitor.registerResource = (request, respond) =>
  register(request, (error, response) => {
    result.resources.push({
      type: request.getType(),
      id: request.getName(),
      retained: request.getRetainondelete(),
      state: response?.getObject().toJavaScript(),
    });
    respond(error, response);
  });

const outfile = path.join(root, ".sst", `${path.basename(work)}.mjs`);
await compileProgram({ app, outfile, paths: { root, work, home: work, platform: path.join(root, ".sst/platform") } });
await runtime.runInPulumiStack((await import(outfile)).default);

const reveal = (value) => (runtime.isRpcSecret(value) ? reveal(value.value) : value);
process.once("beforeExit", () => {
  const json = JSON.stringify(result, (_key, value) => reveal(value));
  fs.writeFileSync(path.join(work, "result.json"), json);
});
