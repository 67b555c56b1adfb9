// Retention keeps in ClickHouse the rows that Postgres lets go of in bulk: those of a partition that has left, and those
// from before a TRUNCATE under `"truncate": "ignore"`. Sweeps spare them, rebuilds carry them over, and only a refresh
// that someone asks for gives them up.

import { inRanges } from "../../clickhouse/rows/conditions.ts";
import { deleteUntilGone } from "../../engine/apply/operations.ts";
import { isDefault, renumberAll, testable } from "../../engine/catalog/bounds.ts";
import { withheldAttnums } from "../../engine/catalog/catalog.ts";
import { because } from "../../engine/catalog/reasons.ts";
import type { Feature, TableWork } from "../../engine/extensions.ts";
import { latest, type Position } from "../../engine/stream/position.ts";
import { isWhole } from "../../engine/table/backfill.ts";
import type { Draft } from "../../engine/table/hooks.ts";
import { restartUnfinished, wantBackfill } from "../../engine/table/lifecycle/backfills.ts";
import { backfillsUnderWay, changeTargetOf, type TableState } from "../../engine/table/table-state.ts";
import { type OperationOf, withFencedOperation } from "../../engine/table/target-table.ts";
import { Overrides } from "../../settings/overrides.ts";
import { carryRetained } from "./carry.ts";
import { followPartitions } from "./partitions.ts";
import { type LeftRange, outsideOf, retentionState, rowsAtRisk } from "./ranges.ts";

const DISCARD = "discard";
const MOST_NOTES = 20;

/**
 * The catalog runs ahead of the stream, and shows a table's TRUNCATE as one of each partition. So a range that ends
 * after the TRUNCATE may be only that, or may hide a later truncation of one partition. Its partitions are copied again
 * either way, and what is then left in it is what Postgres lacks. A mode that cannot copy them alone reloads instead.
 */
function truncated(draft: Draft, version: Position): "keep" | undefined {
  const { retained, discards } = retentionState.of(draft.table);
  const departures = (ranges: LeftRange[]): LeftRange[] => ranges.filter(({ cause }) => cause === "departure");
  const isLater = ({ before }: LeftRange): boolean => draft.mode.replacesRows && before > version;
  const laterTruncations = [...retained, ...discards].filter((range) => range.cause === "truncate" && isLater(range));
  if (draft.context.settings.truncate === "ignore") {
    if (version > draft.table.minVersion) restartUnfinished(draft, "it was truncated");
    const before = laterTruncations.reduce((highest, range) => latest(highest, range.before), version);
    const all: LeftRange = { bounds: [], exact: true, before, cause: "truncate", note: "a TRUNCATE was ignored" };
    retentionState.set(draft, { retained: [...departures(retained), all], discards: departures(discards) });
    return "keep";
  }
  if (changeTargetOf(draft.table))
    retentionState.set(draft, {
      retained: retained.filter((range) => (range.exact ? range.cause === "departure" : isLater(range))),
      discards: [...departures(discards), ...laterTruncations.filter(({ exact }) => exact)],
    });
  return undefined;
}

const mayDiscard = (table: TableState): boolean =>
  backfillsUnderWay(table).length === 0 && changeTargetOf(table) !== undefined;

/** Discarded rows go once the stream has brought the last of them, and backfills have put back those that Postgres has. */
function discardIfDue(draft: Draft): void {
  const { table, context } = draft;
  const { discards, discarding } = retentionState.of(draft.table);
  if (
    discards.length === 0 ||
    discards.some(({ before }) => before > context.cursor) ||
    table.parked ||
    !mayDiscard(table)
  )
    return;
  draft.changeTarget((target) => withFencedOperation(target, { kind: "task", name: DISCARD }, context.newId()));
  retentionState.set(draft, { discards: [], discarding: [...discarding, ...discards] });
}

