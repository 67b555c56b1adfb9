import fs from "node:fs";
import { walhouse } from "../test/support/cli.ts";
import { medians, seconds } from "./measure.ts";
import { forEach, onNewStack } from "./workloads.ts";

const TABLES = 200;

const TABLE = `CREATE TABLE t%1$s (id bigserial PRIMARY KEY, parent int8 REFERENCES t1, name text NOT NULL UNIQUE, amount numeric(12,2),
  extra jsonb, made timestamptz DEFAULT now()); CREATE INDEX ON t%1$s (made)`;

const MIGRATION = `ALTER TABLE t1 ADD tier text DEFAULT 'basic'; ALTER TABLE t2 ALTER amount TYPE text; ALTER TABLE t3 RENAME name TO title;
  CREATE INDEX CONCURRENTLY ON t4 (amount); DROP TABLE t5`;

/** The whole command, with a temporary server of its own. */
export async function plan() {
  const { time } = await onNewStack({}, async (pipe) => {
    await pipe.postgres(forEach(TABLES, TABLE));
    await pipe.setup();
    const file = `${pipe.env.WALHOUSE_CONFIG}.sql`;
    fs.writeFileSync(file, MIGRATION);
    const planOnce = async () => {
      const { output } = await walhouse(pipe.env, "plan", file);
      if (!output.includes("2 to alter, 1 to copy, 0 to pause, 1 to stop")) throw new Error(output);
    };
    return medians(async () => ({ time: await seconds(planOnce) })).finally(() => fs.rmSync(file));
  });
  console.log(`A plan for a schema of ${TABLES} tables: ${time.toFixed(1)} s`);
}
