import { expect } from "vitest";

/** Postgres's clock, as text that both databases read. */
export const clock = async (pipe) =>
  (await pipe.postgres("SELECT to_char(clock_timestamp(), 'YYYY-MM-DD HH24:MI:SS.US')"))[0][0];

export const NOT_COVERED = /The history of \S+ does not cover that time/;

/** Notes what a query gives in Postgres now. `$t` stands for the table. */
export async function moment(pipe, table, sql = "SELECT * FROM $t ORDER BY id") {
  const time = await clock(pipe);
  const rows = await pipe.postgres(sql.replace("$t", table));
  const ask = (name, query) => pipe.clickhouse(query.replace("$t", `${name}__at(time = '${time}')`));
  return {
    time,
    rows,
    /** The table and its columns may have other names by now. */
    holds: async (query = sql, name = table) => expect(await ask(name, query)).toEqual(rows),
    isRefused: (name = table) => expect(ask(name, "SELECT count() FROM $t")).rejects.toThrow(NOT_COVERED),
  };
}
