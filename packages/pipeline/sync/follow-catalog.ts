import type { SourceTable, SourceTableSummary } from "../../core/catalog/catalog.ts";
import { WalhouseError } from "../../core/errors.ts";
import { qualified } from "../../core/settings/table-names.ts";
import { ORIGIN, type Position } from "../../core/stream/position.ts";
import type { ConvertedDefault } from "../../core/table/alter-plan.ts";
import { isDueForRefresh, isPaused } from "../../core/table/condition.ts";
import { defaultsToConvert } from "../../core/table/lifecycle/follow-source.ts";
import { newReplica, type Replica } from "../../core/table/replica.ts";
import type { SyncRun } from "./run.ts";

type CatalogIndex = ReadonlyMap<number, SourceTableSummary>;

const needsSource = ({ runtime }: SyncRun, replica: Replica): boolean =>
  replica.health.kind === "retrying" || (!isPaused(replica) && isDueForRefresh(replica, runtime.settings.refresh));

/** The tables whose entry in the catalog is newer than their replica, or that need it to start a refresh. */
function tablesToFollow(run: SyncRun, catalog: CatalogIndex): number[] {
  return [...catalog].flatMap(([oid, { revision, absent }]) => {
    const replica = run.get(oid);
    const followed = replica?.revision ?? run.summaryOf(oid)?.revision;
    if (followed === undefined) return absent ? [] : [oid];
    return followed < revision || (replica && isDueForRefresh(replica, run.runtime.settings.refresh)) ? [oid] : [];
  });
}

async function convertDefaults(
  run: SyncRun,
  replica: Replica,
  source: SourceTable,
): Promise<Map<number, ConvertedDefault>> {
  const { invoker, settings } = run.runtime;
  const defaults = new Map<number, ConvertedDefault>();
  for (const { column, text } of defaultsToConvert(replica, source, run.dialect)) {
    const format = { source: column.source, target: column.target, nullable: column.nullable };
    defaults.set(column.attnum, await invoker.call("convert-default", { format, text, rules: settings.defaults }));
  }
  return defaults;
}

async function followTable(run: SyncRun, oid: number, source: SourceTable | undefined): Promise<void> {
  if (source && !run.get(oid)) run.add(newReplica(source));
  await run.attempt(oid, async (replica) => {
    if (!source) throw new WalhouseError("STATE_DAMAGED", "Its entry in the saved catalog was lost");
    run.apply(oid, { kind: "source-read", source, defaults: await convertDefaults(run, replica, source) });
  });
}

/**
 * Brings the cached schemas up to the poller's latest catalog, which is `wanted` or newer. Schemas may run ahead
 * of the changes, because changes find their columns by attnum.
 */
export async function followCatalog(run: SyncRun, wanted: Position): Promise<void> {
  if (run.revision !== ORIGIN && wanted <= run.revision && !run.replicas.some((replica) => needsSource(run, replica)))
    return;
  const {
    overview,
    summaries: catalog,
    entries,
  } = await run.runtime.state.poller.read((index) => tablesToFollow(run, index));
  if (!overview || overview.revision < run.revision) return;
  const followed = tablesToFollow(run, catalog);
  const isGone = (oid: number): boolean => catalog.get(oid)?.absent ?? true;
  const known = run.lease.summaries;
  await run.load([...followed, ...known.keys().filter(isGone)]);

  const leftOut = new Set(overview.leftOut.map((entry) => entry.table));
  for (const { oid, source } of run.replicas) {
    const reason = entries.get(oid)?.absent ?? "it was dropped, or `tables` selects it no more";
    if (isGone(oid)) run.apply(oid, { kind: "source-gone", reason, stillSelected: leftOut.has(qualified(source)) });
    // A change in Postgres or in the settings may be just what a paused table was waiting for.
    else if (overview.revision > run.revision) run.apply(oid, { kind: "retry-due" });
  }
  for (const oid of followed) if (!isGone(oid)) await followTable(run, oid, entries.get(oid));
  run.revision = overview.revision;
}
