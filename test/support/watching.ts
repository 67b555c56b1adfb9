import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { onTestFinished } from "vitest";
import { CLI } from "./cli.ts";
import { openAsUser } from "./user.ts";

/** Starts the API's `run` or `ui` on a free port, until `stop` or the end of the test. */
export async function serve(pipe, method, { env, ...options } = {}) {
  const api = openAsUser(pipe, { env: { WALHOUSE_CONFIG: pipe.env.WALHOUSE_CONFIG, ...env } });
  const [stopping, listening] = [new AbortController(), Promise.withResolvers()];
  const ended = api[method]({ listen: 0, ...options, signal: stopping.signal, onListening: listening.resolve });
  async function stop() {
    stopping.abort();
    await ended.finally(() => api.close());
  }
  const url = await Promise.race([listening.promise, ended.finally(() => api.close())]);
  onTestFinished(stop);
  return { url, stop };
}

/** Starts a command that logs until it is stopped. `lines` are its log so far, and `url` is that of its page. */
export function startCommand(env, args) {
  const child = spawn(process.execPath, [CLI, ...args], { env: { ...process.env, ...env } });
  const [lines, listening, closed] = [[], Promise.withResolvers(), once(child, "close")];
  for (const input of [child.stdout, child.stderr])
    createInterface({ input }).on("line", (line) => {
      lines.push(JSON.parse(line));
      if (lines.at(-1).url) listening.resolve(lines.at(-1).url);
    });
  async function stop(signal = "SIGTERM") {
    child.kill(signal);
    return (await closed)[0];
  }
  onTestFinished(() => stop("SIGKILL"));
  return { lines, url: Promise.race([listening.promise, closed.then(() => JSON.stringify(lines))]), closed, stop };
}
