// What ClickHouse would refuse. Statements are tried on empty twins, never on a replicated table.
import { adapt, additionsOf, describeAddition, renamesBetween } from "../clickhouse/ddl/additions.ts";
import { readDefinition, type TableDefinition } from "../clickhouse/ddl/definition.ts";
import { namesIn } from "../clickhouse/ddl/sql-text.ts";
import { quoteText } from "../clickhouse/quote.ts";
import { planCarry, requireDistinctKeys } from "../clickhouse/rows/carry.ts";
import { liveRowsIn } from "../clickhouse/rows/regions.ts";
import type { Target } from "../clickhouse/target.ts";
import { requireAdditionsFit, tryLayouts, whyAltersRefused } from "../clickhouse/trial.ts";
import { WalhouseError } from "../core/errors.ts";
import { isKeyless, type Layout } from "../core/table/layout.ts";
import { type ExistingTable, foreignTable } from "../core/table/placement.ts";
import { type Replica, targetOf } from "../core/table/replica.ts";
import type { TargetTable } from "../core/table/target-table.ts";
import type { Prediction } from "./predict.ts";

/** ClickHouse refuses to rename or drop a column that a materialized view on the table reads. */
async function requireNoViewReads(target: Target, name: string, before: Layout, after: Layout): Promise<void> {
  const names = new Map(after.columns.map((column) => [column.attnum, column.name]));
  const leaving = before.columns.filter((column) => names.get(column.attnum) !== column.name);
  if (leaving.length === 0) return;
  const views = await target.query<{ view: string; sql: string }>(
    `SELECT concat(database, '.', name) AS view, as_select AS sql FROM system.tables WHERE (database, name) IN (
       SELECT arrayJoin(arrayZip(dependencies_database, dependencies_table)) FROM system.tables
       WHERE database = currentDatabase() AND name = ${quoteText(name)})`,
  );
  for (const { view, sql } of views) {
    const read = leaving.find((column) => namesIn(sql).has(column.name) || /(SELECT|,)\s+(\w+\.)?\*/.test(sql));
    const message = `ClickHouse refuses to rename or drop column ${read?.name}, which materialized view ${view} reads`;
    if (read) throw new WalhouseError("CLICKHOUSE_REJECTED", message);
  }
}

async function requireRetainedFit(
  target: Target,
  old: TableDefinition,
  layout: Layout,
  replica: Replica,
): Promise<void> {
  const [table, { retained }] = [targetOf(replica) as TargetTable, replica];
  if (retained.length === 0 || (await target.count(liveRowsIn(old.name, retained, layout), 1)) === 0) return;
  if (isKeyless(layout) && !isKeyless(table.layout))
    await requireDistinctKeys(target, { name: old.name, layout }, table.layout, retained);
  await planCarry(old, layout, table, retained).rehearse(target);
}

/**
 * Throws what would pause the table. Otherwise it returns the additions that a rebuild would carry over, in words.
 * `existing` is all that ClickHouse has, by name.
 */
export async function tryInClickHouse(
  target: Target,
  existing: Map<string, ExistingTable>,
  { before, after, altered }: Prediction,
): Promise<string[]> {
  const [old, table] = [before && targetOf(before), after && targetOf(after)];
  if (!after || !table) return [];
  const holder = existing.get(after.targetName);
  if (holder && !holder.ours) {
    const { code, message } = foreignTable(holder.name);
    throw new WalhouseError(code, message);
  }
  const name = old ? old.uuid && old.currentName : holder?.name;
  const definition = name ? await readDefinition(target, name) : undefined;
  const predecessor = { uuid: "", layout: (old ?? table).layout, sameSource: old ? "known" : "no" } as const;
  const additions = definition ? additionsOf(definition, predecessor) : [];
  if (definition && old && altered?.pendingAlters.length) {
    await requireNoViewReads(target, definition.name, old.layout, altered.layout);
    const refusal = additions.length > 0 && (await whyAltersRefused(target, old, additions, altered.pendingAlters));
    if (refusal) throw new WalhouseError("CLICKHOUSE_REJECTED", refusal);
  }
  if (table.filled) return [];

  const [refusal] = (await tryLayouts(target, [table.layout])).values();
  if (refusal) throw new WalhouseError("CLICKHOUSE_REJECTED", refusal);
  if (!definition) return [];
  const adapted = adapt(additions, renamesBetween(predecessor.layout, table.layout));
  await requireAdditionsFit(target, table, adapted, definition.name);
  if (old) await requireRetainedFit(target, definition, old.layout, after);
  return adapted.map((addition) => `${describeAddition(addition)} is carried over to the new table`);
}
