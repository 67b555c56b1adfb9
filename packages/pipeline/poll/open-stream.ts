import { WalhouseError } from "../../core/errors.ts";
import type { PollerCheckpoint, Timeline } from "../../core/stream/checkpoints.ts";
import { epochOf, lsnOf, ORIGIN, positionAt } from "../../core/stream/position.ts";
import type { Session } from "../../postgres/connection/session.ts";
import { serverFindings } from "../../postgres/preflight.ts";
import { createPublicationSql } from "../../postgres/replication/publication.ts";
import { createSlot, dropSlot, readSlot, readTimeline, type Slot } from "../../postgres/replication/slot.ts";
import { reportGap } from "../gap.ts";
import type { Runtime } from "../runtime.ts";
import { type PollerLease, PollerProgress } from "./progress.ts";

interface Server {
  version: number;
  publicationOid: number | null;
  walBytes: string;
}

const SERVER = `SELECT current_setting('server_version_num')::int AS version,
  (SELECT oid FROM pg_publication WHERE pubname = $1) AS "publicationOid",
  CASE WHEN pg_is_in_recovery() THEN '0' ELSE pg_current_wal_insert_lsn() - '0/0' END::text AS "walBytes"`;

/** Why the slot cannot carry on from where the stream stopped, if it cannot. */
function whyBroken(
  checkpoint: PollerCheckpoint,
  slot: Slot | undefined,
  server: Server,
  timeline: Timeline | undefined,
): string | undefined {
  if (!slot) return "the replication slot was dropped";
  if (slot.lost) return "Postgres invalidated the replication slot";
  if (server.publicationOid !== checkpoint.publicationOid) return "the publication was dropped";
  if (slot.confirmedLsn > lsnOf(checkpoint.position))
    return "the replication slot was made again, or another client read it";
  if (timeline && checkpoint.timeline && timeline.id !== checkpoint.timeline.id && !checkpoint.timeline.guarded)
    return "a standby took over, and may lack changes that were read (synchronized_standby_slots prevents that)";
  return BigInt(server.walBytes) < lsnOf(checkpoint.position)
    ? "the database went back to an earlier point"
    : undefined;
}

/**
 * Returns a checkpoint from which the slot can carry on. The first time, and after a gap, it makes the publication and a new
 * slot and begins an epoch. Batch-sync then finds that the segments do not chain, and refreshes every table.
 */
export async function openStream(runtime: Runtime, session: Session, lease: PollerLease): Promise<PollerProgress> {
  const { name } = runtime.settings;
  const old = lease.head;
  let server = await session.one<Server>(SERVER, [name]);
  const slot = server.walBytes === "0" ? undefined : await readSlot(session, name);
  const timeline = await readTimeline(session);
  const broken = old && whyBroken(old, slot, server, timeline);
  // The stream can carry on without the catalog. The next reading proves no table's history, which refreshes them all.
  if (old && old.revision !== ORIGIN && !lease.overview) reportGap(runtime, "the saved catalog was lost");
  if (old && !broken) return new PollerProgress(lease, { ...old, timeline });

  const [obstacle] = (await serverFindings(session, name)).filter((finding) => finding.level === "error");
  if (obstacle) throw new WalhouseError("POSTGRES_NOT_READY", `${obstacle.message}. Fix: ${obstacle.fix}`);
  const applied = await runtime.state.sync.head();
  const gap = broken ?? (slot || applied ? "the poller's state was lost" : undefined);
  // What was read above may be stale by now. Only the lease's holder may drop a slot on the strength of it.
  await lease.confirm();
  if (!server.publicationOid) await session.query(createPublicationSql(name, server.version));
  // A slot cannot decode from before its publication existed, so none is kept.
  if (slot) await dropSlot(session, name, slot);
  await createSlot(session, name, server.version);
  server = await session.one<Server>(SERVER, [name]);

  const epochs = [old?.position, applied?.cursor].map((position) => epochOf(position ?? ORIGIN) + 1);
  const origin = positionAt(
    Math.max(Math.floor(Date.now() / 1000), ...epochs),
    (await readSlot(session, name))?.confirmedLsn ?? 0n,
  );
  const checkpoint: PollerCheckpoint = {
    origin,
    gap,
    publicationOid: server.publicationOid ?? 0,
    timeline,
    position: origin,
    timeMs: Date.now(),
    sent: origin,
    released: origin,
    releasedAtMs: 0,
    waiting: 0,
    revision: old?.revision ?? ORIGIN,
    xmin: old?.xmin ?? 0,
  };
  await lease.save(checkpoint);
  if (gap) reportGap(runtime, gap);
  return new PollerProgress(lease, checkpoint);
}
