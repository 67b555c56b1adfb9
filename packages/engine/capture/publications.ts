// The poller keeps each table in the publication that its mode asks for. The main one is made before the slot. An extra
// one may be made when a table first needs it, and joins the stream only later.

import { hasCode, type Problem } from "../../common/errors.ts";
import { publicationChanges } from "../../postgres/catalog/membership.ts";
import type { PublishedCatalog } from "../../postgres/catalog/read-catalog.ts";
import type { Session } from "../../postgres/connection/session.ts";
import type { LockBudget } from "../../postgres/connection/source.ts";
import type { SlotCall } from "../../postgres/replication/decoding.ts";
import {
  createPublicationSql,
  EXTRA_PUBLICATIONS,
  type PublicationKind,
  type Publications,
  publicationNames,
  requireUsable,
} from "../../postgres/replication/publication.ts";
import { nextXid } from "../../postgres/replication/slot.ts";
import { qualified } from "../../settings/table-names.ts";
import { leaveOut, type Obstacle } from "../catalog/catalog.ts";
import type { Invocation, Services } from "../extensions.ts";
import type { PollerCheckpoint } from "../stream/checkpoints.ts";
import type { PollerLease, PollerProgress } from "./progress.ts";

/** Returns the refusals, or undefined if there was nothing to try. */
export async function maintainPublications(
  { settings, telemetry }: Pick<Services, "settings" | "telemetry">,
  locks: LockBudget,
  lease: PollerLease,
  catalog: PublishedCatalog,
  filtered: string[],
): Promise<Map<string, Problem> | undefined> {
  requireUsable(catalog.publications.main, settings.name);
  const changes = publicationChanges(catalog, filtered);
  if (changes.length === 0) return undefined;
  await lease.confirm();
  const refusals = new Map<string, Problem>();
  for (const { table, sql } of changes) {
    try {
      await locks.session((session) => session.define(sql));
    } catch (error) {
      if (!hasCode(error, "POSTGRES_BUSY", "POSTGRES_REJECTED")) throw error;
      refusals.set(qualified(table), error);
      telemetry.log("warn", `The publication could not be changed yet: ${error.message}`, { table: qualified(table) });
    }
  }
  return refusals;
}

/** Returns whether Postgres let this role make it. If not, a DBA must, and `check` says how. */
export async function tryToCreate(
  session: Session,
  pipe: string,
  kind: PublicationKind,
  version: number,
): Promise<boolean> {
  try {
    await session.define(createPublicationSql(pipe, kind, version));
    return true;
  } catch (error) {
    if (!hasCode(error, "POSTGRES_REJECTED")) throw error;
    return false;
  }
}

/** Takes note of the extra publications that have come or gone. */
export async function notePublications(session: Session, progress: PollerProgress, found: Publications): Promise<void> {
  for (const kind of EXTRA_PUBLICATIONS) {
    const { [kind]: known, ...others } = progress.checkpoint.extraPublications;
    const oid = found[kind]?.oid;
    if (oid === known?.oid) continue;
    await progress.save({
      extraPublications: oid ? { ...others, [kind]: { oid, awaitsXid: await nextXid(session) } } : others,
    });
  }
}

/** For when the slot has reached a marker, before which every transaction below `xmin` had ended. */
export async function admitPublications(progress: PollerProgress, xmin: number): Promise<void> {
  for (const [kind, { oid, awaitsXid = Infinity }] of Object.entries(progress.checkpoint.extraPublications))
    if (awaitsXid < xmin)
      await progress.save({ extraPublications: { ...progress.checkpoint.extraPublications, [kind]: { oid } } });
}

/** The extra publications that a slot call may name. */
const streamedPublications = ({ extraPublications }: PollerCheckpoint): PublicationKind[] =>
  EXTRA_PUBLICATIONS.filter((kind) => extraPublications[kind] && extraPublications[kind].awaitsXid === undefined);

/** A large transaction cannot be decoded in parts, so a slot call may run until shortly before the function must end. */
export const slotCall = ({ services, timeLeftMs }: Invocation, checkpoint?: PollerCheckpoint): SlotCall => ({
  pipe: services.settings.name,
  extraPublications: checkpoint && streamedPublications(checkpoint),
  timeoutMs: Math.max(timeLeftMs(), 0) + services.tuning.marginMs / 3,
});

function withoutTablesOf(catalog: PublishedCatalog, kind: PublicationKind, name: string): PublishedCatalog {
  const why: Obstacle = catalog.publications[kind]
    ? { reason: `publication ${name} is new, and waits for the transactions that are older`, transient: true }
    : { reason: `this role may not create publication ${name}`, fix: "Run what `walhouse check --sql` prints." };
  const waiting = new Set([
    ...catalog.tables.filter(({ oid }) => catalog.routes.get(oid) === kind),
    ...catalog.unpublished.filter(({ belongsIn }) => belongsIn === kind && !catalog.publications[kind]),
  ]);
  return {
    ...catalog,
    tables: catalog.tables.filter((table) => !waiting.has(table)),
    unpublished: catalog.unpublished.filter((table) => !waiting.has(table)),
    untracked: catalog.untracked?.union(new Set(waiting.values().map(({ oid }) => oid))),
    leftOut: [...catalog.leftOut, ...waiting.values().map((table) => leaveOut(table, { ...why, unpublished: true }))],
  };
}

/** A table is left out for as long as the stream lacks its publication. */
export const withoutUnstreamed = (
  catalog: PublishedCatalog,
  pipe: string,
  checkpoint: PollerCheckpoint,
): PublishedCatalog =>
  EXTRA_PUBLICATIONS.filter((kind) => !streamedPublications(checkpoint).includes(kind)).reduce(
    (rest, kind) => withoutTablesOf(rest, kind, publicationNames(pipe)[kind]),
    catalog,
  );
