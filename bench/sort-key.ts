import { openPipe } from "../test/support/pipe.ts";
import { medians, seconds } from "./measure.ts";
import { addSales, checkEqual, cli, onNewStack, SALES, SALES_TOTALS } from "./workloads.ts";

const UPDATES = 200_000;
const ORDERS = { key: {}, other: { orderBy: ["buyer", "made"] } };

/** Rows from all over the table, 1,000 to a transaction. Each gets another place under the other sort key. */
const update = (rows, round) => `DO $$ BEGIN FOR start IN 0 .. ${UPDATES - 1} BY 1000 LOOP
  UPDATE sales SET buyer = buyer + 1 WHERE id = ANY(ARRAY(SELECT (n * 7919::int8 + ${round}) % ${rows} + 1 FROM generate_series(start, start + 999) n));
  COMMIT; END LOOP; END $$`;

/** Two pipes read the same table and the same WAL, one after the other. */
const measure = (rows) =>
  onNewStack({ overrides: { sales: ORDERS.key } }, async (pipe) => {
    await pipe.postgres(SALES);
    await addSales(pipe, 0, rows);
    const other = await openPipe(
      { ...pipe.env, WALHOUSE_CLICKHOUSE_URL: pipe.clickhouseUrl },
      { overrides: { sales: ORDERS.other } },
    );
    other.env.WALHOUSE_POSTGRES_URL = pipe.env.WALHOUSE_POSTGRES_URL;
    other.postgres = pipe.postgres;
    const pipes = Object.entries({ key: pipe, other });
    for (const [, each] of pipes) await cli(each, "setup");
    for (const [, each] of pipes) await cli(each, "sync");
    let round = 0;
    return medians(async () => {
      await pipe.postgres(update(rows, ++round));
      const times = {};
      for (const [name, each] of round % 2 ? pipes : pipes.toReversed()) {
        times[name] = await seconds(() => cli(each, "sync"));
        await checkEqual(each, SALES_TOTALS);
      }
      return times;
    }).finally(() => other.host.close());
  });

export async function sortKey() {
  for (const rows of [1_000_000, 10_000_000]) {
    const { key, other } = await measure(rows);
    console.log(
      `${UPDATES.toLocaleString("en")} updates in ${rows.toLocaleString("en")} rows: ${key.toFixed(1)} s ordered by the key, ` +
        `${other.toFixed(1)} s by another sort key, ${(other / key).toFixed(2)} times as long`,
    );
  }
}
