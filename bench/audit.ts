import { setTimeout as sleep } from "node:timers/promises";
import { auditDocument } from "../packages/features/audit/state.ts";
import { quietTelemetry } from "../packages/hosts/cli/terminal.ts";
import { Host } from "../packages/hosts/process/host.ts";
import { Pipe } from "../packages/hosts/process/pipe.ts";
import { provision } from "../packages/tools/setup.ts";
import { passApart, syncApart } from "./apart.ts";
import { listed, medians, RUNS, seconds } from "./measure.ts";
import { addSales, checkEqual, cli, onNewStack, SALES, SALES_TOTALS } from "./workloads.ts";

const ROWS = Number(process.env.WALHOUSE_BENCH_ROWS ?? 10_000_000);

async function passes(pipe) {
  await pipe.postgres(SALES);
  await addSales(pipe, 0, ROWS);
  await pipe.postgres("VACUUM sales");
  await provision(pipe.host);
  const { time: copy } = await syncApart(pipe.env);
  // The copy's merges are not the comparison's work.
  await pipe.clickhouse("OPTIMIZE TABLE sales__versions FINAL");
  const { verify, audit, again, megabytes } = await medians(async () => ({
    verify: await seconds(() => cli(pipe, "verify")),
    ...(await passApart(pipe.env)),
  }));
  console.log(
    `${ROWS.toLocaleString("en")} equal rows: ${listed({ copy, verify, "the audit's first pass": audit, "its next": again }, 1, "s")}, in ${megabytes.toFixed(0)} MB`,
  );

  const wrong = `id % ${ROWS / 10} = 7`;
  await pipe.clickhouse(`ALTER TABLE sales__versions UPDATE buyer = -1 WHERE ${wrong} SETTINGS mutations_sync = 2`);
  const [[before]] = await pipe.clickhouse("SELECT max(_version) FROM sales__versions");
  const time = await seconds(() => cli(pipe, "verify", "--repair"));
  await checkEqual(pipe, SALES_TOTALS);
  const [[written]] = await pipe.clickhouse(
    `SELECT count() FROM sales__versions WHERE _version > toUInt128('${before}')`,
  );
  console.log(`Ten wrong rows: ${written} written, in ${time.toFixed(1)} s`);
}

const [PGBENCH_SECONDS, BACKLOG_ROWS] = [30, 1_000_000];

/** Under `run`, with a table that always has more to compare. */
async function beside(pipe, audit, added) {
  pipe.configure({ audit, syncInterval: 1 });
  await addSales(pipe, added, BACKLOG_ROWS);
  const [host, stop] = [new Host({ telemetry: quietTelemetry, env: pipe.env }, false), new AbortController()];
  const spentUntil = async () => (await auditDocument(host.services).head())?.spentUntilMs;
  const [startMs, spentBefore] = [Date.now(), await spentUntil()];
  const running = new Pipe(host).run({ signal: stop.signal });
  try {
    const catchUp = await seconds(async () => {
      while ((await host.services.state.sync.head()).timeMs < startMs) await sleep(50);
    });
    const readInCatchUp = Number(((await spentUntil()) ?? 0) > (spentBefore ?? 0));
    const { stdout } = await pipe.pgbench("--no-vacuum", "--client=2", `--time=${PGBENCH_SECONDS}`);
    return { catchUp, readInCatchUp, tps: Number(/tps = ([\d.]+)/.exec(stdout)[1]) };
  } finally {
    stop.abort();
    await running.finally(() => host.close());
  }
}

async function cost(pipe) {
  await pipe.pgbench("--initialize", "--scale=2");
  await pipe.postgres(SALES);
  await addSales(pipe, 0, BACKLOG_ROWS);
  await pipe.setup();
  let [round, reads] = [0, 0];
  const figures = await medians(async () => {
    const found = {};
    for (const audit of round % 4 ? [0.02, 0] : [0, 0.02])
      found[audit ? "on" : "off"] = await beside(pipe, audit, ++round * BACKLOG_ROWS);
    const { on, off } = found;
    reads += on.readInCatchUp;
    return {
      "catch-up with the audit": on.catchUp,
      without: off.catchUp,
      "their ratio": on.catchUp / off.catchUp,
      "tps with the audit": on.tps,
      "tps without": off.tps,
      "the ratio of those": on.tps / off.tps,
    };
  });
  await pipe.sync();
  await checkEqual(pipe, SALES_TOTALS);
  console.log(`${listed(figures, 2, "")}; the audit had read by the end of ${reads} of ${RUNS} catch-ups`);
}

export const auditPass = () => onNewStack({}, passes);
export const auditCost = () => onNewStack({}, cost);
