// Keeps the saved catalog equal to Postgres's.

import { isDeepStrictEqual } from "node:util";
import { WalhouseError } from "../../common/errors.ts";
import { filteredNames, leftOutOf, type PublicationPast, withRenamed } from "../../postgres/catalog/membership.ts";
import { type PublishedCatalog, readCatalog } from "../../postgres/catalog/read-catalog.ts";
import { busySessions } from "../../postgres/catalog/transactions.ts";
import type { Session } from "../../postgres/connection/session.ts";
import { LockBudget } from "../../postgres/connection/source.ts";
import { EXTRA_PUBLICATIONS } from "../../postgres/replication/publication.ts";
import type { TableLookup } from "../../postgres/replication/segment-builder.ts";
import { emitMarker, nextXid } from "../../postgres/replication/slot.ts";
import { hasRowsBefore } from "../../postgres/scan/probes.ts";
import { isPattern, parseTableName, qualified } from "../../settings/table-names.ts";
import type { CatalogOverview, LeftOut, SourceTable, TableSnapshot } from "../catalog/catalog.ts";
import { partitionsToProbe } from "../catalog/evidence.ts";
import { disown } from "../catalog/lineage.ts";
import { affectedTables, observe } from "../catalog/observe.ts";
import { CatalogSettings, type Moment } from "../catalog/observe-table.ts";
import type { Services } from "../extensions.ts";
import { reportGap } from "../resources.ts";
import { trackSessions } from "../stream/checkpoints.ts";
import { identityText, isOtherSource } from "../stream/continuity.ts";
import { epochOf, type Position, positionAt } from "../stream/position.ts";
import type { TransactionSnapshot } from "../stream/transactions.ts";
import type { PollerProgress } from "./progress.ts";
import { maintainPublications, notePublications, tryToCreate, withoutUnstreamed } from "./publications.ts";

interface Tracking {
  services: Services;
  session: Session;
  progress: PollerProgress;
  locks: LockBudget;
}

interface Observation {
  tables: TableSnapshot[];
  untracked?: ReadonlySet<number>;
  overview: Omit<CatalogOverview, "revision">;
  snapshot: TransactionSnapshot;
}

/** Reads the catalog, and reads it again after each change that this calls for in the publications. */
async function readPublished({
  services,
  session,
  progress,
  locks,
}: Tracking): Promise<[PublishedCatalog, PublicationPast]> {
  const { name } = services.settings;
  const { lease } = progress;
  const readAgain = (): Promise<PublishedCatalog> => readCatalog(session, services, lease.overview?.filtered);
  let read = await readAgain();
  for (const kind of EXTRA_PUBLICATIONS) {
    if (read.publications[kind] || !read.unpublished.some(({ belongsIn }) => belongsIn === kind)) continue;
    await lease.confirm();
    if (await tryToCreate(session, name, kind, read.version)) read = await readAgain();
  }
  let filtered = lease.overview?.filtered ?? [];
  const returning = read.unpublished.flatMap(({ oid }) => (filtered.length > 0 && lease.summaries.has(oid) ? oid : []));
  if (returning.length > 0) filtered = withRenamed(filtered, read, (await lease.load(returning)).entries.values());
  const refusals = await maintainPublications(services, locks, lease, read, filtered);
  if (refusals) read = await readAgain();
  await notePublications(session, progress, read.publications);
  return [withoutUnstreamed(read, name, progress.checkpoint), { filtered, refusals }];
}

async function takeSnapshot(tracking: Tracking): Promise<Observation> {
  const { settings, extensions } = tracking.services;
  const { lease, checkpoint } = tracking.progress;
  const [read, past] = await readPublished(tracking);
  const filtered = filteredNames(past.filtered, read);
  const names = new CatalogSettings(settings);
  const leftOut: LeftOut[] = [
    ...leftOutOf(read, settings.name, { ...past, filtered }).map((entry) => ({
      ...entry,
      targetName: entry.source && names.targetNameOf(entry.source),
    })),
    ...read.unmatched
      .filter((entry) => !isPattern(entry))
      .map((entry) => ({
        table: qualified(parseTableName(entry)),
        reason: "there is no such table",
        fix: "Create it, or correct `tables`.",
      })),
  ];
  const overview = {
    identity: identityText(checkpoint.identity),
    leftOut,
    filtered,
    damaged: false,
    ...(checkpoint.doubt && { doubt: checkpoint.doubt }),
  };
  const known = isForeign(tracking.progress) ? new Map() : lease.summaries;
  return {
    tables: extensions.columns.compare(read.tables, known, names.overrides),
    untracked: read.untracked,
    overview,
    snapshot: read.snapshot,
  };
}

