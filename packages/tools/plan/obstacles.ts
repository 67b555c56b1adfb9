// What ClickHouse would refuse. Statements are tried on empty twins, never on a replicated table.

import { readDefinition, type TableDefinition } from "../../clickhouse/ddl/definition.ts";
import type { Clause } from "../../clickhouse/ddl/statements.ts";
import { liveRowsIn } from "../../clickhouse/rows/conditions.ts";
import type { Target } from "../../clickhouse/target.ts";
import { tryLayouts, whyAltersRefused } from "../../clickhouse/trial.ts";
import { WalhouseError } from "../../common/errors.ts";
import { hasKey } from "../../engine/catalog/catalog.ts";
import type { Layout } from "../../engine/table/layout.ts";
import { metadataColumns, renamesBetween } from "../../engine/table/layout.ts";
import { type ExistingTable, foreignTable } from "../../engine/table/placement.ts";
import type { TableState } from "../../engine/table/table-state.ts";
import type { TargetTable } from "../../engine/table/target-table.ts";
import { isOwed, pendingOf } from "../../engine/table/target-table.ts";
import { adapt, additionsOf, describeAddition, requireAdditionsFit } from "../../features/additions/additions.ts";
import { planCarry, requireDistinctKeys } from "../../features/retention/carry.ts";
import { retentionState } from "../../features/retention/ranges.ts";
import type { Prediction } from "./predict.ts";
import { requireUnread, viewsOn } from "./views.ts";

async function requireAltersFit(
  target: Target,
  old: TargetTable,
  altered: TargetTable,
  additions: Clause[],
): Promise<void> {
  const names = new Map(altered.layout.columns.map(({ attnum, name }) => [attnum, name]));
  const leaving = old.layout.columns.flatMap(({ attnum, name }) => (names.get(attnum) === name ? [] : [name]));
  if (leaving.length > 0)
    requireUnread(await viewsOn(target, old.currentName), leaving, "ClickHouse refuses to rename or drop it");
  const refusal = additions.length > 0 && (await whyAltersRefused(target, old, additions, pendingOf(altered, "alter")));
  if (refusal) throw new WalhouseError("CLICKHOUSE_REJECTED", refusal);
}

/** For a table that takes the name of another, and with it the views on that name. */
async function requireViewsFit(
  target: Target,
  name: string,
  { layout }: TargetTable,
  additions: Clause[],
): Promise<void> {
  const views = await viewsOn(target, name);
  const holder = views.length > 0 ? await readDefinition(target, name) : undefined;
  const added = additions.flatMap((addition) => (addition.kind === "column" ? [addition.column] : []));
  const kept = new Set([...layout.columns.map((column) => column.name), ...metadataColumns(layout), ...added]);
  const lacking = holder?.columns.flatMap((column) => (kept.has(column.name) ? [] : [column.name])) ?? [];
  requireUnread(views, lacking, `every insert fails once ${name} lacks it`);
}

async function requireRetainedFit(
  target: Target,
  old: TableDefinition,
  layout: Layout,
  state: TableState,
): Promise<void> {
  const [table, { retained }] = [state.target as TargetTable, retentionState.of(state)];
  if (retained.length === 0 || (await target.count(liveRowsIn(old.name, retained, layout), 1)) === 0) return;
  if (!hasKey(layout) && hasKey(table.layout))
    await requireDistinctKeys(target, { name: old.name, layout }, table.layout, retained);
  await planCarry(old, layout, table, retained).rehearse(target);
}

/** A table that is replicated already keeps its own additions when it takes the name of one that has stopped. */
async function additionsLost(target: Target, displaced: TableState, kept: Clause[]): Promise<string[]> {
  const [layout, definition] = [displaced.target?.layout, await readDefinition(target, displaced.targetName)];
  if (!layout || !definition) return [];
  return additionsOf(definition, { uuid: definition.uuid, layout, sameSource: "known" })
    .filter(({ sql }) => !kept.some((addition) => addition.sql === sql))
    .map((addition) => `${describeAddition(addition)} of ${definition.name} is lost, unless you add it to this table`);
}

/**
 * Throws what would pause the table. Otherwise it returns what is at stake among the additions and the views, in words.
 * `existing` is all that ClickHouse has, by name. `stopping` are the tables that the migration drops or leaves out.
 */
export async function tryInClickHouse(
  target: Target,
  existing: Map<string, ExistingTable>,
  stopping: TableState[],
  { before, after, altered }: Prediction,
): Promise<string[]> {
  const [old, table] = [before?.target, after?.target];
  if (!after || !table) return [];
  const holder = existing.get(after.targetName);
  if (holder && !holder.ours) {
    const { code, message } = foreignTable(holder.name);
    throw new WalhouseError(code, message);
  }
  // With no state, the table is found by its name.
  const name = old?.uuid ? old.currentName : (existing.get(before?.targetName ?? "") ?? holder)?.name;
  const definition = name ? await readDefinition(target, name) : undefined;
  const sameSource = old ? (old.uuid ? "known" : "presumed") : "no";
  const predecessor = { uuid: "", layout: (old ?? table).layout, sameSource } as const;
  const additions = definition ? additionsOf(definition, predecessor) : [];
  if (definition && old && altered && isOwed(altered, "alter"))
    await requireAltersFit(target, { ...old, currentName: definition.name }, altered, additions);
  const isHolder = table.filled && holder?.name === name;
  if (holder && !isHolder) await requireViewsFit(target, holder.name, table, additions);
  const orphaned = definition && definition.name !== after.targetName ? await viewsOn(target, definition.name) : [];
  const displaced = stopping.find(({ targetName }) => targetName === after.targetName && targetName !== name);
  const notes = [
    ...orphaned.map((view) => `materialized view ${view.name} reads it by its old name, and must be created again`),
    ...(displaced ? await additionsLost(target, displaced, additions) : []),
  ];
  if (table.filled) return notes;

  const [refusal] = (await tryLayouts(target, [table.layout])).values();
  if (refusal) throw new WalhouseError("CLICKHOUSE_REJECTED", refusal);
  if (!definition) return [];
  const adapted = adapt(additions, renamesBetween(predecessor.layout, table.layout));
  await requireAdditionsFit(target, table, adapted, definition.name);
  if (old) await requireRetainedFit(target, definition, old.layout, after);
  return [...notes, ...adapted.map((addition) => `${describeAddition(addition)} is carried over to the new table`)];
}
