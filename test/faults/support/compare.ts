import { hash } from "node:crypto";
import { expect } from "vitest";

/** Compares every public table of integers and text as it stands, without running the pipeline. */
export async function expectEqual(pipe, when = "", retained = {}) {
  const tables = await pipe.postgres(`
    SELECT table_name, string_agg(column_name, ', ' ORDER BY ordinal_position) FROM information_schema.columns
    WHERE table_schema = 'public' AND table_name NOT IN (SELECT relname FROM pg_class WHERE relispartition) GROUP BY 1`);
  expect(tables).not.toEqual([]);
  const source = await pipe.postgres(
    tables
      .map(
        ([table, columns]) =>
          `SELECT '${table}', json_build_array(${columns.replaceAll(/\w+/g, "$&::text")}) FROM ${table}`,
      )
      .join(" UNION ALL "),
  );
  const lines = (rows) => rows.map((row) => row.map(shorten).join(" | ")).sort();
  for (const [table, columns] of tables) {
    const wanted = source.filter(([name]) => name === table).map(([, row]) => JSON.parse(row));
    expect(lines(await pipe.clickhouse(`SELECT ${columns} FROM ${table}`)), `${table} ${when}`).toEqual(
      lines([...wanted, ...(retained[table] ?? [])]),
    );
  }
}

const shorten = (cell) => (cell?.length > 40 ? hash("sha1", cell) : String(cell));

/** The reasons for each table's copies, its first one apart. */
export async function refreshesOf(pipe) {
  const { tables } = await pipe.status();
  return tables.flatMap(({ table, history }) =>
    history.filter(({ refresh }) => refresh && refresh !== "first copy").map(({ refresh }) => `${table}: ${refresh}`),
  );
}
