import fs from "node:fs";
import path from "node:path";
import { isDeepStrictEqual } from "node:util";
import { ROOT } from "./bundle.ts";

/** Creates a shop, and prepares it with the very SQL that the docs give a DBA. Returns the new role's URL. */
export async function prepareSource(pipe, password) {
  await pipe.postgres(`
    CREATE TABLE customers (id int PRIMARY KEY, name text, born date);
    CREATE TABLE orders (id int PRIMARY KEY, note text);
    INSERT INTO customers VALUES (1, 'Ada', '1990-01-01'), (2, 'Bo', NULL);
    INSERT INTO orders SELECT n, repeat('several chunks', 70) FROM generate_series(20001, 30000) n`);
  const guide = fs.readFileSync(path.join(ROOT, "docs/deploying.md"), "utf8");
  const sql = guide
    .match(/```sql\n(.*?)```/s)[1]
    .replaceAll("walhouse", pipe.name)
    .replaceAll("app_owner", "CURRENT_USER");
  const [always, from18] = sql.replace("…", password).split("-- On 18 and newer:");
  const [[version]] = await pipe.postgres("SHOW server_version_num");
  await pipe.postgres(Number(version) >= 180_000 ? always + from18 : always);
  return Object.assign(new URL(pipe.env.WALHOUSE_POSTGRES_URL), { username: pipe.name, password }).href;
}

/** Takes the functions through every path that calls AWS or emits a metric. Only their schedules drive them. */
export async function runScenario(pipe, { front, lambda, tick, tickUntil }) {
  const agree = (sql) => async () =>
    isDeepStrictEqual(await pipe.clickhouse(sql).catch(() => "not there yet"), await pipe.postgres(sql));
  const orders = agree("SELECT count(*), sum(id), sum(length(note)) FROM orders");
  const gauge = (name) => metricsIn(lambda.log).findLast((metric) => metric.metricName === name)?.value;

  // The first run sets the pipe up, and the first copy follows.
  await tickUntil(agree("SELECT id, name FROM customers ORDER BY id"));

  // With nothing sent, batch-sync asks whether a crashed run has left messages. Only a quiet server would get here by itself.
  await lambda.invoke("batch-sync", { retry: true });

  // Random text does not compress, so this segment goes by way of the bucket, which is out of reach at first.
  await pipe.postgres(`
    INSERT INTO orders SELECT n, gen_random_uuid()::text || gen_random_uuid() FROM generate_series(1, 10000) n`);
  front.down.add("s3:GetObject");
  await tick();
  front.down.clear();
  await tickUntil(orders);

  // A default that is carried, one that is omitted and so needs a refresh, and a date that does not fit.
  await pipe.postgres(`
    ALTER TABLE customers ADD tier text DEFAULT 'basic', ADD tags text[] DEFAULT '{new}';
    INSERT INTO customers (id, born) VALUES (3, 'infinity')`);
  await tickUntil(agree("SELECT id, tier, tags[1] FROM customers ORDER BY id"));

  // ClickHouse refuses a row, so the table's changes are parked until it relents.
  await pipe.clickhouse("ALTER TABLE orders__versions ADD CONSTRAINT positive CHECK id > 0");
  await pipe.postgres("INSERT INTO orders VALUES (-1, 'refund')");
  await tickUntil(() => gauge("PausedTables") === 1);
  await pipe.clickhouse("ALTER TABLE orders__versions DROP CONSTRAINT positive");
  await tickUntil(async () => gauge("PausedTables") === 0 && (await orders()));

  // Someone changes a row in ClickHouse, and the audit mends it.
  await pipe.clickhouse(
    "ALTER TABLE customers__versions UPDATE name = 'wrong' WHERE id = 1 SETTINGS mutations_sync = 2",
  );
  await tickUntil(agree("SELECT id, name FROM customers ORDER BY id"));

  // The slot goes, and a delete with it.
  await pipe.postgres("DELETE FROM orders WHERE id > 10");
  await pipe.postgres(`SELECT pg_drop_replication_slot('${pipe.slot}')`);
  await tickUntil(orders);
}

/** The metrics that CloudWatch would extract from a log. */
export function metricsIn(log) {
  const records = log.filter(({ line }) => line.includes('"_aws"')).map(({ line }) => JSON.parse(line));
  return records.flatMap((record) =>
    record._aws.CloudWatchMetrics.flatMap(({ Namespace, Dimensions, Metrics }) =>
      Dimensions.flatMap((names) =>
        Metrics.map(({ Name }) => ({
          namespace: Namespace,
          metricName: Name,
          dimensions: Object.fromEntries(names.map((name) => [name, record[name]])),
          value: record[Name],
        })),
      ),
    ),
  );
}
