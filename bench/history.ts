import { clickhouseText, openPipe } from "../test/support/pipe.ts";
import { listed, medians, seconds } from "./measure.ts";
import { addSales, checkEqual, cli, onNewStack, SALES, SALES_TOTALS, salesRows } from "./workloads.ts";

const ROWS = 1_000_000;
const WITH_HISTORY = { overrides: { sales: { history: true } } };

/** Two pipes read the same WAL, one after the other. */
async function catchUp(plain) {
  await plain.postgres(SALES);
  const kept = await openPipe({ ...plain.env, WALHOUSE_CLICKHOUSE_URL: plain.clickhouseUrl }, WITH_HISTORY);
  kept.env.WALHOUSE_POSTGRES_URL = plain.env.WALHOUSE_POSTGRES_URL;
  const pipes = Object.entries({ without: plain, with: kept });
  for (const [, each] of pipes) for (const command of ["setup", "sync"]) await cli(each, command);
  let round = 0;
  const times = await medians(async () => {
    await addSales(plain, round++ * ROWS, ROWS);
    const found = {};
    for (const [name, each] of round % 2 ? pipes : pipes.toReversed()) {
      found[name] = await seconds(() => cli(each, "sync"));
      // Its merges are not the other pipe's work.
      while ((await each.clickhouse("SELECT count() FROM system.merges"))[0][0] !== "0")
        await each.clickhouse("SELECT sleep(0.1)");
    }
    return found;
  }).finally(() => kept.host.close());
  await checkEqual(
    {
      postgres: plain.postgres,
      clickhouse: (sql) => kept.clickhouse(sql.replace("sales", "sales__at(time = now64(6))")),
    },
    SALES_TOTALS,
  );
  console.log(
    `Catch-up on 1M inserts: ${listed(times, 1, "s")}; ${(times.with / times.without).toFixed(2)} times as long with history`,
  );
}

/** The changes are made in ClickHouse, from those of 1,000 real rows: ten for each of a million keys. */
async function oneKey(pipe) {
  await pipe.postgres(SALES);
  await pipe.setup();
  await pipe.postgres(salesRows(1, 1000));
  await pipe.sync();
  await pipe.clickhouse(`INSERT INTO sales__history SELECT * EXCEPT number REPLACE (id + 1000 * (1 + number % 1000) AS id, _version + 4 * number AS _version)
    FROM numbers(10000) AS copies, sales__history`);
  const ask = async () =>
    JSON.parse(
      await clickhouseText(
        pipe.clickhouseUrl,
        "SELECT * FROM sales__at(time = now64(6)) WHERE id = 500500 FORMAT JSON",
      ),
    );
  await pipe.clickhouse("OPTIMIZE TABLE sales__history FINAL");
  const { rows, statistics } = await ask();
  if (rows !== 1) throw new Error(`One key gave ${rows} rows`);
  const { ms } = await medians(async () => ({ ms: 1000 * (await seconds(ask)) }));
  console.log(`One key at one time, among 10M changes: ${statistics.rows_read} rows read, in ${ms.toFixed(0)} ms`);
}

export const historyCatchUp = () => onNewStack({}, catchUp);
export const historyRead = () => onNewStack(WITH_HISTORY, oneKey);
