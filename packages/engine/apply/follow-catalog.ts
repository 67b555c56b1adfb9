import { WalhouseError } from "../../common/errors.ts";
import { Overrides } from "../../settings/overrides.ts";
import { qualified } from "../../settings/table-names.ts";
import { allEntries } from "../../state/document.ts";
import type { SourceTable, SourceTableSummary } from "../catalog/catalog.ts";
import { spareOids } from "../catalog/lineage.ts";
import { isOtherSource } from "../stream/checkpoints.ts";
import { ORIGIN, type Position } from "../stream/position.ts";
import type { ConvertedDefault } from "../table/alter-plan.ts";
import { isDueForRefresh, isPaused } from "../table/blockers.ts";
import type { Freshness } from "../table/freshness.ts";
import { defaultsToConvert } from "../table/lifecycle/follow-source.ts";
import { newTableState, type TableState, targetOf } from "../table/table-state.ts";
import type { SyncRun } from "./run.ts";

type CatalogIndex = ReadonlyMap<number, SourceTableSummary>;

const needsSource = ({ services }: SyncRun, replica: TableState): boolean =>
  replica.health.kind === "retrying" || (!isPaused(replica) && isDueForRefresh(replica, services.settings.refresh));

/** The tables whose entry in the catalog is newer than their replica, or that need it to start a refresh. */
function tablesToFollow(run: SyncRun, catalog: CatalogIndex): number[] {
  return [...catalog].flatMap(([oid, { revision, absent }]) => {
    const replica = run.get(oid);
    const followed = replica?.revision ?? run.summaryOf(oid)?.revision;
    if (followed === undefined) return absent ? [] : [oid];
    return followed < revision || (replica && isDueForRefresh(replica, run.services.settings.refresh)) ? [oid] : [];
  });
}

async function convertDefaults(
  run: SyncRun,
  replica: TableState,
  source: SourceTable,
): Promise<Map<number, ConvertedDefault>> {
  const { driver, settings } = run.services;
  const defaults = new Map<number, ConvertedDefault>();
  for (const { column, text } of defaultsToConvert(replica, source, run.dialect)) {
    const format = { source: column.source, target: column.target, nullable: column.nullable };
    defaults.set(column.attnum, await driver.call("convert-default", { format, text, rules: settings.defaults }));
  }
  return defaults;
}

/** Readers of a name are as stale as the table that has it, until the new one takes over. */
function firstFreshness(holders: Map<string, Freshness>, source: SourceTable, streamTimeMs: number): Freshness {
  const held = holders.get(source.targetName);
  return held?.kind === "current"
    ? { kind: "behind", sinceMs: streamTimeMs }
    : (held ?? { kind: "empty", sinceMs: Date.now() });
}

async function followTables(run: SyncRun, oids: number[], sources: Map<number, SourceTable>): Promise<void> {
  const holders = new Map(run.replicas.map((replica) => [targetOf(replica)?.currentName ?? "", replica.freshness]));
  for (const oid of oids) {
    const source = sources.get(oid);
    if (source && !run.get(oid)) run.add(newTableState(source, firstFreshness(holders, source, run.checkpoint.timeMs)));
    await run.attempt(oid, async (replica) => {
      if (!source) throw new WalhouseError("STATE_DAMAGED", "Its entry in the saved catalog was lost");
      run.apply(oid, { kind: "source-read", source, defaults: await convertDefaults(run, replica, source) });
    });
  }
}

/**
 * A new table takes the place of a stopped one that has its name. If that one has retained rows, it takes over the
 * replica as well, so that they stay.
 */
function inheritRetained(run: SyncRun, sources: SourceTable[]): void {
  const stopped = run.replicas.filter(({ phase, retained }) => phase.kind === "stopped" && retained.length > 0);
  const holders = new Map(stopped.map((replica) => [targetOf(replica)?.currentName, replica]));
  for (const source of sources) {
    const holder = run.get(source.oid) || source.clash ? undefined : holders.get(source.targetName);
    if (holder) run.applyToAll([holder], () => ({ kind: "source-replaced", oid: source.oid, source }));
  }
}

/** In another database, a replica belongs to the table that has its name, whatever its OID. */
async function matchByName(run: SyncRun): Promise<void> {
  const { entries } = await run.services.state.poller.read(allEntries);
  await run.loadAll();
  const unclaimed = new Map(
    entries
      .values()
      .filter(({ absent }) => !absent)
      .map((source) => [qualified(source), source]),
  );
  const spare = spareOids([...entries.keys(), ...run.replicas.map(({ oid }) => oid)]);
  run.applyToAll(run.replicas, ({ source: name, targetName }) => {
    const source = unclaimed.get(qualified(name));
    if (source?.targetName !== targetName) return { kind: "source-replaced", oid: spare() };
    unclaimed.delete(qualified(name));
    return { kind: "source-replaced", oid: source.oid, source };
  });
}

/**
 * Brings the cached schemas up to the poller's latest catalog, which is `wanted` or newer. Schemas may run ahead
 * of the changes, because changes find their columns by attnum.
 */
export async function followCatalog(run: SyncRun, wanted: Position): Promise<void> {
  const { state, settings } = run.services;
  const { revision, identity } = run.followed;
  if (revision !== ORIGIN && wanted <= revision && !run.replicas.some((replica) => needsSource(run, replica))) return;
  const { overview, summaries: catalog, entries } = await state.poller.read((index) => tablesToFollow(run, index));
  if (!overview || overview.revision < revision) return;
  if (isOtherSource(identity, overview.identity)) {
    await matchByName(run);
    run.followed = { ...run.followed, revision: ORIGIN, identity: overview.identity };
    return followCatalog(run, wanted);
  }
  const isGone = (oid: number): boolean => catalog.get(oid)?.absent ?? true;
  const changed = tablesToFollow(run, catalog).filter((oid) => !isGone(oid));
  await run.load([...changed, ...run.lease.summaries.keys().filter(isGone)]);

  const leftOut = new Set(overview.leftOut.map((entry) => entry.table));
  const overrides = new Overrides(settings.overrides);
  for (const { oid, source } of run.replicas) {
    if (isGone(oid)) {
      const reason = entries.get(oid)?.absent ?? "it was dropped, or `tables` selects it no more";
      const { exclude } = overrides.rulesFor(source);
      run.apply(oid, { kind: "source-gone", reason, stillSelected: leftOut.has(qualified(source)), exclude });
    }
    // A change in Postgres or in the settings may be just what a paused table was waiting for.
    else if ((catalog.get(oid)?.revision ?? ORIGIN) > revision) run.apply(oid, { kind: "retry-due" });
  }
  inheritRetained(
    run,
    changed.flatMap((oid) => entries.get(oid) ?? []),
  );
  await followTables(run, changed, entries);
  const reserved = overview.leftOut.flatMap(({ targetName }) => targetName ?? []);
  run.followed = { revision: overview.revision, identity: overview.identity, reserved };
}
