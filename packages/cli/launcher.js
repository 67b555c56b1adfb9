#!/usr/bin/env node
// The `walhouse` command. This file and what it imports statically are plain JavaScript, so an old Node can run them.
import { fileURLToPath } from "node:url";
import { handOver, isInstalledPackage, prepare } from "./bootstrap.js";

const main = new URL("main.ts", import.meta.url);
const preload = new URL("preload.js", import.meta.url);

const { node, env } = await prepare({ devDependencies: false });
if (node === process.execPath && !isInstalledPackage) {
  await import(preload.href);
  await import(main.href);
} else {
  // In NODE_OPTIONS, the preload also reaches the processes of the local stack.
  const NODE_OPTIONS = `${env.NODE_OPTIONS || ""} --disable-warning=ExperimentalWarning --import="${preload.href}"`;
  await handOver([node, fileURLToPath(main), ...process.argv.slice(2)], { ...env, NODE_OPTIONS });
}
