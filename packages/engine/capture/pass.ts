// One pass of the poller: commit a marker, read the catalog, read the slot up to the marker, and perhaps end the batch.

import { toError } from "../../common/errors.ts";
import type { Session } from "../../postgres/connection/session.ts";
import { emitMarker, readSlot } from "../../postgres/replication/slot.ts";
import { claimSlot } from "../../postgres/replication/slot-owner.ts";
import type { Invocation, Services } from "../extensions.ts";
import type { PollerCheckpoint } from "../stream/checkpoints.ts";
import { epochOf, lsnOf, type Position, positionAt } from "../stream/position.ts";
import { endedCount, parseSnapshot } from "../stream/transactions.ts";
import { openStream } from "./open-stream.ts";
import { type PollerLease, type PollerProgress, SegmentPublisher } from "./progress.ts";
import { admitPublications } from "./publications.ts";
import { readToMarker } from "./read-slot.ts";
import { catalogLookup, trackCatalog } from "./track-catalog.ts";

export interface PassOptions {
  /** Someone waits for it, so it writes a marker whatever it finds, and checks the saved catalog too. */
  requested?: boolean;
  /** Whether a batch that began at this time should end. */
  endsBatch: (releasedAtMs: number) => boolean;
}

interface Opened extends Invocation {
  session: Session;
  progress: PollerProgress;
  publisher: SegmentPublisher;
  /** The checkpoint as the pass found it. */
  first: PollerProgress["checkpoint"];
}

/** Returns whether all that was committed before it is on the queue. */
async function readOnce(opened: Opened, requested: boolean): Promise<boolean> {
  const { services, session, progress, first } = opened;
  const { xmin, position } = progress.checkpoint;
  const marker = await emitMarker(session);
  const snapshot = await trackCatalog(services, session, progress, requested);
  // While the same transaction stays open, each slot call reads the same WAL again.
  const repeating = snapshot.xmin === first.xmin;
  if (repeating && Date.now() < (first.throttledUntilMs ?? 0)) return false;
  await claimSlot(session, services.settings.name, first.deployment ?? "");
  progress.note({ lastMarker: { at: positionAt(epochOf(position), marker.lsn), ended: marker.ended } });
  const { reached, throttleMs } = await readToMarker({ ...opened, tableOf: catalogLookup(progress), snapshot, marker });
  const untilMs =
    repeating && throttleMs > 0
      ? Math.max(Date.now(), progress.checkpoint.throttledUntilMs ?? 0) + throttleMs
      : undefined;
  if (untilMs !== progress.checkpoint.throttledUntilMs) await progress.save({ throttledUntilMs: untilMs });
  if (reached) await admitPublications(progress, xmin);
  return reached;
}

/** The settings and Postgres's counters change with no transaction, so the catalog is read even on a quiet source. */
async function staysQuiet({ services, session, progress, first }: Opened): Promise<boolean> {
  const timeMs = await quietAtMs(services, session, first);
  if (timeMs === undefined) return false;
  await trackCatalog(services, session, progress, false);
  if (progress.checkpoint.revision !== first.revision) return false;
  progress.note({ timeMs });
  return true;
}

async function read(opened: Opened, requested: boolean): Promise<boolean> {
  const { services, progress, first } = opened;
  // A transaction that was too large is not decoded again at once, unless someone waits for the answer.
  if (Date.now() < (first.throttledUntilMs ?? 0) && !requested) {
    const [last] = (await services.state.lastErrors.read(["poller"])).values();
    if (last?.code === "POSTGRES_LIMIT") throw toError(last);
  }
  if (!requested && (await staysQuiet(opened))) return true;
  if (!(await readOnce(opened, requested))) return false;
  // A new revision lies just past the marker. Going past it lets the backfills that it calls for start in this batch.
  return progress.checkpoint.position > progress.checkpoint.revision || readOnce(opened, requested);
}

/** One look at the catalog and the slot, under the poller's lease. */
export function pass(
  invocation: Invocation,
  lease: PollerLease,
  { requested = false, endsBatch }: PassOptions,
): Promise<{ outcome: "reached" | "behind"; position: Position }> {
  const { services } = invocation;
  return services.source.session(async (session) => {
    const progress = await openStream(invocation, session, lease);
    const publisher = new SegmentPublisher(services, progress);
    const reached = await read({ ...invocation, session, progress, publisher, first: progress.checkpoint }, requested);
    // A backfill can neither start nor end until the stream moves on.
    if (endsBatch(progress.checkpoint.releasedAtMs) || ((await services.state.sync.head())?.busy ?? true))
      await publisher.endBatch();
    return { outcome: reached ? "reached" : "behind", position: progress.checkpoint.position };
  });
}

// A marker is itself a write. On a database that is idle, polls would keep each other busy, and its WAL growing.

/** WAL that no transaction wrote, as a vacuum's, is let go of once the slot holds this much. */
const MOST_HELD_BYTES = 32 * 1024 * 1024;

/**
 * The source's clock, if no transaction has ended there since the last marker, and nothing else needs the stream to
 * move. All that is committed is then on the queue already. It only reads.
 */
export async function quietAtMs(
  { state, settings }: Pick<Services, "state" | "settings">,
  session: Session,
  { lastMarker, position, released, extraPublications }: PollerCheckpoint,
): Promise<number | undefined> {
  const awaitsPublication = Object.values(extraPublications).some(({ awaitsXid }) => awaitsXid);
  if (!lastMarker || position < lastMarker.at || awaitsPublication) return undefined;
  const { snapshot, now } = await session.one<{ snapshot: string; now: Date }>(
    "SELECT pg_current_snapshot()::text AS snapshot, now()",
  );
  if (endedCount(parseSnapshot(snapshot)) !== lastMarker.ended) return undefined;
  const slot = await readSlot(session, settings.name);
  if (!slot || slot.lost || slot.expiring || slot.confirmedLsn !== lsnOf(position) || slot.heldBytes > MOST_HELD_BYTES)
    return undefined;
  // A backfill cannot start until the stream moves on, and only a later segment shows that the last one was lost.
  const applied = await state.sync.head();
  const isApplied = applied && !applied.busy && applied.cursor >= released;
  return isApplied || (await state.control.head())?.paused ? now.getTime() : undefined;
}
