// Many supported servers can lose a column's values when a merge runs beside RENAME COLUMN: the merge looks for the
// new name in parts that still have the old one, and writes zeros (ClickHouse issue 80648). So merges are held from
// before the rename until it has reached every part.
//
// SYSTEM STOP MERGES will not do, since it holds up the rename too, and the merges are the first to run after it. A
// table setting holds merges alone, and outlasts a restart. A constraint beside it marks the hold as walhouse's, and
// remembers the user's own value of that setting in its name.

import type { FencedAlter } from "../../engine/table/target-table.ts";
import { quoteName, quoteText, selectSql } from "../quote.ts";
import type { Target } from "../target.ts";
import type { TableDefinition } from "./definition.ts";
import { alterSql, fencedSql, whileFenceIs } from "./statements.ts";

const SETTING = "max_bytes_to_merge_at_max_space_in_pool";
const HOLD = /^CONSTRAINT (walhouse_hold_[0-9a-f]+_(\w*)) /;

/** A merge loses the values of whole parts, so the first rows of each part are enough to show it. */
const SAMPLE_ROWS = 1000;
const SAMPLED_BY = ["_part", "_part_offset"];

const SMALL_TYPES = ["UInt8", "LowCardinality(String)"];

const isOurSetting = (setting: string): boolean => setting.startsWith(`${SETTING} = `);

function findHold({ elements }: TableDefinition): { marker: string; usersValue: string } | undefined {
  const [, marker, usersValue = ""] = elements.map((element) => HOLD.exec(element)).find(Boolean) ?? [];
  return marker === undefined ? undefined : { marker, usersValue };
}

/** The settings that a table has once merges are no longer held. */
export function settingsWithoutHold(table: TableDefinition): string[] {
  const hold = findHold(table);
  if (!hold) return table.settings;
  const restored = hold.usersValue ? [`${SETTING} = ${quoteText(hold.usersValue)}`] : [];
  return table.settings.flatMap((setting) => (isOurSetting(setting) ? restored : setting));
}

/**
 * A mutation reaches a part only after the merges and mutations before it, so waiting for an empty one waits for them.
 * It names a small column. ClickHouse would otherwise pick one, and fails on any that is named like a virtual column.
 * Every table of ours has one among its metadata columns, which come after the replicated ones.
 */
function awaitBackgroundWork(target: Target, { name, columns }: TableDefinition): Promise<void> {
  const flag = columns.findLast(({ type, computed }) => !computed && SMALL_TYPES.includes(type));
  const never = flag ? `${quoteName(flag.name)} != ${quoteName(flag.name)}` : "0";
  return target.command(`${alterSql(name, [`DELETE WHERE ${never}`])} SETTINGS mutations_sync = 1`);
}

function releaseSql(name: string, fence: string, hold: { marker: string; usersValue: string }): string {
  const restore = hold.usersValue
    ? `MODIFY SETTING ${SETTING} = ${quoteText(hold.usersValue)}`
    : `RESET SETTING ${SETTING}`;
  return whileFenceIs(name, fence, [`DROP CONSTRAINT ${hold.marker}`, restore]);
}

/** Ends a hold that a run has left behind, once any rename under it is through. */
export async function releaseMerges(target: Target, table: TableDefinition, fence: string): Promise<void> {
  const hold = findHold(table);
  if (!hold) return;
  await awaitBackgroundWork(target, table);
  await target.command(releaseSql(table.name, fence, hold));
}

/** By part, a digest of a column's first values. A mutation changes only the last number in a part's name. */
async function sampleColumn(target: Target, table: string, column: string): Promise<Map<string, string>> {
  const rows = await target.query<{ part: string; digest: string }>(
    selectSql(
      {
        part: "arrayStringConcat(arraySlice(splitByChar('_', _part), 1, 4), '_')",
        digest: `toString(sum(cityHash64(toString(tuple(${quoteName(column)})))))`,
      },
      `${quoteName(table)} WHERE _part_offset < ${SAMPLE_ROWS} GROUP BY _part`,
    ),
  );
  return new Map(rows.map(({ part, digest }) => [part, digest]));
}

/**
 * Runs an ALTER that renames a column, and returns whether its values were seen to survive. They may not have if
 * someone ran OPTIMIZE meanwhile, which no setting holds back.
 */
export async function renameWithMergesHeld(
  target: Target,
  table: TableDefinition,
  alter: FencedAlter,
  column: { from: string; to: string },
): Promise<boolean> {
  const { name } = table;
  const usersValue = /= '?(\w+)/.exec(settingsWithoutHold(table).find(isOurSetting) ?? "")?.[1] ?? "";
  const marker = `walhouse_hold_${alter.from}_${usersValue}`;
  const addMarker = `ADD CONSTRAINT IF NOT EXISTS ${marker} CHECK 1`;
  await target.command(whileFenceIs(name, alter.from, [addMarker, `MODIFY SETTING ${SETTING} = 0`]));
  await awaitBackgroundWork(target, table);

  // A column of the same name hides the virtual one that a sample needs. The hold alone must then do.
  const canSample = [...table.columns.map((each) => each.name), column.to].every((each) => !SAMPLED_BY.includes(each));
  const before = canSample ? await sampleColumn(target, name, column.from) : new Map<string, string>();
  // It names the marker, so that it fails if it arrives after another run has ended the hold.
  const commands = [`DROP CONSTRAINT ${marker}`, `ADD CONSTRAINT ${marker} CHECK 1`, ...alter.commands];
  await target.command(fencedSql(name, { ...alter, commands }));
  const after = canSample ? await sampleColumn(target, name, column.to) : before;

  await target.command(releaseSql(name, alter.to, { marker, usersValue }));
  return before.entries().every(([part, digest]) => after.get(part) === digest);
}
