import { fork } from "node:child_process";
import path from "node:path";
import { quietTelemetry } from "../packages/cli/terminal.ts";
import { catchUp } from "../packages/pipeline/api/catch-up.ts";
import { Host } from "../packages/pipeline/api/host.ts";
import { connect } from "./link.ts";
import { seconds } from "./measure.ts";

const WORKERS = ["poller", "batch-sync", "copy"];

class HostApart extends Host {
  workers = new Map();

  invoke(name, event) {
    return this.workers.get(name)?.ask("run", name, event) ?? super.invoke(name, event);
  }
}

/** Catches up with each function in a process of its own, as on Lambda, to see each one's memory and CPU time. */
export async function syncApart(pipe) {
  const host = new HostApart({ telemetry: quietTelemetry, env: pipe.env });
  for (const name of WORKERS) {
    const child = fork(path.join(import.meta.dirname, "worker.ts"), { env: { ...process.env, ...pipe.env } });
    host.workers.set(name, { child, ask: connect(child, (kind, other, event) => host[kind](other, event)) });
  }
  const usage = () => Promise.all([...host.workers.values()].map(({ ask }) => ask("usage")));
  const cpu = ({ userCPUTime, systemCPUTime }) => (userCPUTime + systemCPUTime) / 1e6;
  try {
    const before = await usage();
    const time = await seconds(async () => {
      const { problems } = await catchUp(host);
      if (problems.length > 0) throw new Error(problems.join("\n"));
    });
    const after = await usage();
    const each = (value) =>
      Object.fromEntries(WORKERS.map((name, index) => [name, value(before[index], after[index])]));
    return {
      time,
      megabytes: each((_, { maxRSS }) => maxRSS / 1024),
      cpu: each((first, last) => cpu(last) - cpu(first)),
    };
  } finally {
    await host.close();
    for (const { child } of host.workers.values()) child.kill();
  }
}
