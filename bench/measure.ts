import fs from "node:fs";

export async function seconds(work) {
  const start = performance.now();
  await work();
  return (performance.now() - start) / 1000;
}

export const percentile = (values, share) => values.toSorted((a, b) => a - b)[Math.floor((values.length - 1) * share)];

export const RUNS = Number(process.env.WALHOUSE_BENCH_RUNS ?? 3);

/** Runs `measure` several times. It returns numbers by name, and this returns the median of each. */
export async function medians(measure) {
  const runs = [];
  for (let run = 0; run < RUNS; run++) runs.push(await measure());
  return Object.fromEntries(
    Object.keys(runs[0]).map((name) => [
      name,
      percentile(
        runs.map((run) => run[name]),
        0.5,
      ),
    ]),
  );
}

export const listed = (values, digits, unit) =>
  Object.entries(values)
    .map(([name, value]) => `${name} ${value.toFixed(digits)} ${unit}`)
    .join(", ");

const SERVERS = {
  Postgres: /\/postgres\b|^postgres: /,
  ClickHouse: /clickhouse-server\.ts/,
  "AWS stand-ins": /aws-server\.ts/,
};

/** CPU seconds so far of each server under this process, with its ended children. It reads Linux's /proc. */
export function serverCpu() {
  const processes = new Map();
  for (const pid of fs.readdirSync("/proc").filter((name) => /^\d+$/.test(name))) {
    try {
      const fields = fs.readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ").map(Number);
      processes.set(Number(pid), {
        parent: fields[1],
        ticks: fields[11] + fields[12] + fields[13] + fields[14],
        command: fs.readFileSync(`/proc/${pid}/cmdline`, "utf8"),
      });
    } catch {
      // It has just ended.
    }
  }
  const isOurs = ({ parent }) => parent === process.pid || (processes.has(parent) && isOurs(processes.get(parent)));
  const ours = [...processes.values()].filter(isOurs);
  const total = (pattern) =>
    ours.filter(({ command }) => pattern.test(command)).reduce((sum, { ticks }) => sum + ticks / 100, 0);
  return Object.fromEntries(Object.entries(SERVERS).map(([name, pattern]) => [name, total(pattern)]));
}

/** CPU seconds so far of the commands that this process has run to their end. */
export function commandCpu() {
  const fields = fs.readFileSync("/proc/self/stat", "utf8").split(") ")[1].split(" ").map(Number);
  return (fields[13] + fields[14]) / 100;
}
