import { WalhouseError } from "../../core/errors.ts";
import { epochOf, type Position, positionAt } from "../../core/stream/position.ts";
import type { Session } from "../../postgres/connection/session.ts";
import { emitMarker } from "../../postgres/replication/marker.ts";
import { claimSlot } from "../../postgres/replication/slot-owner.ts";
import type { Invocation } from "../runtime.ts";
import { admitAppendPublication } from "./append-publication.ts";
import { catalogLookup } from "./catalog-lookup.ts";
import { openStream } from "./open-stream.ts";
import type { PollerLease, PollerProgress } from "./progress.ts";
import { quietAtMs } from "./quiet.ts";
import { readToMarker } from "./read-slot.ts";
import { SegmentPublisher } from "./segment-publisher.ts";
import { trackCatalog } from "./track-catalog.ts";

export interface PassOptions {
  /** Someone waits for it, so it writes a marker whatever it finds, and checks the saved catalog too. */
  flush: boolean;
  /** Whether a batch that began at this time should end. */
  isBatchDue: (releasedAtMs: number) => boolean;
}

interface Opened extends Invocation {
  session: Session;
  progress: PollerProgress;
  publisher: SegmentPublisher;
  /** The checkpoint as the pass found it. */
  first: PollerProgress["checkpoint"];
}

/** Returns whether all that was committed before it is on the queue. */
async function readOnce(opened: Opened, flush: boolean): Promise<boolean> {
  const { runtime, session, progress, first } = opened;
  const { xmin, position } = progress.checkpoint;
  const marker = await emitMarker(session);
  const snapshot = await trackCatalog(runtime, session, progress, flush);
  // While the same transaction stays open, each slot call reads the same WAL again.
  const repeating = snapshot.xmin === first.xmin;
  if (repeating && Date.now() < (first.restUntilMs ?? 0)) return false;
  await claimSlot(session, runtime.settings.name, first.deployment ?? "");
  progress.note({ lastMarker: { at: positionAt(epochOf(position), marker.lsn), ended: marker.ended } });
  const { reached, restMs } = await readToMarker({ ...opened, tableOf: catalogLookup(progress), snapshot, marker });
  const rest =
    repeating && restMs > 0 ? Math.max(Date.now(), progress.checkpoint.restUntilMs ?? 0) + restMs : undefined;
  if (rest !== progress.checkpoint.restUntilMs) await progress.save({ restUntilMs: rest });
  if (reached) await admitAppendPublication(progress, xmin);
  return reached;
}

/** The settings and Postgres's counters change with no transaction, so the catalog is read even on a quiet source. */
async function staysQuiet({ runtime, session, progress, first }: Opened): Promise<boolean> {
  const timeMs = await quietAtMs(runtime, session, first);
  if (timeMs === undefined) return false;
  await trackCatalog(runtime, session, progress, false);
  if (progress.checkpoint.revision !== first.revision) return false;
  progress.note({ timeMs });
  return true;
}

async function read(opened: Opened, flush: boolean): Promise<boolean> {
  const { runtime, progress, first } = opened;
  // A transaction that was too large is not decoded again at once, unless someone waits for the answer.
  if (Date.now() < (first.restUntilMs ?? 0) && !flush) {
    const [last] = (await runtime.state.lastErrors.read(["poller"])).values();
    if (last?.code === "POSTGRES_LIMIT") throw new WalhouseError(last.code, last.message);
  }
  if (!flush && (await staysQuiet(opened))) return true;
  if (!(await readOnce(opened, flush))) return false;
  // A new revision lies just past the marker. Going past it lets the copies that it calls for start in this batch.
  return progress.checkpoint.position > progress.checkpoint.revision || readOnce(opened, flush);
}

/** One look at the catalog and the slot, under the poller's lease. */
export function pass(
  invocation: Invocation,
  lease: PollerLease,
  { flush, isBatchDue }: PassOptions,
): Promise<{ outcome: "reached" | "behind"; position: Position }> {
  const { runtime } = invocation;
  return runtime.source.session(async (session) => {
    const progress = await openStream(invocation, session, lease);
    const publisher = new SegmentPublisher(runtime, progress);
    const reached = await read({ ...invocation, session, progress, publisher, first: progress.checkpoint }, flush);
    // A copy can neither start nor end until the stream moves on.
    if (flush || isBatchDue(progress.checkpoint.releasedAtMs) || ((await runtime.state.sync.head())?.busy ?? true))
      await publisher.endBatch();
    return { outcome: reached ? "reached" : "behind", position: progress.checkpoint.position };
  });
}
