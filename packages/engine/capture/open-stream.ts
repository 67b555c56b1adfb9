import { WalhouseError } from "../../common/errors.ts";
import type { Session } from "../../postgres/connection/session.ts";
import { serverFindings } from "../../postgres/preflight.ts";
import { hasSameHistory } from "../../postgres/replication/history.ts";
import { createPublicationSql, publicationNames } from "../../postgres/replication/publication.ts";
import { DATABASE_ID } from "../../postgres/replication/row-filter.ts";
import { createSlot, dropSlot, readSlot, readTimeline } from "../../postgres/replication/slot.ts";
import { claimSlot, requireOwnSlot } from "../../postgres/replication/slot-owner.ts";
import { type Invocation, reportGap, slotCall } from "../services.ts";
import type { PollerCheckpoint } from "../stream/checkpoints.ts";
import { type Break, findBreak, REWOUND, type ServerState } from "../stream/checkpoints.ts";
import { epochOf, ORIGIN, parseLsn, positionAt } from "../stream/position.ts";
import { type PollerLease, PollerProgress } from "./progress.ts";
import { createAppendPublication } from "./publications.ts";

type Server = ServerState & { version: number; appendsOid: number | null };

const SERVER = `SELECT current_setting('server_version_num')::int AS version,
  (SELECT oid FROM pg_publication WHERE pubname = $1) AS "publicationOid",
  (SELECT oid FROM pg_publication WHERE pubname = $2) AS "appendsOid",
  (${DATABASE_ID}) AS database,
  CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_flush_lsn() END AS wal`;

async function readServer(session: Session, name: string): Promise<Server> {
  type Row = Pick<Server, "version" | "publicationOid" | "appendsOid" | "database"> & { wal: string | null };
  const { wal, ...server } = await session.one<Row>(SERVER, [name, publicationNames(name).appends]);
  if (!wal) throw new WalhouseError("POSTGRES_NOT_READY", "This server is a standby. Fix: Use the primary's address");
  return {
    ...server,
    walLsn: parseLsn(wal),
    slot: await readSlot(session, name),
    timeline: await readTimeline(session),
  };
}

async function whyBroken(
  invocation: Invocation,
  checkpoint: PollerCheckpoint,
  server: Server,
): Promise<Break | undefined> {
  const { position, lastCommit } = checkpoint;
  const found = findBreak(checkpoint, server);
  if (found || !lastCommit || !server.slot) return found;
  const same = await hasSameHistory(
    invocation.services.source,
    slotCall(invocation, checkpoint.appendPublication?.oid === server.appendsOid ? checkpoint : undefined),
    server.slot.confirmedLsn,
    position,
    lastCommit,
  );
  return same ? undefined : REWOUND;
}

/** Makes the publications that are missing, and a new slot. Returns the append publication that is older than that slot. */
async function replaceSlot(
  invocation: Invocation,
  session: Session,
  lease: PollerLease,
  server: Server,
  deployment: string,
): Promise<number | null> {
  const { source, settings } = invocation.services;
  const { name } = settings;
  const [obstacle] = (await serverFindings(session, name)).filter((finding) => finding.level === "error");
  if (obstacle) throw new WalhouseError("POSTGRES_NOT_READY", `${obstacle.message}. Fix: ${obstacle.fix}`);
  // The check of its history may have moved it.
  const slot = await readSlot(session, name);
  if (slot && !slot.lost) await requireOwnSlot(source, slotCall(invocation), deployment);
  // What was read above may be stale by now. Only the lease's holder may drop a slot on the strength of it.
  await lease.confirm();
  if (!server.publicationOid) await session.query(createPublicationSql(name, "main", server.version));
  if (!server.appendsOid && settings.keyless === "replicate")
    await createAppendPublication(session, name, server.version);
  const { appendsOid } = await readServer(session, name);
  // A slot cannot decode from before its publication existed, so none is kept.
  if (slot) await dropSlot(session, name, slot);
  await createSlot(session, name, server.version, invocation.services.tuning.slotWaitMs);
  await claimSlot(session, name, deployment);
  return appendsOid;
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
  const deployment = old?.deployment ?? services.stores.deployment;
  const server = await readServer(session, services.settings.name);
  const { database, timeline } = server;
  const broken = old && (await whyBroken(invocation, old, server));
  // The stream can carry on without the catalog. The next reading proves no table's history, which refreshes them all.
  if (old && old.revision !== ORIGIN && !lease.overview) reportGap(services, "the saved catalog was lost");
  const identity = old?.identity ?? { database, rewoundIn: 0 };
  if (old && !broken) return new PollerProgress(lease, { ...old, timeline, identity, deployment });

  const applied = await services.state.sync.head();
  const gap = broken?.cause ?? (server.slot || applied ? "the poller's state was lost" : undefined);
  const appendsOid = await replaceSlot(invocation, session, lease, server, deployment);
  const { slot, publicationOid } = await readServer(session, services.settings.name);
  const epochs = [old?.position, applied?.cursor].map((position) => epochOf(position ?? ORIGIN) + 1);
  const epoch = Math.max(Math.floor(Date.now() / 1000), ...epochs);
  const origin = positionAt(epoch, slot?.confirmedLsn ?? 0n);
  const progress = new PollerProgress(lease, {
    origin,
    gap,
    publicationOid: publicationOid ?? 0,
    appendPublication: appendsOid ? { oid: appendsOid } : undefined,
    timeline,
    identity: broken?.rewound ? { database, rewoundIn: epoch } : identity,
    deployment,
    position: origin,
    timeMs: Date.now(),
    sent: origin,
    released: origin,
    releasedAtMs: 0,
    waiting: 0,
    revision: old?.revision ?? ORIGIN,
    xmin: old?.xmin ?? 0,
  });
  await progress.save({});
  if (gap) reportGap(services, gap);
  return progress;
}
