import { renameSync, rmSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { startStack } from "../../../dev/stack.ts";
import { say, stopSignal, terminalTelemetry } from "../terminal.ts";

async function runPipeline(env: NodeJS.ProcessEnv, stop: Promise<unknown>): Promise<void> {
  const [{ createPipe }, { runUntil }] = await Promise.all([import("../../process/pipe.ts"), import("./run.ts")]);
  const pipe = createPipe({ telemetry: terminalTelemetry, env: { ...process.env, ...env } });
  await runUntil(pipe, stop).finally(() => pipe.close());
}

export async function dev({ dir, idle }: { dir: string; idle?: boolean }): Promise<void> {
  const signal = stopSignal();
  const file = resolve(dir, "env");
  const stack = await startStack({ dir });
  try {
    writeFileSync(
      `${file}.new`,
      Object.entries(stack.env)
        .map(([key, value]) => `${key}=${value}\n`)
        .join(""),
      { mode: 0o600 },
    );
    renameSync(`${file}.new`, file);
    say(`The local stack is up. In another shell: set -a; . "${file}"; set +a`, "green");
    const stop = Promise.race([signal, stack.crashed]);
    if (!idle) await runPipeline(stack.env, stop);
    const crash = await stop;
    if (crash) throw crash;
  } finally {
    rmSync(file, { force: true });
    await stack.stop();
  }
}
