import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";

const handOver = (script) =>
  spawn(process.execPath, ["packages/hosts/cli/run.js", "node", "-e", script], { detached: true });

const IDLE = "console.log('ready'); setInterval(() => {}, 1000);";

test("passes input, output and the exit code through", async () => {
  const launcher = handOver("process.stdin.pipe(process.stdout); process.exitCode = 7");
  launcher.stdin.end("hello");
  expect(await Promise.all([text(launcher.stdout), once(launcher, "exit")])).toEqual(["hello", [7, null]]);
});

test("a signal to the process group reaches the program once", async () => {
  // A second delivery would find no handler and end the program by the signal.
  const launcher = handOver(`process.once('SIGTERM', () => setTimeout(() => process.exit(3), 200)); ${IDLE}`);
  await once(launcher.stdout, "data");
  process.kill(-Number(launcher.pid), "SIGTERM");
  expect(await once(launcher, "exit")).toEqual([3, null]);
});

test.each(["SIGINT", "SIGKILL"])("%s ends both the launcher and the program", async (signal) => {
  const launcher = handOver(IDLE);
  await once(launcher.stdout, "data");
  launcher.kill(signal);
  // The pipes close only when the program, which shares them, has ended too.
  expect(await once(launcher, "close")).toEqual([null, signal]);
});
