import { provision } from "../packages/tools/setup.ts";
import { listed, seconds } from "./measure.ts";
import { checkEqual, forEach, onNewStack } from "./workloads.ts";

const sizeOf = (value) => {
  if (value instanceof Uint8Array || typeof value === "string") return value.length;
  const parts = value instanceof Map ? [...value] : typeof value === "object" && value ? Object.values(value) : [];
  return parts.reduce((sum, part) => sum + sizeOf(part), 0);
};

/** Counts the bytes that go to the state store and come from it. */
export function meterState(store) {
  const traffic = { written: 0, read: 0 };
  for (const method of ["read", "acquire", "renew", "commit", "release", "getItems", "putItems", "delete"]) {
    const call = store[method].bind(store);
    store[method] = async (...args) => {
      const result = await call(...args);
      traffic.written += sizeOf(args);
      traffic.read += sizeOf(result);
      return result;
    };
  }
  return traffic;
}

/** A first copy, with all functions in this process. */
const firstCopy = (statements, check) =>
  onNewStack({}, async (pipe) => {
    for (const sql of statements) await pipe.postgres(sql);
    const traffic = meterState(pipe.host.services.stores.state);
    const start = process.cpuUsage();
    const elapsed = await seconds(() => provision(pipe.host).then(() => pipe.sync()));
    const { user, system } = process.cpuUsage(start);
    await checkEqual(pipe, check);
    return {
      "elapsed s": elapsed,
      "CPU s": (user + system) / 1e6,
      "MB read": traffic.read / 1e6,
      "MB written": traffic.written / 1e6,
    };
  });

const ROWS = "SELECT g, md5(g::text) FROM generate_series(%1$s * 10, %1$s * 10 + 9) g";

const CASES = {
  partitions: {
    counts: [100, 1000],
    run: (count) =>
      firstCopy(
        [
          "CREATE TABLE p (id int PRIMARY KEY, v text) PARTITION BY RANGE (id)",
          forEach(
            count,
            `CREATE TABLE p%1$s PARTITION OF p FOR VALUES FROM (%1$s0) TO (%1$s0 + 10); INSERT INTO p%1$s ${ROWS}`,
          ),
        ],
        "SELECT count(*), sum(id) FROM p",
      ),
  },
  tables: {
    counts: [200, 2000],
    run: (count) =>
      firstCopy(
        [forEach(count, `CREATE TABLE t%1$s (id int PRIMARY KEY, v text); INSERT INTO t%1$s ${ROWS}`)],
        `SELECT count(*), sum(id) FROM t${count}`,
      ),
  },
};

/** How the cost of a first copy grows with the number of partitions and of tables. Each size is run once. */
export async function tables() {
  // The first run would pay for compiling the code, and so flatter the ratio.
  await CASES.tables.run(50);
  for (const [name, { counts, run }] of Object.entries(CASES)) {
    const results = [];
    for (const count of counts) {
      results.push(await run(count));
      console.log(`${count} ${name}: ${listed(results.at(-1), 2, "")}`);
    }
    const ratios = Object.entries(results[1]).map(([measure, value]) => [measure, value / results[0][measure]]);
    console.log(`Ten times the ${name}: ${listed(Object.fromEntries(ratios), 1, "times")}`);
  }
}
