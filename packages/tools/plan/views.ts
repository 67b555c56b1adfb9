// A materialized view runs with every insert into the table that it reads, so one that breaks holds that table up.
import { namesIn } from "../../clickhouse/ddl/sql-text.ts";
import { quoteText } from "../../clickhouse/quote.ts";
import type { Target } from "../../clickhouse/target.ts";
import { WalhouseError } from "../../common/errors.ts";

export interface View {
  name: string;
  sql: string;
}

export const viewsOn = (target: Target, table: string): Promise<View[]> =>
  target.query(
    `SELECT concat(database, '.', views.name) AS name, as_select AS sql FROM system.tables views WHERE (database, views.name) IN (
       SELECT arrayJoin(arrayZip(dependencies_database, dependencies_table)) FROM system.tables source
       WHERE database = currentDatabase() AND source.name = ${quoteText(table)})`,
  );

const SELECTS_ALL = /(SELECT|,)\s+(\w+\.)?\*/;

/** Throws if a view reads one of the columns that are about to go. `consequence` says what ClickHouse does then. */
export function requireUnread(views: View[], columns: string[], consequence: string): void {
  for (const { name, sql } of views) {
    const names = namesIn(sql);
    const read = columns.find((column) => names.has(column) || SELECTS_ALL.test(sql));
    if (read)
      throw new WalhouseError(
        "CLICKHOUSE_REJECTED",
        `Materialized view ${name} reads column ${read}, so ${consequence}`,
      );
  }
}
