import { spawnTethered } from "../../../dev/tether.js";

/** The pause lets a server that is tethered too stop first. */
const SCRIPT = `trap 'sleep 2; exec "$@"' TERM; while :; do sleep 3600 & wait; done`;

/** Runs `command` if this process dies, even of SIGKILL, before it has dismissed the janitor. */
export function hireJanitor(command: string[], env?: NodeJS.ProcessEnv): Disposable {
  const stdio = ["ignore", "ignore", "ignore"] as const;
  const { child } = spawnTethered(["/bin/sh", "-c", SCRIPT, "janitor", ...command], {
    env,
    stdio: [...stdio],
    orphanSignal: "TERM",
  });
  return { [Symbol.dispose]: () => void child.kill("SIGKILL") };
}
