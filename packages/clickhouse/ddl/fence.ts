import { isTransient, orElse, WalhouseError } from "../../common/errors.ts";
import { metadataColumns, storedColumns } from "../../engine/table/layout.ts";
import type { FencedAlter, TargetTable } from "../../engine/table/target-table.ts";
import type { Target } from "../target.ts";
import { readDefinition, type TableDefinition } from "./definition.ts";
import { releaseMerges, renameWithMergesHeld } from "./merge-hold.ts";
import { nameIn, topLevel } from "./sql-text.ts";
import { FENCE_PREFIX, fencedSql, removeCommand, whileFenceIs } from "./statements.ts";

const FENCE = new RegExp(`^CONSTRAINT ${FENCE_PREFIX}([0-9a-f]{16}) CHECK`);

export const fenceOf = (table: Pick<TableDefinition, "elements"> | undefined): string | undefined =>
  table?.elements.map((element) => FENCE.exec(element)?.[1]).find(Boolean);

const namesOfCommand = (command: string): string[] => topLevel(command).flatMap((token) => nameIn(token) ?? []);

/** A rename is always the only command of its ALTER. */
export function renamedBy({ commands: [command = ""] }: FencedAlter): { from: string; to: string } | undefined {
  const [verb, , from, , to] = namesOfCommand(command);
  return verb === "RENAME" && from !== undefined && to !== undefined ? { from, to } : undefined;
}

export const removedBy = ({ commands }: FencedAlter): string[] =>
  commands.map(namesOfCommand).flatMap((names) => (names[0] === "DROP" ? names.slice(-1) : []));

/** Reads a table, and ends any hold on its merges that an earlier try has left. */
async function readReleased(target: Target, name: string): Promise<TableDefinition | undefined> {
  const table = await readDefinition(target, name);
  const fence = fenceOf(table);
  if (table && fence) await releaseMerges(target, table, fence);
  return table;
}

/** The columns that the ALTERs remove, and that have the same names before the first of them. */
function removableAtOnce(alters: FencedAlter[]): string[] {
  const renamed = new Set<string>();
  return alters.flatMap((alter) => {
    for (const name of Object.values(renamedBy(alter) ?? {})) renamed.add(name);
    return removedBy(alter).filter((name) => !renamed.has(name));
  });
}

/** A column that must not stay does not wait for an ALTER that ClickHouse refuses, nor for another such column. */
async function removeWhatCanBe(
  target: Target,
  table: string,
  alters: FencedAlter[],
  done: number,
  before: (upTo: FencedAlter[]) => Promise<void>,
): Promise<void> {
  const fence = alters[done]?.from as string;
  const commands = removableAtOnce(alters.slice(done)).map(removeCommand);
  if (commands.length > 0) await before([...alters.slice(0, done), { from: fence, to: fence, commands }]);
  for (const command of commands)
    await target.command(whileFenceIs(table, fence, [command])).catch(orElse(undefined, "CLICKHOUSE_REJECTED"));
}

/** Whether ClickHouse has refused a new type for the sake of an index or a projection, which a new table can have too. */
export const forbidsRetype = (message: string, alters: FencedAlter[]): boolean =>
  message.includes("ALTER_OF_COLUMN_IS_FORBIDDEN") &&
  alters.some(({ commands }) => commands.some((command) => command.startsWith("MODIFY "))) &&
  alters.every((alter) => !renamedBy(alter) && removedBy(alter).length === 0);

/**
 * Runs the pending ALTERs that have not run yet. The table's fence tells which those are. `before` gets the ALTERs up
 * to each one that is about to run. `onLoss` is told of each renamed column that may have lost its values.
 */
export async function runFenced(
  target: Target,
  { currentName, fence }: Pick<TargetTable, "currentName" | "fence">,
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
      const column = /^(Replacing)?MergeTree$/.test(table.engine) ? renamedBy(alter) : undefined;
      if (!column) await target.command(fencedSql(currentName, alter));
      else if (!(await renameWithMergesHeld(target, table, alter, column))) onLoss(column.to);
    }
  } catch (error) {
    // A refusal may last for days, and the table must not go without merges for that long.
    const now = isTransient(error) ? undefined : await readReleased(target, currentName);
    const done = alters.findIndex(({ from }) => from === fenceOf(now));
    if (done >= 0) await removeWhatCanBe(target, currentName, alters, done, before);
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
