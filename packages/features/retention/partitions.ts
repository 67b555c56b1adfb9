// What becomes of the rows of a partition that is dropped, detached or truncated: they are retained, or with
// `"droppedPartitions": "delete"` discarded.

import { mayClaim } from "../../engine/catalog/bounds.ts";
import type { Partition, SourceTable } from "../../engine/catalog/catalog.ts";
import { because } from "../../engine/catalog/reasons.ts";
import { justAfter, ORIGIN } from "../../engine/stream/position.ts";
import type { Draft, PartitionChanges } from "../../engine/table/hooks.ts";
import { queuePartitionBackfill, wantBackfill } from "../../engine/table/lifecycle/backfills.ts";
import { withoutPartitions } from "../../engine/table/lifecycle/follow-source.ts";
import { isCopyingAll } from "../../engine/table/table-state.ts";
import {
  boundsAmong,
  coverAgain,
  defaultsCovering,
  departureOf,
  type LeftRange,
  retentionState,
  truncationOf,
  withRange,
} from "./ranges.ts";

/** The rows that have left Postgres. */
function rangesLeft(
  { table, context, mode }: Draft,
  source: SourceTable,
  { departed, kept, emptied }: PartitionChanges,
): LeftRange[] {
  const { revision } = source;
  const prefilled = new Set(
    source.partitions.flatMap(({ oid, prefilledAt = ORIGIN }) => (prefilledAt > table.revision ? oid : [])),
  );
  const untouched = withoutPartitions(kept, emptied);
  // A range may take in live rows that came just after the change. A backfill replaces those if its mode can. If not,
  // they would be there twice, so the range ends with the changes that are known to be older.
  const couldDouble = !mode.replacesRows && source.rules.droppedPartitions !== "delete";
  const beforeLiveRows = couldDouble ? justAfter(table.parked?.from ?? context.cursor) : revision;
  return [
    ...departed.map((each) =>
      departureOf(each, untouched, defaultsCovering([each], kept).length > 0 ? beforeLiveRows : revision),
    ),
    ...emptied.map((each): LeftRange => {
      const range = truncationOf(each, untouched, beforeLiveRows);
      // If it was only rewritten, all these rows are live.
      const note = `partition ${each.name} was rewritten, or truncated and filled again at once`;
      return couldDouble && prefilled.has(each.oid) ? { ...range, exact: false, note } : range;
    }),
  ];
}

function retain(draft: Draft, range: LeftRange, partitions: Partition[]): void {
  const { target } = draft.table;
  const { retained } = retentionState.of(draft.table);
  const { replacesRows } = draft.mode;
  const hasEarlierRows = target?.filled || target?.predecessor !== undefined;
  // Such a first copy starts over in a new table. Readers saw none of its rows, so there are none to keep.
  if (!replacesRows && target?.uuid && !hasEarlierRows) return;
  // Joined, an older range would take in the live rows that a default partition has got since. A reload would double them.
  const staysApart = !replacesRows && range.cause === "departure" && defaultsCovering([range], partitions).length > 0;
  retentionState.set(draft, { retained: staysApart ? [...retained, range] : withRange(retained, range, partitions) });
  // The sweep at the end of the backfill could no longer tell stale rows from these.
  if (!range.exact && hasEarlierRows && isCopyingAll(draft.table))
    wantBackfill(draft, because("interrupted", range.note));
}

function discard(draft: Draft, range: LeftRange): void {
  if (range.exact)
    retentionState.set(draft, { discards: withRange(retentionState.of(draft.table).discards, range, []) });
  else wantBackfill(draft, because("range-unknown", range.note));
}

/** A discard may take live rows along, so the partitions that hold those are copied again first. */
function copyBeforeDiscards(
  draft: Draft,
  source: SourceTable,
  { added, emptied }: PartitionChanges,
  defaults: Partition[],
): void {
  // Its mode copies the partitions that are new or emptied, if it can copy them alone.
  if (draft.mode.replacesRows) return queuePartitionBackfill(draft, withoutPartitions(defaults, emptied), source);
  const { discards } = retentionState.of(draft.table);
  const claiming = added.filter(({ bounds }) => discards.some((each) => mayClaim(bounds, each.bounds)));
  const [first] = discards.length > 0 ? [...emptied, ...defaults, ...claiming] : [];
  if (first) wantBackfill(draft, because("partition-not-alone", first.name), { routine: true });
}

export function followPartitions(draft: Draft, source: SourceTable, changes: PartitionChanges): void {
  const { added, departed, kept } = changes;
  const ranges = rangesLeft(draft, source, changes);
  const deletes = source.rules.droppedPartitions === "delete";
  for (const range of ranges) {
    if (deletes) discard(draft, range);
    else retain(draft, range, [...kept, ...added]);
  }
  for (const each of added) {
    const before = retentionState.of(draft.table);
    const { retained, reclaimed } = coverAgain(before.retained, boundsAmong(each, kept));
    retentionState.set(draft, { retained, discards: [...before.discards, ...reclaimed] });
  }
  copyBeforeDiscards(draft, source, changes, deletes ? defaultsCovering(departed, kept) : []);
  draft.reportSchemaChanges(ranges.map(({ note }) => `${note}; its rows are ${deletes ? "deleted" : "kept"}`));
}
