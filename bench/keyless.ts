import { catchUp } from "../packages/tools/catch-up.ts";
import { provision } from "../packages/tools/setup.ts";
import { listed, medians, percentile, seconds } from "./measure.ts";
import { checkEqual, cli, forEach, onNewStack } from "./workloads.ts";

const APPENDED = 100_000;
/** Many, so that their range shows the noise. */
const APPENDS = 9;

const append = (pipe, rows) =>
  pipe.postgres(`DO $$ BEGIN FOR start IN 1 .. ${rows} BY 1000 LOOP
    INSERT INTO log SELECT n % 100, 'line ' || n % 1000, now() FROM generate_series(1, 1000) n; COMMIT; END LOOP; END $$`);

/** The functions go by Postgres's counters. `sync` also reads the whole table, which is timed apart. */
const measure = (rows) =>
  onNewStack({ keyless: "replicate" }, async (pipe) => {
    await pipe.postgres("CREATE TABLE log (n int, line text, made timestamptz) WITH (autovacuum_enabled = off)");
    await append(pipe, rows);
    await pipe.postgres("VACUUM log");
    await pipe.postgres("CHECKPOINT");
    await provision(pipe.host);
    const copy = await seconds(() => catchUp(pipe.host));
    await pipe.clickhouse("OPTIMIZE TABLE log__versions");
    const timeAppend = async () => {
      await append(pipe, APPENDED);
      return seconds(() => catchUp(pipe.host));
    };
    await timeAppend();
    const times = [];
    while (times.length < APPENDS) times.push(await timeAppend());
    const comparing = await seconds(() => pipe.sync());
    await checkEqual(pipe, "SELECT count(*), sum(n) FROM log");
    if ((await pipe.table("public.log")).keyless.reloads > 0) throw new Error("The log was reloaded");
    return {
      "first copy": copy,
      [`appending ${APPENDED.toLocaleString("en")}`]: percentile(times, 0.5),
      "the fastest append": percentile(times, 0),
      "the slowest": percentile(times, 1),
      "the comparison by sync": comparing,
    };
  });

export const idleSync = () =>
  onNewStack({}, async (pipe) => {
    const columns = "made timestamptz, line text";
    const rows = "SELECT n, now(), md5(n::text) FROM generate_series(1, 100) n";
    for (const [name, id] of Object.entries({ keyed: "int PRIMARY KEY", log: "int" }))
      await pipe.postgres(
        forEach(150, `CREATE TABLE ${name}%1$s (id ${id}, ${columns}); INSERT INTO ${name}%1$s ${rows}`),
      );
    await pipe.setup();
    const { time } = await medians(async () => ({ time: await seconds(() => cli(pipe, "sync")) }));
    console.log(`An idle sync of 300 tables, half of them with no key: ${time.toFixed(1)} s`);
  });

export async function keyless() {
  for (const rows of [1000, 10_000_000])
    console.log(`A log of ${rows.toLocaleString("en")} rows with no key: ${listed(await measure(rows), 2, "s")}`);
}
