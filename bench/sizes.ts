import { provision } from "../packages/tools/setup.ts";
import { syncApart } from "./apart.ts";
import { listed } from "./measure.ts";
import { checkEqual, cli, forEach, onNewStack, SALES, SALES_TOTALS, salesRows } from "./workloads.ts";

const noise = (type) =>
  `(SELECT string_agg(${type === "text" ? "encode(sha384(n::text::bytea), 'base64')" : "sha512(n::text::bytea)"}, '') FROM generate_series(1, 1640000) n)`;
const largeRow = (type) => ({
  before: [
    `CREATE TABLE big (id int PRIMARY KEY, n int, body ${type})`,
    `INSERT INTO big VALUES (1, 0, ${noise(type)})`,
  ],
  after: ["INSERT INTO big SELECT 2, 0, body || 'x' FROM big", "UPDATE big SET n = 1 WHERE id = 1"],
  check: async (pipe) => {
    const [wanted, found] = [
      await pipe.postgres("SELECT n, md5(body) FROM big ORDER BY id"),
      await pipe.clickhouse("SELECT n, lower(hex(MD5(body))) FROM big ORDER BY id"),
    ];
    if (String(wanted) !== String(found)) throw new Error("The large rows differ");
  },
});

/** What is there `before` is copied, and what comes `after` is streamed. */
const CASES = {
  "A transaction of 5M rows": {
    before: [SALES],
    after: [salesRows(1, 5_000_000)],
    check: (pipe) => checkEqual(pipe, SALES_TOTALS),
  },
  "A row with 100 MB of text": largeRow("text"),
  "A row with 100 MB of bytea": largeRow("bytea"),
  "500 tables": {
    before: [
      forEach(
        500,
        "CREATE TABLE t%1$s (id int PRIMARY KEY, v text); INSERT INTO t%1$s SELECT g, md5(g::text) FROM generate_series(1, 100) g",
      ),
    ],
    after: [forEach(500, "ALTER TABLE t%1$s ADD n int DEFAULT %1$s; UPDATE t%1$s SET v = 'x' WHERE id < 9")],
    check: (pipe) => cli(pipe, "verify"),
  },
  "1,500 columns": {
    before: [
      "CREATE TABLE wide (id int PRIMARY KEY)",
      forEach(1498, "ALTER TABLE wide ADD c%1$s int DEFAULT %1$s"),
      "INSERT INTO wide SELECT generate_series(1, 2000)",
    ],
    after: ["ALTER TABLE wide ADD last int DEFAULT 1", "UPDATE wide SET c700 = id WHERE id > 1000"],
    check: (pipe) => cli(pipe, "verify"),
  },
};

export async function sizes() {
  for (const [name, { before, after, check }] of Object.entries(CASES)) {
    await onNewStack({}, async (pipe) => {
      for (const sql of before) await pipe.postgres(sql);
      await provision(pipe.host);
      const copy = await syncApart(pipe.env);
      for (const sql of after) await pipe.postgres(sql);
      const stream = await syncApart(pipe.env);
      await check(pipe);
      const peaks = Object.fromEntries(
        Object.entries(copy.megabytes).map(([worker, size]) => [worker, Math.max(size, stream.megabytes[worker])]),
      );
      console.log(
        `${name}: ${listed({ copy: copy.time, "catch-up": stream.time }, 1, "s")}; peak memory ${listed(peaks, 0, "MB")}`,
      );
    });
  }
}
