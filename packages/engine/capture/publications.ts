import { hasCode, type Problem } from "../../common/errors.ts";
import { publicationChanges } from "../../postgres/catalog/membership.ts";
import type { PublishedCatalog } from "../../postgres/catalog/read-catalog.ts";
import type { LockBudget } from "../../postgres/connection/lock-budget.ts";
import type { Session } from "../../postgres/connection/session.ts";
import { nextXid } from "../../postgres/replication/marker.ts";
import { createPublicationSql, publicationNames, requireUsable } from "../../postgres/replication/publication.ts";
import { qualified } from "../../settings/table-names.ts";
import type { Obstacle } from "../catalog/catalog.ts";
import type { Services } from "../services.ts";
import { streamsAppends } from "../stream/checkpoints.ts";
import type { PollerLease, PollerProgress } from "./progress.ts";

/** Returns the refusals, or undefined if there was nothing to try. */
export async function maintainPublications(
  { settings, telemetry }: Services,
  locks: LockBudget,
  lease: PollerLease,
  reading: PublishedCatalog,
): Promise<Map<string, Problem> | undefined> {
  requireUsable(reading.publications.main, settings.name);
  const changes = publicationChanges(reading, lease.overview?.filtered ?? []);
  if (changes.length === 0) return undefined;
  await lease.confirm();
  const refusals = new Map<string, Problem>();
  for (const { table, sql } of changes) {
    try {
      await locks.session((session) => session.query(sql));
    } catch (error) {
      if (!hasCode(error, "POSTGRES_BUSY", "POSTGRES_REJECTED")) throw error;
      refusals.set(qualified(table), error);
      telemetry.log("warn", `The publication could not be changed yet: ${error.message}`, { table: qualified(table) });
    }
  }
  return refusals;
}

// The life of the publication through which tables with no key are appended.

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
  { publications: { appends } }: PublishedCatalog,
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
export function withoutUnstreamed(reading: PublishedCatalog, pipe: string, progress: PollerProgress): PublishedCatalog {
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
