// A rebuild makes a new table, fills it, and gives it the name of the one before it, which is called its predecessor.

import type { SourceTable } from "../../catalog/catalog.ts";
import { because } from "../../catalog/reasons.ts";
import { latest, type Position } from "../../stream/position.ts";
import { columnsLeftBehind } from "../alter-plan.ts";
import { isIn } from "../backfill.ts";
import { type Draft, ownRowsOf } from "../hooks.ts";
import { type Layout, sharedColumns } from "../layout.ts";
import { bothNames, isScratch, scratchName, storedName } from "../placement.ts";
import { type TableState, wantedBackfillOf, wholeBackfillOf } from "../table-state.ts";
import {
  changesRows,
  isOwed,
  type Operation,
  type Predecessor,
  pendingOf,
  type TargetTable,
  withOperation,
  withoutOperation,
  withPublish,
  withRename,
} from "../target-table.ts";
import { meetNeeds } from "../widening.ts";
import { wantBackfill } from "./backfills.ts";

/** A table that readers never saw has nothing of its own to pass on, so its own predecessor stays. */
function predecessorAfter(old: TargetTable): Predecessor | undefined {
  const { uuid, layout, filled, currentName, predecessor } = old;
  const fence = filled && !isOwed(old, "alter") ? old.fence : undefined;
  const wasSeen = filled || (!predecessor && !isScratch(currentName));
  return uuid && wasSeen ? { uuid, layout, fence, sameSource: "known" } : predecessor;
}

const isOutdated = (table: TableState): boolean =>
  wantedBackfillOf(table)?.reasons.some(({ kind }) => kind === "state-outdated") ?? false;

/**
 * The table in ClickHouse may have been altered or replaced since, and partitions may have come and gone. So it is owed
 * nothing more, and its successor finds it by its name, as after a loss of state.
 */
export function distrustTarget(draft: Draft, at: Position): void {
  if (draft.table.stopped) return;
  draft.changeTarget((target) => ({ ...target, pending: [] }));
  const { backfills, minVersion } = draft.table;
  draft.set({ backfills: backfills.filter((each) => !isIn(each, "wanted")), minVersion: latest(minVersion, at) });
  wantBackfill(draft, because("state-outdated"), { rebuild: true });
}

/** A new table is made under a scratch name. It takes its real name at once if that is free, or else when it is full. */
export function newTarget({ table, context }: Draft, wanted: Layout, source: SourceTable): TargetTable {
  const old = table.target;
  // Rows that only ClickHouse holds may be older than a NOT NULL.
  const earlier = ownRowsOf(table, context).length > 0 ? (old?.layout.columns ?? []) : [];
  const hadNulls = new Set(earlier.flatMap(({ attnum, nullable }) => (nullable ? attnum : [])));
  // And they have no value for a column that is hashed otherwise than it was.
  const carried = sharedColumns(earlier, wanted.columns);
  for (const { attnum, hashedWith } of [...earlier, ...wanted.columns])
    if (hashedWith && earlier.length > 0 && !carried.has(attnum)) hadNulls.add(attnum);
  const dropped = old ? columnsLeftBehind(old.layout, wanted, source, context.extensions.columns) : [];
  const columns = [...wanted.columns, ...dropped]
    .map((column) => ({
      ...column,
      nullable: column.nullable || (hadNulls.has(column.attnum) && !wanted.key.includes(column.attnum)),
      missingValue: undefined,
      missingExact: undefined,
    }))
    .sort((a, b) => a.attnum - b.attnum);
  const target: TargetTable = {
    layout: meetNeeds({ ...wanted, columns }),
    currentName: scratchName(context.newId()),
    fence: context.newId(),
    pending: [{ kind: "create" }],
    filled: false,
    predecessor: isOutdated(table) ? undefined : old && predecessorAfter(old),
  };
  // The changes that the old table was still owed reach readers with the new one.
  const changes = old?.pending.flatMap((operation) => ("report" in operation && operation.report?.changes) || []);
  return withRename(target, table.targetName, changes);
}

/** Gives up a rebuild that readers have not seen, and goes back to the table that they read. */
export function abandonRebuild(draft: Draft): void {
  const { target, targetName } = draft.table;
  const { uuid, layout, fence } = target?.predecessor ?? {};
  if (!target || target.filled || !isScratch(target.currentName) || !layout || !fence) return;
  draft.set({
    target: withRename(
      { uuid, layout, fence, currentName: storedName(targetName), pending: [], filled: true },
      targetName,
    ),
  });
  // That table has missed the changes since, so it takes no later ones.
  wantBackfill(draft, because("unpublished"), { rebuild: true });
}

/** Once a whole backfill has ended, and the operations that follow it are done, the table can take over. */
export function noteFilled(draft: Draft): void {
  const { target, stopped } = draft.table;
  if (!target || target.filled || stopped || wholeBackfillOf(draft.table) || target.pending.some(changesRows)) return;
  const filled = withPublish({ ...target, filled: true });
  // Even if it has its name already, its predecessor must now be put away.
  draft.set({ target: target.predecessor ? withRename(filled) : filled });
}

/** The table has this name, and can get no better one for now. */
export function noteName(draft: Draft, name: string): void {
  const { target, stopped, targetName } = draft.table;
  if (!target) return;
  // Another table has taken its place.
  if (stopped && isScratch(name)) return draft.forget();
  const [rename = { kind: "rename", names: [], blocked: false } satisfies Operation] = pendingOf(target, "rename");
  const found = name === target.currentName ? target : withPublish({ ...target, currentName: name });
  const isNamed = bothNames(targetName).includes(name);
  if (!isNamed && !stopped) return draft.set({ target: withOperation(found, { ...rename, blocked: target.filled }) });

  const predecessor = stopped || target.filled ? undefined : target.predecessor;
  draft.set({ target: withoutOperation({ ...found, predecessor }, rename) });
  if (!isNamed) return;
  draft.reportSchemaChanges(("report" in rename && rename.report?.changes) || []);
  if (target.filled) for (const hooks of draft.hooks) hooks.swappedIn?.(draft);
}
