// Creates the tables that are owed, each with what the features carry over from the table that it will replace.

import { readDefinition } from "../../clickhouse/ddl/definition.ts";
import { createSql } from "../../clickhouse/ddl/statements.ts";
import { requireNameFits } from "../../clickhouse/ddl/tables.ts";
import { requireUsableTarget } from "../../clickhouse/preflight.ts";
import { hasCode } from "../../common/errors.ts";
import type { FoundPredecessor, TableWork } from "../extensions.ts";
import type { Placement } from "../table/placement.ts";
import { isPaused } from "../table/table-state.ts";
import { isOwed, type Predecessor } from "../table/target-table.ts";
import { listExisting, survey } from "./place-tables.ts";
import type { SyncRun } from "./run.ts";

/** Finds the table that this one will replace: the one that it rebuilds, or else one that is left under its name. */
export async function findPredecessor(
  run: SyncRun,
  { table, target }: TableWork,
  placement: Placement,
): Promise<FoundPredecessor | undefined> {
  const known = target.predecessor;
  const old = (known && placement.withUuid(known.uuid)) ?? placement.idleHolder(table.targetName);
  const definition = old && (await readDefinition(run.services.target, old.name));
  if (!definition) return undefined;
  const { uuid } = definition;
  const isAnothers = run.tables.some((other) => other.target?.uuid === uuid);
  const predecessor: Predecessor =
    known?.uuid === uuid
      ? known
      : { uuid, layout: known?.layout ?? target.layout, sameSource: isAnothers ? "no" : "presumed" };
  run.apply(table.oid, { kind: "predecessor-found", predecessor, orphan: !known && !isAnothers });
  return { predecessor, definition };
}

/** Returns whether it must wait for a save: a run after a crash finds the table made, and needs to know from what. */
async function createTable(run: SyncRun, work: TableWork, placement: Placement): Promise<boolean> {
  const { target, owner, extensions } = run.services;
  const before = work.table;
  if (placement.withName(work.target.currentName)) return false;
  requireNameFits(target, placement.nameFor(before.targetName));
  const found = await findPredecessor(run, work, placement);
  if (!found) run.apply(before.oid, { kind: "predecessor-found", predecessor: undefined, orphan: false });
  const carried = extensions.features.flatMap((feature) => feature.clausesFor?.(work, found) ?? []);
  if (work.table !== before) return true;
  try {
    await target.command(
      createSql(
        work.target,
        owner,
        carried.flatMap(({ clauses }) => clauses),
      ),
    );
  } catch (error) {
    if (hasCode(error, "CLICKHOUSE_REJECTED", "TARGET_CHANGED"))
      for (const each of carried) await each.explainRefusal();
    throw error;
  }
  return false;
}

export async function createTables(run: SyncRun): Promise<"again" | undefined> {
  const missing = run.tables.filter((table) => isOwed(table.target, "create") && !isPaused(table));
  if (missing.length === 0) return undefined;
  await requireUsableTarget(run.services.target);
  const before = await survey(run, missing);
  let waits = false;
  for (const { oid } of missing)
    await run.attempt(oid, async (work) => {
      if (await createTable(run, work, before)) waits = true;
    });
  const uuids = new Map((await listExisting(run)).map(({ name, uuid }) => [name, uuid]));
  for (const { oid, target } of missing) {
    const uuid = uuids.get(target?.currentName ?? "");
    if (uuid) run.apply(oid, { kind: "target-created", uuid });
  }
  return waits ? "again" : undefined;
}
