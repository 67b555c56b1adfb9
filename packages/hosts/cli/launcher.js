#!/usr/bin/env node
// The `walhouse` command. This file and what it imports statically are plain JavaScript, so an old Node can run them.
import module from "node:module";
import { fileURLToPath } from "node:url";
import { handOver, isCheckout, prepare } from "./bootstrap.js";
import { bundleIsCurrent } from "./bundle.js";

const { node, env } = await prepare({ devDependencies: false });
if (node === process.execPath) {
  module.enableCompileCache();
  await import(isCheckout && !bundleIsCurrent() ? "./main.ts" : "../../../dist/packages/bundle/main.js");
} else {
  await handOver([node, fileURLToPath(import.meta.url), ...process.argv.slice(2)], env);
}
