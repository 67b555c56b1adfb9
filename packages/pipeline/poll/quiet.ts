// A marker is itself a write. On a database that is idle, polls would keep each other busy, and its WAL growing.
import type { PollerCheckpoint } from "../../core/stream/checkpoints.ts";
import { lsnOf } from "../../core/stream/position.ts";
import { endedCount, parseSnapshot } from "../../core/stream/snapshot.ts";
import type { Session } from "../../postgres/connection/session.ts";
import { readSlot } from "../../postgres/replication/slot.ts";
import type { Runtime } from "../runtime.ts";

/** WAL that no transaction wrote, as a vacuum's, is let go of once the slot holds this much. */
const MOST_HELD_BYTES = 32 * 1024 * 1024;

/**
 * The source's clock, if no transaction has ended there since the last marker, and nothing else needs the stream to
 * move. All that is committed is then on the queue already. It only reads.
 */
export async function quietAtMs(
  { state, settings }: Runtime,
  session: Session,
  { lastMarker, position, released, appendPublication }: PollerCheckpoint,
): Promise<number | undefined> {
  if (!lastMarker || position < lastMarker.at || appendPublication?.awaitsXid) return undefined;
  const { snapshot, now } = await session.one<{ snapshot: string; now: Date }>(
    "SELECT pg_current_snapshot()::text AS snapshot, now()",
  );
  if (endedCount(parseSnapshot(snapshot)) !== lastMarker.ended) return undefined;
  const slot = await readSlot(session, settings.name);
  if (!slot || slot.lost || slot.confirmedLsn !== lsnOf(position) || slot.heldBytes > MOST_HELD_BYTES) return undefined;
  // A copy cannot start until the stream moves on, and only a later segment shows that the last one was lost.
  const applied = await state.sync.head();
  const isApplied = applied && !applied.busy && applied.cursor >= released;
  return isApplied || (await state.control.head())?.paused ? now.getTime() : undefined;
}
