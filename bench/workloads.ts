import { execFile } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { promisify } from "node:util";
import { walhouse } from "../test/support/cli.ts";
import { onEmbeddedStore, openPipe } from "../test/support/pipe.ts";
import { startTestStack } from "../test/support/stack.ts";

/** Gives `work` a pipe on a new stack, so that no run inherits another's WAL, parts or memory. */
export async function onNewStack(settings, work, envOf = (env) => env) {
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-bench-"));
  const stack = await startTestStack({ dir });
  const pipe = await openPipe(envOf({ ...stack.env, WALHOUSE_STATE_DIR: path.join(dir, "state") }), settings);
  pipe.program = (name) => path.join(stack.postgres.bin, name);
  pipe.pgbench = (...args) => promisify(execFile)(pipe.program("pgbench"), [...args, pipe.env.WALHOUSE_POSTGRES_URL]);
  try {
    return await work(pipe);
  } finally {
    await pipe.host.close();
    await stack.stop();
    fs.rmSync(dir, { recursive: true });
    fs.rmSync(pipe.env.WALHOUSE_CONFIG);
  }
}

/** The same, with the embedded store in place of the stand-ins for AWS. */
export const onEmbedded = (settings, work) => onNewStack(settings, work, onEmbeddedStore);

export async function cli(pipe, ...args) {
  const { code, output } = await walhouse(pipe.env, ...args);
  if (code !== 0) throw new Error(output);
}

/** Runs `sql` once for each number from 1, which it has as `%1$s`. */
export const forEach = (count, sql) =>
  `DO $$ BEGIN FOR n IN 1..${count} LOOP EXECUTE format($f$${sql}$f$, n); COMMIT; END LOOP; END $$`;

/** Nine columns of the usual kinds, about 150 bytes a row as text. */
export const SALES = `CREATE TABLE sales (id int8 PRIMARY KEY, buyer int NOT NULL, stage text, amount numeric(12,2), settled bool,
  token uuid, memo text, extra jsonb, made timestamptz) WITH (autovacuum_enabled = off)`;

export const salesRows = (
  first,
  last,
) => `INSERT INTO sales SELECT n, n % 10007, (ARRAY['open', 'held', 'done'])[n % 3 + 1], n % 99991 / 100.0,
  n % 5 > 1, gen_random_uuid(), 'memo ' || md5(n::text), jsonb_build_object('n', n % 97, 's', 'xyz'), clock_timestamp()
  FROM generate_series(${first}, ${last}) n`;

/** In transactions of 1,000 rows. */
export async function addSales(pipe, after, rows) {
  await pipe.postgres(
    `DO $$ BEGIN FOR start IN ${after} .. ${after + rows - 1} BY 1000 LOOP ${salesRows("start + 1", "start + 1000")}; COMMIT; END LOOP; END $$`,
  );
  await pipe.postgres("CHECKPOINT");
}

export const SALES_TOTALS =
  "SELECT count(*), sum(id), sum(buyer), sum(amount), sum(length(memo)), count(DISTINCT stage) FROM sales";

export async function checkEqual(pipe, sql) {
  const [wanted, found] = [JSON.stringify(await pipe.postgres(sql)), JSON.stringify(await pipe.clickhouse(sql))];
  if (wanted !== found) throw new Error(`The replica differs: ${sql} gives ${found}, not ${wanted}`);
}
