import { provision } from "../packages/tools/setup.ts";
import { syncApart } from "./apart.ts";
import { listed, medians, percentile, seconds, serverCpu } from "./measure.ts";
import { addSales, checkEqual, onNewStack, SALES, SALES_TOTALS } from "./workloads.ts";

/** The time from the ALTER until it is in ClickHouse: the median of five. */
async function addColumnSeconds(pipe) {
  const times = [];
  for (let round = 0; round < 5; round++) {
    await pipe.sync();
    times.push(
      await seconds(() =>
        pipe.postgres(`ALTER TABLE sales ADD added${round} int NOT NULL DEFAULT 7`).then(() => pipe.sync()),
      ),
    );
  }
  await checkEqual(pipe, "SELECT sum(added4) FROM sales");
  return percentile(times, 0.5);
}

async function stage(pipe, label) {
  const before = serverCpu();
  const { time, megabytes, cpu } = await syncApart(pipe.env);
  const servers = Object.entries(serverCpu()).map(([name, after]) => [name, after - before[name]]);
  await checkEqual(pipe, SALES_TOTALS);
  const labelled = (kind, entries) => entries.map(([name, value]) => [`${label}/${kind}/${name}`, value]);
  return Object.fromEntries([
    [label, time],
    ...labelled("memory", Object.entries(megabytes)),
    ...labelled("cpu", [...Object.entries(cpu), ...servers]),
  ]);
}

const measure = (rows) =>
  medians(() =>
    onNewStack({}, async (pipe) => {
      await pipe.postgres(SALES);
      await addSales(pipe, 0, rows);
      await pipe.postgres("VACUUM sales");
      await pipe.postgres("CHECKPOINT");
      await provision(pipe.host);
      const copy = await stage(pipe, "copy");
      const addColumn = await addColumnSeconds(pipe);
      await pipe.postgres("ALTER TABLE sales DROP added0, DROP added1, DROP added2, DROP added3, DROP added4");
      await pipe.sync();
      await addSales(pipe, rows, rows);
      return { ...copy, ...(await stage(pipe, "catch-up")), addColumn };
    }),
  );

function report(rows, result) {
  const under = (prefix) =>
    Object.fromEntries(
      Object.entries(result).flatMap(([name, value]) =>
        name.startsWith(prefix) ? [[name.slice(prefix.length), value]] : [],
      ),
    );
  for (const label of ["copy", "catch-up"]) {
    console.log(`${rows.toLocaleString("en")} rows, ${label}: ${result[label].toFixed(1)} s`);
    console.log(
      `  CPU: ${listed(under(`${label}/cpu/`), 1, "s")}\n  peak memory: ${listed(under(`${label}/memory/`), 0, "MB")}`,
    );
  }
}

export async function stages() {
  const result = await measure(1_000_000);
  report(1_000_000, result);
  return result;
}

export async function scale() {
  const small = await stages();
  const [large, tiny] = [await measure(10_000_000), await measure(1000)];
  report(10_000_000, large);
  console.log(
    `Ten times the rows: ${listed({ copy: large.copy / small.copy, "catch-up": large["catch-up"] / small["catch-up"] }, 1, "times the time")}`,
  );
  console.log(
    `ADD COLUMN with a default: ${listed({ "1,000 rows": tiny.addColumn, "10M rows": large.addColumn }, 2, "s")}`,
  );
}
