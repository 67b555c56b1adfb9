import { alterCommand, alterSql, createSql, hasDottedArray } from "../../clickhouse/ddl/statements.ts";
import { targetType, widens } from "../../clickhouse/ddl/type-map.ts";
import type { SourceTable } from "../../core/catalog/catalog.ts";
import { latest } from "../../core/stream/position.ts";
import { type ConvertedDefault, droppedColumns, planAlter, whyRebuild } from "../../core/table/alter-plan.ts";
import type { Layout } from "../../core/table/layout.ts";
import { scratchName } from "../../core/table/placement.ts";
import {
  countUnfit,
  needRefresh,
  newId,
  queueAlter,
  queueWholeCopy,
  type Replica,
  remember,
  type TargetTable,
} from "../../core/table/replica.ts";
import { wantedLayout } from "../../core/table/wanted-layout.ts";
import type { SyncRun } from "./run.ts";

export const TYPE_RULES = { targetType, widens };

async function convertDefaults(
  { runtime }: SyncRun,
  current: Layout,
  wanted: Layout,
  source: SourceTable,
): Promise<Map<number, ConvertedDefault>> {
  const known = new Set(current.columns.map((column) => column.attnum));
  const defaults = new Map<number, ConvertedDefault>();
  for (const { attnum, source: type, target, nullable } of wanted.columns.filter(
    (column) => !known.has(column.attnum),
  )) {
    const earlier = source.columns.find((column) => column.attnum === attnum)?.earlier;
    if (earlier?.kind !== "stored") continue;
    const event = { format: { source: type, target, nullable }, text: earlier.text, rules: runtime.settings.defaults };
    defaults.set(attnum, await runtime.invoker.call<ConvertedDefault>("convert-default", event));
  }
  return defaults;
}

async function alter(
  run: SyncRun,
  replica: Replica,
  table: TargetTable,
  wanted: Layout,
  source: SourceTable,
): Promise<void> {
  const { telemetry } = run.runtime;
  const defaults = await convertDefaults(run, table.layout, wanted, source);
  const plan = planAlter(table.layout, wanted, source, defaults, TYPE_RULES);
  const statements = plan.steps.map((step) => step.map((alteration) => alterCommand(alteration, plan.layout)));
  table.layout = plan.layout;
  for (const commands of statements) queueAlter(table, commands);
  for (const reason of plan.refresh) needRefresh(replica, reason);
  for (const [attnum, converted] of defaults) {
    if ("omitted" in converted) telemetry.metric("OmittedDefaults", 1);
    else if (converted.unfit) telemetry.metric("UnfitValues", countUnfit(replica.unfit, { [attnum]: 1 }));
  }
  report(
    run,
    replica,
    plan.changes,
    statements.map((commands) => alterSql(replica.target, commands)),
  );
}

function report(run: SyncRun, replica: Replica, changes: string[], ddl: string[] = []): void {
  if (changes.length === 0) return;
  remember(replica, { changes, ddl });
  run.runtime.telemetry.metric("SchemaChanges", changes.length);
  for (const change of changes) run.log(replica, `Schema change: ${change}`);
}

/** Partitions come and go with no message in the stream. */
function followPartitions(run: SyncRun, replica: Replica, { leaves, revision }: SourceTable): void {
  const [before, now] = [replica.leaves, leaves].map((list) => new Set(list.map((leaf) => leaf.oid)));
  const added = leaves.filter((leaf) => !before?.has(leaf.oid));
  const emptied = replica.refreshNeeded
    ? []
    : leaves.filter((leaf) => leaf.replacedAt && leaf.replacedAt > replica.revision);
  const kept = [
    ...replica.leaves
      .filter((leaf) => !now?.has(leaf.oid))
      .map((leaf) => `partition ${leaf.name} was dropped or detached`),
    ...emptied.map((leaf) => `partition ${leaf.name} seems to have been truncated`),
  ];
  // A spell as an unlogged table looks like a truncation, and the stream lacks what was written during it.
  const unseen = [...new Set([...added, ...emptied].map((leaf) => leaf.oid))];
  if (unseen.length > 0) replica.copies.push({ id: newId(), leaves: unseen, notBefore: revision });
  replica.keptRows = [...new Set([...replica.keptRows, ...kept])].slice(-20);
  report(run, replica, [
    ...added.map((leaf) => `partition ${leaf.name} was added`),
    ...kept.map((event) => `${event}; its rows are kept`),
  ]);
}

/** The new table is made under a scratch name. It takes its real name at once if that is free, or else when it is full. */
function startTable(run: SyncRun, replica: Replica, wanted: Layout, source: SourceTable): string {
  const dropped = replica.table ? droppedColumns(replica.table.layout, wanted, source) : [];
  const columns = [...wanted.columns, ...dropped]
    .map((column) => ({ ...column, earlier: undefined }))
    .sort((a, b) => a.attnum - b.attnum);
  replica.table = {
    layout: { ...wanted, columns },
    at: scratchName(),
    headedFor: [replica.target],
    fence: newId(),
    pending: [],
    filled: false,
  };
  replica.floor = latest(replica.floor, source.revision);
  return createSql({ ...replica.table, at: replica.target }, run.runtime.owner);
}

/** Whether a refresh that is needed may start without anyone being asked. */
export const mayRefresh = ({ runtime }: SyncRun, replica: Replica): boolean =>
  runtime.settings.refresh === "auto" ||
  replica.refreshNeeded?.asked === true ||
  replica.copies.some((job) => !job.leaves);

/** Diffs one table against what was cached, and queues the DDL and the copies that this calls for. */
export async function followTable(run: SyncRun, replica: Replica, source: SourceTable): Promise<void> {
  const wanted = wantedLayout(source, TYPE_RULES);
  const { table } = replica;
  if (table && replica.revision < source.revision && !replica.refreshNeeded?.rebuild) {
    const dotted =
      hasDottedArray(wanted) && !hasDottedArray(table.layout) ? "an array column has a dot in its name" : undefined;
    const rebuild = whyRebuild(table.layout, wanted) ?? dotted;
    if (rebuild) needRefresh(replica, rebuild, { rebuild: true });
    else await alter(run, replica, table, wanted, source);
    if (source.unproven.at > replica.revision) needRefresh(replica, source.unproven.reason);
    if (source.partitioned) followPartitions(run, replica, source);
    if (replica.refreshNeeded && !mayRefresh(run, replica))
      run.log(replica, `A refresh is needed: ${replica.refreshNeeded.reason}`, "warn");
  }
  if (table && replica.target !== source.target) {
    Object.assign(table, { headedFor: [...table.headedFor, source.target], blocked: false });
    report(run, replica, [`table ${replica.target} renamed to ${source.target}`]);
  }
  Object.assign(replica, { target: source.target, revision: source.revision, leaves: source.leaves });

  const need = replica.refreshNeeded;
  if (table && !(need && mayRefresh(run, replica))) return;
  const ddl = !table || need?.rebuild ? [startTable(run, replica, wanted, source)] : [];
  const reason = table && need ? need.reason : "first copy";
  queueWholeCopy(replica);
  Object.assign(replica, { refreshNeeded: undefined, unfit: {}, keptRows: [] });
  remember(replica, { ddl, refresh: reason });
  if (table) run.runtime.telemetry.metric("Refreshes", 1);
  run.log(replica, `Copying: ${reason}`);
}
