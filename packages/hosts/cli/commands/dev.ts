import { existsSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { basename, resolve } from "node:path";
import { hasCode } from "../../../common/errors.ts";
import { shellWord } from "../../../common/printable.ts";
import { startStack } from "../../../dev/stack.ts";
import type { Pipe } from "../../process/pipe.ts";
import { log, logTelemetry } from "../log.ts";
import { stopSignal } from "../terminal.ts";

export interface DevFlags {
  dir: string;
  idle?: boolean;
  demo: boolean;
  listen?: string;
}

/** The demo has databases and a pipe of its own, so that it leaves no trace in the user's. */
async function runPipes(env: NodeJS.ProcessEnv, flags: DevFlags, signal: Promise<unknown>): Promise<void> {
  const [{ createPipe }, { DEFAULT_PORT }, { runUntil }, { withLiveShop }] = await Promise.all([
    import("../../process/pipe.ts"),
    import("../../process/watch.ts"),
    import("./run.ts"),
    import("./live-shop.ts"),
  ]);
  const failed = Promise.withResolvers<void>();
  const stop = Promise.race([signal, failed.promise]);
  const runWithPage = (pipe: Pipe): Promise<void> =>
    runUntil(pipe, stop, { listen: flags.listen ?? `${DEFAULT_PORT}` }).catch((error: unknown) =>
      hasCode(error, "LISTEN_FAILED") && !flags.listen ? runUntil(pipe, stop, { listen: "0" }) : Promise.reject(error),
    );
  await using own = createPipe({ telemetry: logTelemetry, env });
  const runs = flags.demo
    ? [runUntil(own, stop), withLiveShop(env, resolve(flags.dir, "demo-shop-state"), runWithPage)]
    : [runWithPage(own)];
  // When one fails, the other must end before the stack does.
  await Promise.allSettled(runs.map((each) => each.finally(failed.resolve)));
  await Promise.all(runs);
}

export async function dev(flags: DevFlags): Promise<void> {
  const { dir, idle } = flags;
  const signal = stopSignal();
  const file = resolve(dir, "env");
  // Any other folder may hold files of the user's, which git should go on seeing.
  const isOwnFolder = !existsSync(dir) || basename(resolve(dir)) === ".walhouse";
  const stack = await startStack({ dir });
  try {
    if (isOwnFolder) writeFileSync(resolve(dir, ".gitignore"), "*\n");
    writeFileSync(
      `${file}.new`,
      Object.entries(stack.env)
        .map(([key, value]) => `${key}=${value}\n`)
        .join(""),
      { mode: 0o600 },
    );
    renameSync(`${file}.new`, file);
    log("info", `The local stack is up. In another shell: set -a; . ${shellWord(file)}; set +a`);
    const stop = Promise.race([signal, stack.crashed]);
    if (!idle) await runPipes({ ...process.env, ...stack.env }, flags, stop);
    const crash = await stop;
    if (crash) throw crash;
  } finally {
    rmSync(file, { force: true });
    await stack.stop();
  }
}
