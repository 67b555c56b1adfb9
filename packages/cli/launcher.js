#!/usr/bin/env node
// The `walhouse` command. This file and what it imports statically are plain JavaScript, so an old Node can run them.
import module from "node:module";
import { fileURLToPath } from "node:url";
import { handOver, isCheckout, prepare } from "./bootstrap.js";

const { node, env } = await prepare({ devDependencies: false });
if (node === process.execPath) {
  module.enableCompileCache();
  // A checkout may have a build too, but only its source is sure to be current.
  await import(isCheckout ? "./main.ts" : "../../dist/packages/cli/main.js");
} else {
  await handOver([node, fileURLToPath(import.meta.url), ...process.argv.slice(2)], env);
}
