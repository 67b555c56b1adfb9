import { randomBytes } from "node:crypto";
import { commandCpu, medians, seconds, serverCpu } from "./measure.ts";
import { addSales, checkEqual, cli, onNewStack, SALES, SALES_TOTALS } from "./workloads.ts";

const ROWS = Number(process.env.WALHOUSE_BENCH_ROWS ?? 1_000_000);

const allCpu = () => Object.values(serverCpu()).reduce((sum, each) => sum + each, commandCpu());

async function timeSync(pipe, label) {
  const before = allCpu();
  const time = await seconds(() => cli(pipe, "sync"));
  return { [label]: time, [`${label}/cpu`]: allCpu() - before };
}

/** Every memo is another, of 37 characters, so no hash can be reused. */
const measure = (kind, hash) =>
  onNewStack({ overrides: { sales: { hash } } }, async (pipe) => {
    pipe.env.WALHOUSE_HASH_KEY = randomBytes(32).toString("hex");
    await pipe.postgres(SALES);
    await addSales(pipe, 0, ROWS);
    await cli(pipe, "setup");
    const copy = await timeSync(pipe, `${kind}/First copy`);
    await addSales(pipe, ROWS, ROWS);
    const catchUp = await timeSync(pipe, `${kind}/Catch-up`);
    await checkEqual(pipe, SALES_TOTALS.replace("sum(length(memo))", "count(DISTINCT memo)"));
    const [[length]] = await pipe.clickhouse("SELECT min(length(memo)) FROM sales");
    if (Number(length) !== (hash.length > 0 ? 64 : 37)) throw new Error(`A ${kind} memo has ${length} characters`);
    return { ...copy, ...catchUp };
  });

export async function hashing() {
  const found = await medians(async () => ({
    ...(await measure("plain", [])),
    ...(await measure("hashed", ["memo"])),
  }));
  const compared = (label) => {
    const [plain, hashed] = [found[`plain/${label}`], found[`hashed/${label}`]];
    return `${plain.toFixed(1)} s plain, ${hashed.toFixed(1)} s hashed, ${(hashed / plain).toFixed(2)} times`;
  };
  for (const job of ["First copy", "Catch-up"])
    console.log(
      `${job} of ${ROWS.toLocaleString("en")} rows, one column of nine: ${compared(job)}; CPU with the servers': ${compared(`${job}/cpu`)}`,
    );
}
