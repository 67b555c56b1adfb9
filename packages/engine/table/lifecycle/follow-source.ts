// How a table follows the catalog.

import { withholds } from "../../../features/withholding/column-rules.ts";
import { followKeyless, restartUnfinished } from "../../../modes/reload/reloads.ts";
import type { SourceTable } from "../../catalog/catalog.ts";
import { latest } from "../../stream/position.ts";
import { type Alteration, type ConvertedDefault, planAlter, sourceNameOf, whyRebuild } from "../alter-plan.ts";
import { addUnfit } from "../backfill.ts";
import { changeTargetOf, isDueForRefresh } from "../blockers.ts";
import { type Layout, type LayoutColumn, placeColumns } from "../layout.ts";
import { refreshNeedOf, type TableState, targetOf } from "../table-state.ts";
import { withAlter } from "../target-table.ts";
import { type TypeRules, wantedLayout } from "../wanted-layout.ts";
import { needRefresh, queueWholeCopy } from "./backfills.ts";
import type { Draft } from "./draft.ts";
import type { TableEvent } from "./events.ts";
import { followPartitions, leavesOf } from "./partitions.ts";
import { abandonRebuild, newTarget } from "./rebuild.ts";

type Defaults = ReadonlyMap<number, ConvertedDefault>;

/** The columns that `source` adds with a stored default, and that default as Postgres prints it. */
export function defaultsToConvert(
  replica: TableState,
  source: SourceTable,
  types: TypeRules,
): { column: LayoutColumn; text: string }[] {
  const target = changeTargetOf(replica);
  if (!target || replica.revision >= source.revision) return [];
  const known = new Set(target.layout.columns.map((column) => column.attnum));
  const texts = new Map(
    source.columns.flatMap(({ attnum, missingValue }) =>
      missingValue.kind === "stored" && !known.has(attnum) ? [[attnum, missingValue.text]] : [],
    ),
  );
  if (texts.size === 0) return [];
  return wantedLayout(source, types).columns.flatMap((column) => {
    const text = texts.get(column.attnum);
    return text === undefined ? [] : [{ column, text }];
  });
}

function alter(draft: Draft, current: Layout, wanted: Layout, source: SourceTable, defaults: Defaults): void {
  const { dialect, newId } = draft.context;
  const plan = planAlter(current, wanted, source, defaults);
  const rebuild = whyRebuild(current, wanted, dialect) ?? dialect.whyUnalterable(current, plan.steps.flat());
  if (rebuild) return needRefresh(draft, rebuild, { rebuild: true });

  const statements = plan.steps.map((step) => step.map((alteration) => dialect.alterCommand(alteration, plan.layout)));
  draft.changeTarget((target) => ({ ...target, layout: plan.layout }));
  for (const commands of statements) draft.changeTarget((target) => withAlter(target, commands, newId()));
  for (const reason of plan.refresh) needRefresh(draft, reason);
  for (const [attnum, converted] of defaults) {
    if ("omitted" in converted) draft.count("OmittedDefaults");
    else if (converted.unfit) {
      draft.set({ unfit: addUnfit(draft.replica.unfit, { [attnum]: 1 }) });
      draft.count("UnfitValues");
    }
  }
  const ddl = statements.map((commands) => dialect.alterSql(draft.replica.targetName, commands));
  draft.reportSchemaChanges(plan.changes, ddl);
  if (statements.length > 0 && draft.replica.phase.kind === "copying") restartUnfinished(draft, "its columns changed");
}

/** For a ClickHouse table that is not altered to follow its source. An exclusion reaches it all the same, by name. */
function removeExcluded(draft: Draft, exclude: string[]): void {
  const { dialect, newId } = draft.context;
  const layout = targetOf(draft.replica)?.layout;
  if (!layout) return;
  const excluded = layout.columns.filter(
    (column) => !placeColumns(layout).includes(column) && withholds({ exclude }, sourceNameOf(column)),
  );
  const removals = excluded.map(({ name }): Alteration => ({ kind: "remove", name }));
  if (removals.length === 0 || dialect.whyUnalterable(layout, removals)) return;
  const commands = removals.map((removal) => dialect.alterCommand(removal, layout));
  const columns = layout.columns.filter((column) => !excluded.includes(column));
  draft.changeTarget((target) => withAlter({ ...target, layout: { ...layout, columns } }, commands, newId()));
  draft.reportSchemaChanges(
    excluded.map(({ name }) => `column ${name} is excluded, and was removed`),
    [dialect.alterSql(draft.replica.targetName, commands)],
  );
}

