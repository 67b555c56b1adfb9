// The life of the publication through which tables with no key are appended.
import type { Obstacle } from "../../core/catalog/catalog.ts";
import { hasCode } from "../../core/errors.ts";
import { qualified } from "../../core/settings/table-names.ts";
import { streamsAppends } from "../../core/stream/checkpoints.ts";
import type { CatalogReading } from "../../postgres/catalog/read-catalog.ts";
import type { Session } from "../../postgres/connection/session.ts";
import { nextXid } from "../../postgres/replication/marker.ts";
import { createPublicationSql, publicationNames } from "../../postgres/replication/publication.ts";
import type { PollerProgress } from "./progress.ts";

/** Returns whether Postgres let this role make it. If not, a DBA must, and `check` says how. */
export async function createAppendPublication(session: Session, pipe: string, version: number): Promise<boolean> {
  try {
    await session.query(createPublicationSql(pipe, "appends", version));
    return true;
  } catch (error) {
    if (!hasCode(error, "POSTGRES_REJECTED")) throw error;
    return false;
  }
}

/** Takes note of a publication that has come or gone. */
export async function noteAppendPublication(
  session: Session,
  progress: PollerProgress,
  { publications: { appends } }: CatalogReading,
): Promise<void> {
  if (appends?.oid === progress.checkpoint.appendPublication?.oid) return;
  await progress.save({ appendPublication: appends && { oid: appends.oid, awaitsXid: await nextXid(session) } });
}

/** For when the slot has reached a marker, before which every transaction below `xmin` had ended. */
export async function admitAppendPublication(progress: PollerProgress, xmin: number): Promise<void> {
  const { oid, awaitsXid = Infinity } = progress.checkpoint.appendPublication ?? {};
  if (oid && awaitsXid < xmin) await progress.save({ appendPublication: { oid } });
}

/** The tables that would be appended are left out for as long as the stream lacks their publication. */
export function withoutUnstreamed(reading: CatalogReading, pipe: string, progress: PollerProgress): CatalogReading {
  if (streamsAppends(progress.checkpoint)) return reading;
  const name = publicationNames(pipe).appends;
  const why: Obstacle = reading.publications.appends
    ? { reason: `publication ${name} is new, and waits for the transactions that are older`, transient: true }
    : { reason: `this role may not create publication ${name}`, fix: "Run what `walhouse check --sql` prints." };
  const waiting = new Set([
    ...reading.tables.filter(({ oid }) => reading.routes.get(oid) === "appends"),
    ...reading.unpublished.filter(({ belongsIn }) => belongsIn === "appends" && !reading.publications.appends),
  ]);
  return {
    ...reading,
    tables: reading.tables.filter((table) => !waiting.has(table)),
    unpublished: reading.unpublished.filter((table) => !waiting.has(table)),
    untracked: reading.untracked?.union(new Set(waiting.values().map(({ oid }) => oid))),
    leftOut: [...reading.leftOut, ...waiting.values().map((table) => ({ table: qualified(table), ...why }))],
  };
}
