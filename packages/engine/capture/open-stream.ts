// The start of every pass: does the slot carry on from the checkpoint? If not, a new slot and a new epoch begin.

import { WalhouseError } from "../../common/errors.ts";
import { publicationsFor } from "../../postgres/catalog/route.ts";
import type { Session } from "../../postgres/connection/session.ts";
import { serverFindings } from "../../postgres/preflight.ts";
import { hasSameHistory } from "../../postgres/replication/decoding.ts";
import {
  createPublicationSql,
  EXTRA_PUBLICATIONS,
  type PublicationKind,
  publicationNames,
} from "../../postgres/replication/publication.ts";
import { DATABASE_ID } from "../../postgres/replication/row-filter.ts";
import { createSlot, dropSlot, readSlot, readTimeline, type Slot, slotName } from "../../postgres/replication/slot.ts";
import { claimSlot, requireOwnSlot } from "../../postgres/replication/slot-owner.ts";
import type { Stores } from "../../state/stores.ts";
import type { Invocation, Services } from "../extensions.ts";
import { reportGap } from "../resources.ts";
import type { PollerCheckpoint } from "../stream/checkpoints.ts";
import { type Break, findBreak, REWOUND, type ServerState } from "../stream/continuity.ts";
import { epochOf, lsnOf, ORIGIN, parseLsn, positionAt } from "../stream/position.ts";
import { type PollerLease, PollerProgress } from "./progress.ts";
import { slotCall, tryToCreate } from "./publications.ts";

type ExtraOids = Partial<Record<PublicationKind, number>>;
type Found = ServerState & { version: number; startedAt: string; extraOids: ExtraOids };

const SERVER = `SELECT current_setting('server_version_num')::int AS version,
  (SELECT coalesce(json_object_agg(pubname, oid::int8), '{}') FROM pg_publication WHERE pubname = ANY($1)) AS oids,
  (${DATABASE_ID}) AS database, extract(epoch FROM pg_postmaster_start_time())::text AS "startedAt",
  CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_flush_lsn() END AS wal`;

async function lookAtServer(session: Session, pipe: string): Promise<Found> {
  type Row = Pick<Found, "version" | "database" | "startedAt"> & { oids: Record<string, number>; wal: string | null };
  const names = publicationNames(pipe);
  const { wal, oids, ...server } = await session.one<Row>(SERVER, [Object.values(names)]);
  if (!wal) throw new WalhouseError("POSTGRES_NOT_READY", "This server is a standby. Fix: Use the primary's address");
  const oidOf = (kind: PublicationKind): number | undefined =>
    Object.hasOwn(oids, names[kind]) ? oids[names[kind]] : undefined;
  return {
    ...server,
    publicationOid: oidOf("main") ?? null,
    extraOids: Object.fromEntries(EXTRA_PUBLICATIONS.flatMap((kind) => (oidOf(kind) ? [[kind, oidOf(kind)]] : []))),
    walLsn: parseLsn(wal),
    slot: await readSlot(session, pipe),
    timeline: await readTimeline(session),
  };
}

async function whyBroken(
  invocation: Invocation,
  checkpoint: PollerCheckpoint,
  server: Found,
): Promise<Break | undefined> {
  const { position, lastCommit, extraPublications } = checkpoint;
  const found = findBreak(checkpoint, server);
  if (found || !lastCommit || !server.slot) return found;
  const publicationsStand = EXTRA_PUBLICATIONS.every((kind) => extraPublications[kind]?.oid === server.extraOids[kind]);
  const call = slotCall(invocation, publicationsStand ? checkpoint : undefined);
  const same = await hasSameHistory(invocation.services.source, call, server.slot.confirmedLsn, position, lastCommit);
  return same ? undefined : REWOUND;
}

/**
 * Makes the publications that are missing, and a new slot. It returns the extra publications that are older than that
 * slot, and whether this deployment had read the old slot further than its state knows.
 */
async function replaceSlot(
  invocation: Invocation,
  session: Session,
  lease: PollerLease,
  server: Found,
): Promise<{ extraOids: ExtraOids; wasAhead: boolean }> {
  const { source, settings, stores, extensions, tuning } = invocation.services;
  const { name } = settings;
  const [obstacle] = (await serverFindings(session, name)).filter((finding) => finding.level === "error");
  if (obstacle) throw new WalhouseError("POSTGRES_NOT_READY", `${obstacle.message}. Fix: ${obstacle.fix}`);
  // The check of its history may have moved it.
  const slot = await readSlot(session, name);
  const isOurs =
    slot && !slot.lost && (await requireOwnSlot(source, slotCall(invocation), namesOnSlot(stores, lease.head, slot)));
  const isAhead = lease.head && server.slot && server.slot.confirmedLsn > lsnOf(lease.head.position);
  // What was read above may be stale by now. Only the lease's holder may drop a slot on the strength of it.
  await lease.confirm();
  if (!server.publicationOid) await session.define(createPublicationSql(name, "main", server.version));
  for (const kind of publicationsFor(extensions.modes, settings))
    if (kind !== "main" && !server.extraOids[kind]) await tryToCreate(session, name, kind, server.version);
  const { extraOids } = await lookAtServer(session, name);
  // A slot cannot decode from before its publication existed, so none is kept.
  if (slot) await dropSlot(session, name, slot);
  await createSlot(session, name, server.version, tuning.slotWaitMs);
  await claimSlot(session, name, stores.deployment);
  return { extraOids, wasAhead: Boolean(isOurs && isAhead) };
}

