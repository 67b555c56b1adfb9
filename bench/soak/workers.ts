import path from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { spawnTethered } from "../../packages/dev/tether.js";

/** Overlapping worker processes. Each one that is killed is replaced. */
export class Workers {
  /** All that the workers printed. */
  lines = [];
  #env;
  #running;

  constructor(env, count) {
    this.#env = env;
    this.#running = Array.from({ length: count }, () => this.#start());
  }

  /** Kills a worker up to `delayMs` after it is seen with a lease. Returns the leases that it died with. */
  async killBusy(preferred, delayMs) {
    const startMs = Date.now();
    for (;;) {
      const stopped = this.#running.find(({ child }) => child.exitCode !== null);
      if (stopped) throw new Error(`A worker stopped by itself:\n${this.lines.slice(-10).join("\n")}`);
      if (Date.now() - startMs > 60_000) throw new Error("No worker has taken a lease for a minute");
      const choosy = Date.now() - startMs < 1000;
      const victim = this.#running.find(({ leases }) => (choosy ? leases.has(preferred) : leases.size > 0));
      await sleep(victim ? Math.random() * delayMs : 5);
      if (!victim?.leases.size) continue;
      victim.child.kill("SIGKILL");
      await victim.ended;
      this.#running[this.#running.indexOf(victim)] = this.#start();
      return [...victim.leases];
    }
  }

  async stop() {
    for (const { child } of this.#running) child.kill("SIGTERM");
    await Promise.all(this.#running.map(({ ended }) => ended));
  }

  #start() {
    const command = [process.execPath, path.join(import.meta.dirname, "worker.ts")];
    const { child, exited } = spawnTethered(command, { env: this.#env, stdio: ["ignore", "pipe", "inherit"] });
    const leases = new Set();
    const read = async () => {
      for await (const line of createInterface(child.stdout)) {
        if (line.startsWith("+")) leases.add(line.slice(1));
        else if (line.startsWith("-")) leases.delete(line.slice(1));
        else this.lines.push(line);
      }
    };
    return { child, leases, ended: Promise.all([exited, read()]) };
  }
}
