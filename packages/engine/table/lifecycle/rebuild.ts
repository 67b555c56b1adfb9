// A rebuild makes a new table, fills it, and gives it what only the table before it holds.

import { outsideOf, type RowRange } from "../../../features/retention/ranges.ts";
import { isDefault } from "../../catalog/bounds.ts";
import type { SourceTable } from "../../catalog/catalog.ts";
import { droppedColumns } from "../alter-plan.ts";
import { rowsAtRisk } from "../blockers.ts";
import type { Layout } from "../layout.ts";
import { isScratch, scratchName } from "../placement.ts";
import { targetOf } from "../table-state.ts";
import type { Predecessor, TargetTable } from "../target-table.ts";
import { needRefresh } from "./backfills.ts";
import type { Draft } from "./draft.ts";
import type { TableEvent } from "./events.ts";

/** A table that readers never saw has nothing of its own to pass on. */
function predecessorAfter(old: TargetTable): Predecessor | undefined {
  const { uuid, layout, filled, currentName, predecessor, pendingAlters } = old;
  const fence = filled && pendingAlters.length === 0 ? old.fence : undefined;
  if (uuid && (filled || (!predecessor && !isScratch(currentName))))
    return { uuid, layout, fence, sameSource: "known" };
  return predecessor && { ...predecessor, additions: undefined, carriedTo: undefined };
}

/** A new table is made under a scratch name. It takes its real name at once if that is free, or else when it is full. */
export function newTarget({ replica, context }: Draft, wanted: Layout, source: SourceTable): TargetTable {
  const old = targetOf(replica);
  // Retained rows may be older than a NOT NULL.
  const hadNulls = new Set(
    replica.retained.length > 0 ? old?.layout.columns.flatMap(({ attnum, nullable }) => (nullable ? attnum : [])) : [],
  );
  const columns = [...wanted.columns, ...(old ? droppedColumns(old.layout, wanted, source) : [])]
    .map((column) => ({
      ...column,
      nullable: column.nullable || (hadNulls.has(column.attnum) && !wanted.key.includes(column.attnum)),
      missingValue: undefined,
    }))
    .sort((a, b) => a.attnum - b.attnum);
  return {
    layout: { ...wanted, columns },
    currentName: scratchName(context.newId()),
    pendingNames: [replica.targetName],
    blocked: false,
    fence: context.newId(),
    pendingAlters: [],
    filled: false,
    predecessor: old && predecessorAfter(old),
  };
}

/** Gives up a rebuild that readers have not seen, and goes back to the table that they read. */
export function abandonRebuild(draft: Draft): void {
  draft.changeTarget((target) => {
    const { uuid, layout, fence } = target.predecessor ?? {};
    if (target.filled || !isScratch(target.currentName) || !layout || !fence) return target;
    const currentName = draft.replica.targetName;
    return { uuid, layout, fence, currentName, pendingNames: [], pendingAlters: [], blocked: false, filled: true };
  });
}

/** After a loss of state, nothing says which rows of the old table were retained but the settings and the partitions. */
function presumeRetained({ replica, context }: Draft, keepsPartitions: boolean): RowRange[] {
  const { source, leaves, revision: before } = replica;
  if (replica.keyless?.appends === false) return [];
  if (context.settings.truncate === "ignore")
    return [{ bounds: [], exact: true, before, cause: "truncate", note: "a TRUNCATE may have been ignored" }];
  return keepsPartitions && source.partitioned ? outsideOf(leaves, before) : [];
}

export function notePredecessor(
  draft: Draft,
  { predecessor, orphan }: TableEvent & { kind: "predecessor-found" },
): void {
  const { retained, releasing } = draft.replica;
  draft.changeTarget((target) => ({ ...target, predecessor }));
  if (!orphan || releasing || retained.length > 0) return;
  const { keyless, leaves } = draft.replica;
  // Live rows among them are replaced by their copies, unless there is no key.
  const hasLiveRows = ({ cause }: RowRange): boolean =>
    cause === "truncate" || leaves.some(({ bounds }) => isDefault(bounds));
  const presumed = presumeRetained(draft, orphan.keepsPartitions).map((region) =>
    keyless && hasLiveRows(region) ? { ...region, exact: false } : region,
  );
  draft.set({ retained: presumed });
  if (rowsAtRisk(draft.replica)) needRefresh(draft, "walhouse has lost its state");
}