function beginCopy(draft: Draft, wanted: Layout, source: SourceTable): void {
  const { replica, context } = draft;
  const need = refreshNeedOf(replica);
  const kept = source.keyless ? undefined : changeTargetOf(replica);
  const target = kept ?? newTarget(draft, wanted, source);
  // A new table needs no change from before the copy, but for the last ones to rows that Postgres no longer has.
  const retains = replica.retained.length > 0 || (context.settings.truncate === "ignore" && need !== undefined);
  const needsBacklog = kept || (retains && !replica.releasing);
  const unswept = kept ? [] : (targetOf(replica)?.sweep?.discards ?? []);
  draft.set({
    unfit: {},
    floor: needsBacklog ? replica.floor : latest(replica.floor, source.revision),
    discards: [...unswept, ...replica.discards],
  });
  queueWholeCopy(draft, target, source.invalidated.xid);
  const reason = need?.reason ?? "first copy";
  if (need?.reload) {
    draft.changeKeyless(({ reloads }) => ({ reloads: reloads + 1 }));
    return draft.log(`Reloading: ${reason}`);
  }
  const ddl = kept ? [] : [context.dialect.createSql({ ...target, currentName: replica.targetName })];
  draft.remember({ ddl, refresh: reason });
  if (need) draft.count("Refreshes");
  draft.log(`Copying: ${reason}`);
}

/** Diffs a table against what was cached, and queues the DDL and the copies that this calls for. */
export function followSource(draft: Draft, source: SourceTable, defaults: Defaults): void {
  const { settings, dialect } = draft.context;
  const { phase, revision, targetName } = draft.replica;
  draft.set({ source: { schema: source.schema, name: source.name, partitioned: source.partitioned } });
  if (phase.kind === "stopped") {
    draft.set({ phase: { kind: "streaming", target: phase.target, partitionCopies: [] } });
    needRefresh(draft, source.invalidated.reason);
  }
  const wanted = wantedLayout(source, dialect);
  followKeyless(draft, source);

  const target = changeTargetOf(draft.replica);
  if (phase.kind !== "new" && revision < source.revision) {
    if (target) alter(draft, target.layout, wanted, source, defaults);
    if (source.invalidated.at > revision) needRefresh(draft, source.invalidated.reason);
    if (source.partitioned) followPartitions(draft, source);
    const need = refreshNeedOf(draft.replica);
    if (need && !isDueForRefresh(draft.replica, settings.refresh))
      draft.log(`A refresh is needed: ${need.reason}`, "warn");
  }
  if (phase.kind !== "new" && targetName !== source.targetName) {
    draft.changeTarget((old) => ({ ...old, pendingNames: [...old.pendingNames, source.targetName], blocked: false }));
    draft.reportSchemaChanges([`table ${targetName} renamed to ${source.targetName}`]);
  }
  const leaves = leavesOf(source);
  draft.set({ targetName: source.targetName, revision: source.revision, leaves, missingRows: source.missingRows });
  // A reload takes over additions and retained rows by the old table's layout, so that table is altered first.
  const alteredFirst = source.keyless && changeTargetOf(draft.replica)?.pendingAlters.length;
  if (phase.kind === "new" || (isDueForRefresh(draft.replica, settings.refresh) && !alteredFirst))
    beginCopy(draft, wanted, source);
  else if (draft.replica.phase.kind === "needs-rebuild") removeExcluded(draft, source.withholding.exclude);
}

/** The table was dropped, or is left out. Its rows stay in ClickHouse. */
export function stop(draft: Draft, { reason, stillSelected, exclude }: TableEvent & { kind: "source-gone" }): void {
  abandonRebuild(draft);
  removeExcluded(draft, exclude);
  const { phase } = draft.replica;
  if (phase.kind === "stopped") return draft.set({ phase: { ...phase, stillSelected } });
  draft.count("SchemaChanges");
  draft.log(`No longer replicated: ${reason}`, "warn");
  draft.remember({ changes: [`no longer replicated, and its rows are kept: ${reason}`] });
  const target = targetOf(draft.replica);
  if (target?.uuid) draft.set({ phase: { kind: "stopped", target, reason, stillSelected } });
  else draft.forgotten = true;
}
