import { expect, test } from "vitest";
import { useWorkbench } from "./workbench.ts";

const bench = useWorkbench();
const NAMES = ["bucket", "rows", "sum", "key", "digest", "stamp", "columns", "bound", "k", "element"];

test.each(NAMES.flatMap((name) => [0, 1].map((analyzer) => [name, analyzer])))(
  "verify finds the one difference under the key %s, with enable_analyzer = %i",
  async (key, analyzer) => {
    await bench.postgres.query(`DROP TABLE IF EXISTS public.t;
      CREATE TABLE public.t AS SELECT ${NAMES.map((name) => `g AS "${name}"`).join()}, ARRAY[g] AS list, 0 AS v FROM generate_series(1, 30) g;
      ALTER TABLE public.t ADD PRIMARY KEY ("${key}")`);
    const layout = await bench.mirror("t", [key]);
    await bench.postgres.query(`UPDATE public.t SET v = 1 WHERE "${key}" = 7`);
    const clickhouse = (sql) => bench.clickhouse.query(`${sql}, enable_analyzer = ${analyzer}`);
    expect(await bench.verify("t", layout, { clickhouse, limits: { firstRows: 15, mostRows: 15 } })).toMatchObject({
      rows: 30,
      differences: [{ kind: "different", columns: ["v"] }],
    });
  },
);
