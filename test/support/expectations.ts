import { expect } from "vitest";

const BOOLEANS = { t: "true", f: "false" };

/** The query gives the same rows in both databases, and gives some. */
export async function expectSame(pipe, sql) {
  const wanted = (await pipe.postgres(sql)).map((row) => row.map((cell) => BOOLEANS[cell] ?? cell));
  expect(wanted).not.toEqual([]);
  expect(await pipe.clickhouse(sql)).toEqual(wanted);
}

/** ClickHouse's answer, one line a row. */
export async function lines(pipe, sql) {
  return (await pipe.clickhouse(sql)).map((row) => row.map((cell) => cell ?? "NULL").join(" | "));
}

export const columnsOf = (pipe, table) =>
  lines(
    pipe,
    `SELECT name FROM system.columns WHERE database = currentDatabase() AND table = '${table}' AND name NOT LIKE '\\_%' ORDER BY position`,
  );

/** A view and its stored table count as one. Either alone is listed as it is. */
export async function tablesOf(pipe) {
  const all = await lines(pipe, "SELECT name FROM system.tables WHERE database = currentDatabase() ORDER BY name");
  return all.filter((name) => !all.some((other) => name === `${other}__versions`));
}

/** What the poller's next scheduled run reports for a gauge. */
export async function gaugeOf(pipe, name) {
  const before = pipe.metrics[name];
  await pipe.host.call("poller", {});
  return pipe.metrics[name] - before;
}

/** Creates the tables, and replicates them. */
export async function begin(pipe, sql) {
  await pipe.postgres(sql);
  await pipe.setup();
}

/** Runs each statement on its own, then catches up. */
export async function migrate(pipe, ...statements) {
  for (const statement of statements) await pipe.postgres(statement);
  await pipe.sync();
}

/** Runs `work`, and checks that the row with id 1 was not written again meanwhile. */
export async function withoutCopying(pipe, table, work, tableAfter = table) {
  const stamp = (name) => lines(pipe, `SELECT _version, _synced_at FROM ${name} WHERE id = 1`);
  const before = await stamp(table);
  expect(before).toHaveLength(1);
  await work();
  expect(await stamp(tableAfter)).toEqual(before);
}
