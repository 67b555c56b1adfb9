import { clickhouse } from "../test/support/pipe.ts";
import { percentile, seconds } from "./measure.ts";
import { addSales, checkEqual, cli, onNewStack, SALES, SALES_TOTALS } from "./workloads.ts";

const ROWS = 10_000_000;
const REPEATS = 31;

const QUERIES = {
  "point lookup": (from) => `SELECT amount, memo FROM ${from} WHERE id = 5000001`,
  range: (from) => `SELECT count(), sum(amount) FROM ${from} WHERE id BETWEEN 4000000 AND 4500000`,
  "full aggregate": (from) => `SELECT stage, count(), sum(amount) FROM ${from} GROUP BY stage ORDER BY stage`,
};
const SOURCES = { view: "sales", final: "sales__versions FINAL", plain: "plain" };

/** The sources take turns, so that a busy moment slows all alike. */
async function measure(pipe, query) {
  const times = { view: [], final: [], plain: [] };
  for (let round = 0; round < REPEATS; round++)
    for (const [name, from] of Object.entries(SOURCES))
      times[name].push(await seconds(() => clickhouse(pipe.clickhouseUrl, query(from))));
  return Object.values(times).map((each) => percentile(each, 0.5) * 1000);
}

async function report(pipe, state) {
  for (const [name, query] of Object.entries(QUERIES)) {
    const [view, final, plain] = await measure(pipe, query);
    console.log(
      `${name}, ${state}: ${view.toFixed(1)} ms through the view, ${final.toFixed(1)} ms with FINAL ` +
        `(${(view / final).toFixed(2)} times), ${plain.toFixed(1)} ms with no versions`,
    );
  }
}

export const queries = () =>
  onNewStack({}, async (pipe) => {
    await pipe.postgres(SALES);
    await addSales(pipe, 0, ROWS);
    await cli(pipe, "setup");
    await cli(pipe, "sync");
    await pipe.clickhouse("OPTIMIZE TABLE sales__versions FINAL");
    await pipe.clickhouse("CREATE TABLE plain ENGINE = MergeTree ORDER BY id AS SELECT * FROM sales");
    await pipe.clickhouse("OPTIMIZE TABLE plain FINAL");
    await report(pipe, "merged");

    await pipe.clickhouse("SYSTEM STOP MERGES sales__versions");
    await pipe.postgres("UPDATE sales SET buyer = buyer + 1 WHERE id % 100 = 1");
    await cli(pipe, "sync");
    await checkEqual(pipe, SALES_TOTALS);
    await report(pipe, "1% updated");
  });