/**
 * The names under which this state may have claimed the slot. One that has moved goes by its earlier name too, unless
 * the slot has been read since: then it is a copy, and the original is at work.
 */
export function namesOnSlot({ deployment }: Stores, checkpoint: PollerCheckpoint | undefined, slot: Slot): string[] {
  const isUnread = checkpoint?.deployment !== undefined && slot.confirmedLsn <= lsnOf(checkpoint.position);
  return isUnread ? [deployment, checkpoint.deployment as string] : [deployment];
}

/** Two copies of one state would each take the other's reads for a gap, and copy every table again and again. */
export function refuseCopiedState(
  { stores, settings }: Pick<Services, "stores" | "settings">,
  { deployment }: PollerCheckpoint,
): void {
  if (deployment === undefined || deployment === stores.deployment || !stores.isElsewhere?.(deployment)) return;
  throw new WalhouseError(
    "SLOT_TAKEN",
    `Slot ${slotName(settings.name)} is read by ${deployment}, of which this state is a copy. Remove that one if this is to replace it`,
  );
}

/**
 * Returns a checkpoint from which the slot can carry on. The first time, and after a gap, it makes a new slot and
 * begins an epoch. Batch-sync then finds that the segments do not chain, and refreshes every table.
 */
export async function openStream(
  invocation: Invocation,
  session: Session,
  lease: PollerLease,
): Promise<PollerProgress> {
  const { services } = invocation;
  const old = lease.head;
  const { deployment } = services.stores;
  const server = await lookAtServer(session, services.settings.name);
  if (old && server.slot) refuseCopiedState(services, old);
  const { database, timeline, startedAt } = server;
  const broken = old && (await whyBroken(invocation, old, server));
  // The stream can carry on without the catalog. The next snapshot proves no table's history, which refreshes them all.
  if (old && old.revision !== ORIGIN && !lease.overview) await reportGap(services, "the saved catalog was lost");
  const identity = old?.identity ?? { database, rewoundIn: 0 };
  if (old && !broken) {
    const restarted = old.startedAt !== undefined && old.startedAt !== startedAt;
    // A doubt that batch-sync has yet to see must not give way to a later one, which would hide what lies between.
    const isOpen =
      restarted && old.doubt && old.doubt.at !== (await services.state.sync.read()).overview?.doubtSettledAt;
    const doubt = restarted && !isOpen ? { at: old.position, certain: false } : old.doubt;
    return new PollerProgress(lease, { ...old, timeline, identity, deployment, startedAt, doubt });
  }

  const applied = await services.state.sync.head();
  const gap = broken?.cause ?? (server.slot || applied ? "the poller's state was lost" : undefined);
  const { extraOids, wasAhead } = await replaceSlot(invocation, session, lease, server);
  const { slot, publicationOid } = await lookAtServer(session, services.settings.name);
  const epochs = [old?.position, applied?.cursor].map((position) => epochOf(position ?? ORIGIN) + 1);
  const epoch = Math.max(Math.floor(Date.now() / 1000), ...epochs);
  const origin = positionAt(epoch, slot?.confirmedLsn ?? 0n);
  const progress = new PollerProgress(lease, {
    origin,
    gap,
    publicationOid: publicationOid ?? 0,
    extraPublications: Object.fromEntries(Object.entries(extraOids).map(([kind, oid]) => [kind, { oid }])),
    timeline,
    identity: broken?.rewound ? { database, rewoundIn: epoch } : identity,
    deployment,
    startedAt,
    doubt: wasAhead ? { at: origin, certain: true } : old?.doubt,
    position: origin,
    timeMs: Date.now(),
    committedAtUs: old?.committedAtUs,
    sent: origin,
    released: origin,
    releasedAtMs: 0,
    waiting: 0,
    revision: old?.revision ?? ORIGIN,
    xmin: old?.xmin ?? 0,
  });
  await progress.save({});
  if (gap) await reportGap(services, gap);
  return progress;
}
