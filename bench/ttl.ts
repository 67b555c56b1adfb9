import { listed, medians, seconds } from "./measure.ts";
import { addSales, checkEqual, cli, onNewStack, SALES, SALES_TOTALS } from "./workloads.ts";

const ROWS = 1_000_000;
const UPDATES = 500_000;

/** Rows from all over the table, 1,000 to a transaction. */
const UPDATE = `DO $$ BEGIN FOR start IN 0 .. ${UPDATES - 1} BY 1000 LOOP
  UPDATE sales SET buyer = buyer + 1 WHERE id = ANY(ARRAY(SELECT n * 7919::int8 % ${ROWS} + 1 FROM generate_series(start, start + 999) n));
  COMMIT; END LOOP; END $$`;

const catchUp = (rule) =>
  onNewStack({}, async (pipe) => {
    await pipe.postgres(`${SALES}; ALTER TABLE sales ALTER made SET NOT NULL`);
    await addSales(pipe, 0, ROWS);
    await pipe.setup();
    if (rule) await pipe.clickhouse(`ALTER TABLE sales__versions MODIFY TTL ${rule} SETTINGS mutations_sync = 1`);
    await pipe.postgres(UPDATE);
    const time = await seconds(() => cli(pipe, "sync"));
    await checkEqual(pipe, SALES_TOTALS);
    return time;
  });

export async function ttl() {
  const times = await medians(async () => ({
    "with a TTL": await catchUp("made + INTERVAL 90 DAY"),
    without: await catchUp(),
  }));
  console.log(`Catch-up on ${UPDATES.toLocaleString("en")} updates: ${listed(times, 1, "s")}`);
}
