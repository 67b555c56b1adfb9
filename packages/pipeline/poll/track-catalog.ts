import { isDeepStrictEqual } from "node:util";
import type { SourceTable } from "../../core/catalog/catalog.ts";
import { affectedTables, observe, type Reading, rewrittenLeaves } from "../../core/catalog/observe.ts";
import { WalhouseError } from "../../core/errors.ts";
import { isPattern, parseTableName, qualified } from "../../core/settings/table-names.ts";
import { epochOf, positionAt } from "../../core/stream/position.ts";
import { readCatalog } from "../../postgres/catalog/read-catalog.ts";
import type { Session } from "../../postgres/connection/session.ts";
import type { TableLookup } from "../../postgres/replication/segment-builder.ts";
import { emitMarker, nextXid } from "../../postgres/replication/slot.ts";
import type { Snapshot } from "../../postgres/replication/snapshot.ts";
import { hasRowsBefore } from "../../postgres/scan/tables.ts";
import { reportGap } from "../gap.ts";
import type { Runtime } from "../runtime.ts";
import { leftOutOf, maintainPublication } from "./maintain-publication.ts";
import type { PollerProgress } from "./progress.ts";

async function takeReading(
  runtime: Runtime,
  session: Session,
  { lease }: PollerProgress,
): Promise<Reading & { snapshot: Snapshot }> {
  const { settings } = runtime;
  let read = await readCatalog(session, settings);
  if (await maintainPublication(runtime, session, lease, read)) read = await readCatalog(session, settings);
  const missing = read.unmatched
    .filter((entry) => !isPattern(entry))
    .map((entry) => ({
      table: qualified(parseTableName(entry)),
      reason: "there is no such table",
      fix: "Create it, or correct `tables`.",
    }));
  return { tables: read.tables, leftOut: [...leftOutOf(read, settings.name), ...missing], snapshot: read.snapshot };
}

/** Saves a new revision of the `affected` tables. An entry that is lost starts over, which refreshes its table. */
async function saveRevision(
  runtime: Runtime,
  session: Session,
  progress: PollerProgress,
  whole: Reading,
  affected: Set<number>,
): Promise<void> {
  const { lease } = progress;
  const { position, xmin } = progress.checkpoint;
  // A marker is flushed, so no crash of Postgres can make a later revision lower than this one.
  const revision = positionAt(epochOf(position), (await emitMarker(session)).lsn);
  const xid = await nextXid(session);
  const { entries: before, lost } = await lease.load(affected);
  if (lost.length > 0) reportGap(runtime, "part of the saved catalog was lost");
  const previous = [...before.values()];
  const reading = { tables: whole.tables.filter((table) => affected.has(table.oid)), leftOut: whole.leftOut };
  const replaced = new Set<number>();
  for (const oid of rewrittenLeaves(previous, reading.tables))
    if (!(await hasRowsBefore(runtime.source, oid, xmin))) replaced.add(oid);

  const known = new Set(lease.overview?.leftOut.map((entry) => entry.table));
  for (const { table, reason } of reading.leftOut)
    if (!known.has(table)) runtime.telemetry.log("warn", `Left out: ${reason}`, { table });
  const entries = new Map<number, SourceTable | undefined>([...affected].map((oid) => [oid, undefined]));
  for (const table of observe(previous, reading, runtime.settings, { revision, xid, position, replaced })) {
    if (table === before.get(table.oid)) entries.delete(table.oid);
    else entries.set(table.oid, table);
  }
  await progress.save({ revision }, { overview: { revision, leftOut: reading.leftOut, damaged: false }, entries });
}

/**
 * Reads the catalog and saves any change before a segment can refer to it. The saved catalog then accounts for every
 * transaction that the returned snapshot sees. With `thorough`, it also checks that no entry is lost.
 */
export async function trackCatalog(
  runtime: Runtime,
  session: Session,
  progress: PollerProgress,
  thorough: boolean,
): Promise<Snapshot> {
  const { lease } = progress;
  const reading = await takeReading(runtime, session, progress);
  const affected = affectedTables(lease.summaries, reading.tables, runtime.settings);
  if (thorough || lease.overview?.damaged)
    for (const oid of (await lease.load(lease.summaries.keys())).lost) affected.add(oid);
  if (affected.size > 0 || lease.overview?.damaged || !isDeepStrictEqual(lease.overview?.leftOut, reading.leftOut))
    await saveRevision(runtime, session, progress, reading, affected);
  progress.note({ xmin: reading.snapshot.xmin });
  return reading.snapshot;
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