async function deleteDiscarded(work: TableWork, task: OperationOf<"task">): Promise<boolean> {
  const done = await deleteUntilGone(
    work,
    task,
    inRanges(retentionState.of(work.table).discarding, work.target.layout, "0"),
  );
  if (done) work.decide((draft) => retentionState.set(draft, { discarding: [] }));
  return done;
}

/** After a loss of state, nothing says which rows of the old table were retained but the settings and the partitions. */
function presumeRetained(draft: Draft): void {
  const { source, partitions, revision, minVersion } = draft.table;
  const { settings } = draft.context;
  const before = latest(revision, minVersion);
  const { retained, releasing } = retentionState.of(draft.table);
  if (releasing || !draft.mode.isStreamed) return;
  const keepsPartitions =
    source.partitioned && new Overrides(settings.overrides).rulesFor(source).droppedPartitions !== "delete";
  const all: LeftRange = {
    bounds: [],
    exact: true,
    before,
    cause: "truncate",
    note: "a TRUNCATE may have been ignored",
  };
  const presumed = settings.truncate === "ignore" ? [all] : keepsPartitions ? outsideOf(partitions, before) : [];
  // Live rows among them are replaced by their copies, if the mode can do that.
  const mayDouble = ({ cause }: LeftRange): boolean =>
    !draft.mode.replacesRows && (cause === "truncate" || partitions.some(({ bounds }) => isDefault(bounds)));
  retentionState.set(draft, {
    retained: [...retained, ...presumed.map((range) => (mayDouble(range) ? { ...range, exact: false } : range))],
  });
  if (rowsAtRisk(draft.table)) wantBackfill(draft, because("state-lost"));
}

export const retention: Feature = {
  ownRows: (table) => retentionState.of(table).retained,
  following(draft, source) {
    const withheld = withheldAttnums(source);
    retentionState.set(draft, {
      retained: retentionState.of(draft.table).retained.map((range) => testable(range, withheld)),
    });
  },
  partitionsChanged: followPartitions,
  renumbered(draft, renumber) {
    const { retained, discards, discarding } = retentionState.of(draft.table);
    retentionState.set(draft, {
      retained: renumberAll(retained, renumber),
      discards: renumberAll(discards, renumber),
      discarding: renumberAll(discarding, renumber),
    });
  },
  truncated,
  streamReached: discardIfDue,
  tasks: { [DISCARD]: deleteDiscarded },
  blockers: (table) =>
    retentionState.of(table).discards.length > 0
      ? [{ state: "catching-up", waitsFor: "ClickHouse to delete old rows", busy: mayDiscard(table) }]
      : [],

  refreshAsked: (draft) => retentionState.set(draft, { releasing: true }),
  holdsBackfill(table) {
    const atRisk = rowsAtRisk(table);
    return atRisk && `it will delete retained rows: ${atRisk.note}`;
  },
  // Changes from before a backfill may be the last ones to retained rows, which it cannot read from Postgres.
  needsEarlierChanges({ table, context }) {
    const { retained, releasing } = retentionState.of(table);
    return (
      !releasing && (retained.length > 0 || (context.settings.truncate === "ignore" && table.target !== undefined))
    );
  },
  backfillQueued(draft) {
    // A new table is not owed the old one's operations.
    const { discards, discarding } = retentionState.of(draft.table);
    if (!draft.table.target?.uuid)
      retentionState.set(draft, { discards: [...discarding, ...discards], discarding: [] });
  },
  backfillStarted(draft, backfill) {
    if (isWhole(backfill) && retentionState.of(draft.table).releasing)
      retentionState.set(draft, { retained: [], releasing: false });
  },
  orphanFound: presumeRetained,
  takeOver: carryRetained,

  notes: (table) =>
    [...new Set(retentionState.of(table).retained.map(({ note }) => note))]
      .slice(-MOST_NOTES)
      .map((note) => `${note}; the rows are kept until \`walhouse refresh\``),
};
