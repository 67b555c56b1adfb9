import { fork } from "node:child_process";
import path from "node:path";
import { quietTelemetry } from "../packages/hosts/cli/terminal.ts";
import { Host } from "../packages/hosts/process/host.ts";
import { catchUp } from "../packages/tools/catch-up.ts";
import { connect } from "./link.ts";
import { seconds } from "./measure.ts";

const FUNCTIONS = ["poller", "batch-sync", "copy"];

/** A process for each function, and one for each further invocation of the copy function. */
class HostApart extends Host {
  workers;
  #spare;

  constructor(env) {
    super({ telemetry: quietTelemetry, env }, false);
    const others = Array(this.services.settings.copyConnections - 1).fill("copy");
    this.workers = [...FUNCTIONS, ...others].map((name) => {
      const child = fork(path.join(import.meta.dirname, "worker.ts"), { env: { ...process.env, ...env } });
      return { name, child, ask: connect(child, (kind, other, event) => this[kind](other, event)) };
    });
    this.#spare = this.workers.slice(FUNCTIONS.length);
  }

  invoke(name, event) {
    return this.workers.find((worker) => worker.name === name)?.ask("run", name, event) ?? super.invoke(name, event);
  }

  async callWorker(name, event) {
    const worker = this.#spare.pop();
    return worker ? worker.ask("run", name, event).finally(() => this.#spare.push(worker)) : "throttled";
  }
}

/** Catches up with each invocation in a process of its own, as on Lambda, to see each function's memory and CPU time. */
export async function syncApart(env) {
  const host = new HostApart(env);
  const usage = () => Promise.all(host.workers.map(({ ask }) => ask("usage")));
  const cpu = ({ userCPUTime, systemCPUTime }) => (userCPUTime + systemCPUTime) / 1e6;
  try {
    const before = await usage();
    const time = await seconds(async () => {
      const { problems } = await catchUp(host);
      if (problems.length > 0) throw new Error(problems.join("\n"));
    });
    const after = await usage();
    const [megabytes, cpuSeconds] = [{}, {}];
    for (const [index, { name }] of host.workers.entries()) {
      megabytes[name] = Math.max(megabytes[name] ?? 0, after[index].maxRSS / 1024);
      cpuSeconds[name] = (cpuSeconds[name] ?? 0) + cpu(after[index]) - cpu(before[index]);
    }
    return { time, megabytes, cpu: cpuSeconds };
  } finally {
    await host.close();
    for (const { child } of host.workers) child.kill();
  }
}

/** The audit's reading of every table, with no budget, in a process of its own: once, and once more. */
export async function passApart(env) {
  const child = fork(path.join(import.meta.dirname, "worker.ts"), { env: { ...process.env, ...env } });
  const ask = connect(child, () => {});
  try {
    await ask("usage");
    const audit = await seconds(() => ask("pass"));
    const again = await seconds(() => ask("pass"));
    return { audit, again, megabytes: (await ask("usage")).maxRSS / 1024 };
  } finally {
    child.kill();
  }
}
