import { isTransient, WalhouseError } from "../../common/errors.ts";
import { metadataColumns, storedColumns } from "../../engine/table/layout.ts";
import type { FencedAlter, TargetTable } from "../../engine/table/target-table.ts";
import type { Target } from "../target.ts";
import { readDefinition, type TableDefinition } from "./definition.ts";
import { releaseMerges, renameWithMergesHeld } from "./merge-hold.ts";
import { nameIn, topLevel } from "./sql-text.ts";
import { FENCE_PREFIX, fencedSql } from "./statements.ts";

const FENCE = new RegExp(`^CONSTRAINT ${FENCE_PREFIX}([0-9a-f]{16}) CHECK`);

const fenceOf = (table: TableDefinition | undefined): string | undefined =>
  table?.elements.map((element) => FENCE.exec(element)?.[1]).find(Boolean);

const namesOfCommand = (command: string): string[] => topLevel(command).flatMap((token) => nameIn(token) ?? []);

/** A rename is always the only command of its ALTER. */
export function renamedBy({ commands: [command = ""] }: FencedAlter): { from: string; to: string } | undefined {
  const [verb, , from, , to] = namesOfCommand(command);
  return verb === "RENAME" && from !== undefined && to !== undefined ? { from, to } : undefined;
}

export const removedBy = ({ commands }: FencedAlter): string[] =>
  commands.map(namesOfCommand).flatMap(([verb, , name]) => (verb === "DROP" && name !== undefined ? name : []));

/** Reads a table, and ends any hold on its merges that an earlier try has left. */
async function readReleased(target: Target, name: string): Promise<TableDefinition | undefined> {
  const table = await readDefinition(target, name);
  const fence = fenceOf(table);
  if (table && fence) await releaseMerges(target, table, fence);
  return table;
}

/**
 * Runs the pending ALTERs that have not run yet. The table's fence tells which those are. `before` gets the ALTERs up
 * to each one that is about to run. `onLoss` is told of each renamed column that may have lost its values.
 */
export async function runFenced(
  target: Target,
  { currentName, fence }: TargetTable,
  alters: FencedAlter[],
  { before, onLoss }: { before: (upTo: FencedAlter[]) => Promise<void>; onLoss: (column: string) => void },
): Promise<void> {
  const table = await readReleased(target, currentName);
  if (fenceOf(table) === fence) return;
  const next = alters.findIndex(({ from }) => from === fenceOf(table));
  if (!table || next < 0)
    throw new WalhouseError("TARGET_CHANGED", `ClickHouse table ${currentName} has lost its walhouse constraint`);

  try {
    for (const alter of alters.slice(next)) {
      await before(alters.slice(0, alters.indexOf(alter) + 1));
      // ClickHouse Cloud has an engine of its own, on which a setting cannot be counted on to hold merges.
      const column = table.engine === "ReplacingMergeTree" ? renamedBy(alter) : undefined;
      if (!column) await target.command(fencedSql(currentName, alter));
      else if (!(await renameWithMergesHeld(target, table, alter, column))) onLoss(column.to);
    }
  } catch (error) {
    // A refusal may last for days, and the table must not go without merges for that long.
    if (!isTransient(error)) await readReleased(target, currentName);
    throw error;
  }
}

/** Whether the table is where walhouse left it, with its fence and all its columns. */
export async function isIntact(target: Target, { currentName, uuid, fence, layout }: TargetTable): Promise<boolean> {
  const table = await readDefinition(target, currentName);
  if (!table || table.uuid !== uuid || fenceOf(table) !== fence) return false;
  const present = new Set(table.columns.map(({ name }) => name));
  return [...storedColumns(layout).map(({ name }) => name), ...metadataColumns(layout)].every((name) =>
    present.has(name),
  );
}