/** A marker is flushed, so no crash of Postgres can make a later revision lower than this one. */
export async function nextMoment(session: Session, position: Position): Promise<Omit<Moment, "replaced">> {
  const revision = positionAt(epochOf(position), (await emitMarker(session)).lsn);
  return { revision, xid: await nextXid(session), position };
}

/** Whether the saved entries were read from another database, or from another history of this one. */
const isForeign = ({ lease, checkpoint }: PollerProgress): boolean =>
  isOtherSource(lease.overview?.identity, identityText(checkpoint.identity));

/** `xmin` is that of the snapshot before. */
async function probePartitions(
  { services, locks }: Tracking,
  previous: SourceTable[],
  tables: TableSnapshot[],
  xmin: number,
): Promise<Pick<Moment, "replaced" | "prefilled">> {
  const { rewritten, added } = partitionsToProbe(previous, tables);
  const replaced: number[] = [];
  const prefilled: number[] = [];
  for (const oid of rewritten) if (!(await hasRowsBefore(locks, oid, xmin))) replaced.push(oid);
  for (const mode of services.extensions.modes) {
    const own = tables.filter((table) => table.mode === mode.name);
    prefilled.push(...((await mode.findPrefilled?.(locks, own, { added, replaced })) ?? []));
  }
  return { replaced: new Set(replaced), prefilled: new Set(prefilled) };
}

/** Saves a new revision of the `affected` tables. An entry that is lost starts over, which refreshes its table. */
async function saveRevision(tracking: Tracking, seen: Observation, affected: Set<number>): Promise<void> {
  const { services, session, progress } = tracking;
  const { lease, checkpoint } = progress;
  const moment = await nextMoment(session, checkpoint.position);
  const { entries: before, lost } = await lease.load(affected);
  if (lost.length > 0) await reportGap(services, "part of the saved catalog was lost");
  const previous = isForeign(progress) ? disown([...before.values()]) : [...before.values()];
  const catalog = {
    tables: seen.tables.filter((table) => affected.has(table.oid)),
    leftOut: seen.overview.leftOut,
    untracked: seen.untracked,
  };
  const probed = await probePartitions(tracking, previous, catalog.tables, checkpoint.xmin);

  const known = new Set(lease.overview?.leftOut.map((entry) => entry.table));
  for (const { table, reason } of catalog.leftOut)
    if (!known.has(table)) services.telemetry.log("warn", `Left out: ${reason}`, { table });
  const entries = new Map<number, SourceTable | undefined>([...affected].map((oid) => [oid, undefined]));
  for (const table of observe(previous, catalog, services, { ...moment, ...probed })) {
    if (table === before.get(table.oid)) entries.delete(table.oid);
    else entries.set(table.oid, table);
  }
  await progress.save(
    { revision: moment.revision },
    { overview: { ...seen.overview, revision: moment.revision }, entries },
  );
}

/**
 * Reads the catalog and saves any change before a segment can refer to it. The saved catalog then accounts for every
 * transaction that the returned snapshot sees. With `thorough`, it also checks that no entry is lost.
 */
export async function trackCatalog(
  services: Services,
  session: Session,
  progress: PollerProgress,
  thorough: boolean,
): Promise<TransactionSnapshot> {
  const { summaries, overview } = progress.lease;
  const tracking = { services, session, progress, locks: new LockBudget(services.source) };
  // This comes first: what a session had reported by now is in the counters that the snapshot reads.
  const sessions = trackSessions(progress.checkpoint.sessions, await busySessions(session));
  const seen = await takeSnapshot(tracking);
  const affected = isForeign(progress)
    ? new Set([...summaries.keys(), ...seen.tables.map(({ oid }) => oid)])
    : affectedTables(summaries, seen.tables, services);
  if (thorough || overview?.damaged)
    for (const oid of (await progress.lease.load(summaries.keys())).lost) affected.add(oid);
  if (affected.size > 0 || !isDeepStrictEqual(overview, { ...seen.overview, revision: overview?.revision }))
    await saveRevision(tracking, seen, affected);
  progress.note({ xmin: seen.snapshot.xmin, sessions });
  return seen.snapshot;
}

/** Loads a table's entry when the stream first names it. It serves until the next revision. */
export function catalogLookup(progress: PollerProgress): TableLookup {
  const { lease } = progress;
  const loaded = new Map<number, SourceTable>();
  const load = async (oid: number): Promise<SourceTable | undefined> => {
    const table = (await lease.load([oid])).entries.get(oid);
    if (table) return loaded.set(oid, table).get(oid);
    if (lease.overview) await progress.save({}, { overview: { ...lease.overview, damaged: true }, entries: new Map() });
    throw new WalhouseError("STATE_DAMAGED", "Part of the saved catalog was lost, and will be read again");
  };
  return (oid) => loaded.get(oid) ?? (lease.summaries.has(oid) ? load(oid) : undefined);
}
