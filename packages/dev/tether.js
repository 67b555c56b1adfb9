// Plain JavaScript, because the launcher needs it before a Node that reads TypeScript is at hand.
import { spawn } from "node:child_process";

// Descriptor 3 is a pipe from the parent, which the kernel closes however the parent ends. The watcher then signals
// its own process group, so it cannot hit a reused id. `exec` keeps the program itself as the parent's direct child.
const SCRIPT = `(trap '' HUP INT QUIT TERM; read -r _ <&3; kill -s "$0" 0) >/dev/null 2>&1 & exec "$@" 3<&-`;

/** @type {import("./tether.js").spawnTethered} */
export function spawnTethered([program, ...args], { stdio, orphanSignal = "KILL", ...options }) {
  const child = spawn("/bin/sh", ["-c", SCRIPT, orphanSignal, program, ...args], {
    ...options,
    detached: true,
    stdio: [...stdio, "pipe"],
  });
  const exited = new Promise((resolve, reject) => {
    child.once("error", reject);
    child.once("exit", (code, signal) => {
      child.stdio[3].destroy();
      resolve({ code, signal });
    });
  });
  return { child, exited };
}
