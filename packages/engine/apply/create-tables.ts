import { readDefinition, type TableDefinition } from "../../clickhouse/ddl/definition.ts";
import { createSql } from "../../clickhouse/ddl/statements.ts";
import { requireAdditionsFit } from "../../clickhouse/trial.ts";
import { hasCode } from "../../common/errors.ts";
import { type Addition, adapt, additionsOf, digestOf, renamesBetween } from "../../features/additions/additions.ts";
import { Overrides } from "../../settings/overrides.ts";
import type { Placement } from "../table/placement.ts";
import { type TableState, targetOf } from "../table/table-state.ts";
import type { Predecessor, TargetTable } from "../table/target-table.ts";
import type { SyncRun } from "./run.ts";

export interface Inheritance {
  predecessor: Predecessor;
  definition: TableDefinition;
  additions: Addition[];
  /** Whether no replica knows that table. */
  orphan: boolean;
}

/** The table that this one will replace: the one that it rebuilds, or else one that is left under its name. */
export async function inheritanceOf(
  run: SyncRun,
  replica: TableState,
  placement: Placement,
): Promise<Inheritance | undefined> {
  const { layout, predecessor: known } = targetOf(replica) as TargetTable;
  const rebuilt = known && placement.withUuid(known.uuid);
  const old = rebuilt ?? placement.idleHolder(replica.targetName);
  const definition = old && (await readDefinition(run.services.target, old.name));
  if (!definition) return undefined;
  const { uuid } = definition;
  const isAnothers = run.replicas.some((other) => targetOf(other)?.uuid === uuid);
  const predecessor: Predecessor =
    known?.uuid === uuid
      ? known
      : { uuid, layout: known?.layout ?? layout, sameSource: isAnothers ? "no" : "presumed" };
  const orphan = !known && !isAnothers;
  return { predecessor, definition, additions: additionsOf(definition, predecessor), orphan };
}

export function notePredecessor(run: SyncRun, { oid, source }: TableState, found: Inheritance | undefined): void {
  const predecessor = found && { ...found.predecessor, additions: digestOf(found.additions) };
  const { droppedPartitions } = new Overrides(run.services.settings.overrides).rulesFor(source);
  const orphan = found?.orphan ? { keepsPartitions: droppedPartitions !== "delete" } : undefined;
  run.apply(oid, { kind: "predecessor-found", predecessor, orphan });
}

/** Creates a replica's table, with all that users have added to the table that it will replace. */
export async function createTable(run: SyncRun, replica: TableState, placement: Placement): Promise<void> {
  const { services } = run;
  const table = targetOf(replica) as TargetTable;
  // A run that crashed may have made it.
  if (placement.withName(table.currentName)) return;
  const found = await inheritanceOf(run, replica, placement);
  const additions = found ? adapt(found.additions, renamesBetween(found.predecessor.layout, table.layout)) : [];
  notePredecessor(run, replica, found);
  if (found) await run.save();
  try {
    await services.target.command(createSql(table, services.owner, additions));
  } catch (error) {
    if (found && additions.length > 0 && hasCode(error, "CLICKHOUSE_REJECTED", "TARGET_CHANGED"))
      await requireAdditionsFit(services.target, table, additions, found.definition.name);
    throw error;
  }
}
