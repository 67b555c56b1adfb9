// A process of its own: Pulumi's runtime is global, and is only known to be done when the event loop has drained.
import fs from "node:fs";
import path from "node:path";
import { runtime } from "@pulumi/pulumi";
import { awsMocks } from "./aws-mocks.ts";
import { bundleFunction, sealLinks } from "./bundle.ts";
import { compileProgram } from "./program.ts";
import { identityOf } from "./urns.ts";

const { stage, work, sqsEndpoint, dev = false, hasSlot, config = "sst.config.ts" } = JSON.parse(process.argv[2]);
const root = process.cwd();
const result = { resources: [], builds: {} };

globalThis.$config = (config) => config;
const { default: declared } = await import(path.join(root, config));
const app = { providers: { aws: {} }, protect: false, ...(await declared.app({ stage })), stage };

globalThis.sstCli = {
  "Provider.Aws.Bootstrap": async () => ({ asset: "sst-asset", state: "sst-state" }),
  "Runtime.Build": async ({ functionID, handler, links, encryptionKey, properties }) => {
    const { dir, name, ext } = path.parse(handler);
    const source = [".ts", ".js"].map((end) => path.join(root, dir, name + end)).find(fs.existsSync);
    if (!source) return { errors: [`Handler not found: ${handler}`] };
    const out = path.join(work, functionID);
    const bundle = await bundleFunction(source, out, root);
    sealLinks(out, links, encryptionKey);
    const zip = path.join(work, "artifacts", functionID, "code.zip");
    result.builds[functionID] = { ...bundle, name, folder: out, zip, component: functionID, links, properties };
    return { handler: `bundle${ext}`, out, errors: [], sourcemaps: [] };
  },
};

await runtime.setMocks(awsMocks(sqsEndpoint, { hasSlot }), app.name, stage);

// Mocks are not told a resource's options, so resources are recorded one level down.
const monitor = runtime.getMonitor();
const register = monitor.registerResource.bind(monitor);
const identities = new Map();
monitor.registerResource = (request, respond) =>
  register(request, (error, response) => {
    const identity = identityOf(request, identities.get(request.getParent()));
    identities.set(response?.getUrn(), identity);
    const state = response?.getObject().toJavaScript();
    result.resources.push({
      urn: identity.urn,
      formerUrns: identity.formerUrns,
      ignored: request.getIgnorechangesList(),
      dependsOn: request.getDependenciesList().map((urn) => identities.get(urn)?.urn),
      type: request.getType(),
      id: request.getName(),
      retained: request.getRetainondelete(),
      state,
      // What Pulumi would write to its state file, and print, unencrypted.
      inTheClear: JSON.stringify(state, (_key, value) => (runtime.isRpcSecret(value) ? "[secret]" : value)),
    });
    respond(error, response);
  });

const outfile = path.join(root, ".sst/platform", `${path.basename(work)}.mjs`);
await compileProgram({
  app,
  config,
  dev,
  outfile,
  paths: { root, work, home: work, platform: path.join(root, ".sst/platform") },
});
await runtime.runInPulumiStack((await import(outfile)).default);

const reveal = (value) => (runtime.isRpcSecret(value) ? reveal(value.value) : value);
process.once("beforeExit", () => {
  const json = JSON.stringify(result, (_key, value) => reveal(value));
  fs.writeFileSync(path.join(work, "result.json"), json);
});
