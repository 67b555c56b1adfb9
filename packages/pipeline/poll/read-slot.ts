import { hasCode, WalhouseError } from "../../core/errors.ts";
import { epochOf, latest, lsnOf, positionAt } from "../../core/stream/position.ts";
import type { Session } from "../../postgres/connection/session.ts";
import { SegmentBuilder, type TableLookup } from "../../postgres/replication/segment-builder.ts";
import { advance, dropSlot, peek, readSlot } from "../../postgres/replication/slot.ts";
import type { Snapshot } from "../../postgres/replication/snapshot.ts";
import type { Invocation } from "../runtime.ts";
import type { PollerProgress } from "./progress.ts";
import type { SegmentPublisher } from "./segment-publisher.ts";

export interface Pass extends Invocation {
  session: Session;
  progress: PollerProgress;
  publisher: SegmentPublisher;
  tableOf: TableLookup;
  snapshot: Snapshot;
  marker: { lsn: bigint; timeMs: number };
}

const LARGEST_WINDOW_BYTES = 4 * 1024 ** 3;

/** A large transaction cannot be decoded in parts, so a slot call may run until shortly before the function must end. */
const slotCallMs = ({ runtime, timeLeftMs }: Pass): number => Math.max(timeLeftMs(), 0) + runtime.tuning.marginMs / 3;

/** Each call reads the WAL again from the slot's restart point. A window twice as wide keeps the total linear. */
async function nextStop({ runtime, session, progress, marker }: Pass): Promise<bigint> {
  const from = lsnOf(progress.checkpoint.position);
  const slot = await readSlot(session, runtime.settings.name);
  if (!slot || slot.confirmedLsn > from)
    throw new WalhouseError("POSTGRES_BUSY", "The slot changed while it was being read");
  const reread = Number(from - slot.restartLsn);
  const width = Math.max(runtime.tuning.windowBytes, Math.min(2 * reread, LARGEST_WINDOW_BYTES));
  return marker.lsn - from > width * 1.25 ? from + BigInt(width) : marker.lsn;
}

/** Queues every transaction that commits before `uptoLsn`. Returns false if it had to stop short. */
async function readWindow(pass: Pass, uptoLsn: bigint): Promise<boolean> {
  const { runtime, progress, publisher, marker } = pass;
  const { settings, tuning } = runtime;
  const builder = new SegmentBuilder(pass.tableOf, pass.snapshot, progress.checkpoint.position);
  let late = false;
  try {
    await peek(runtime.source, { pipe: settings.name, uptoLsn, timeoutMs: slotCallMs(pass) }, (bytes, start, end) => {
      if (late) return undefined;
      const loading = builder.accept(bytes, start, end);
      if (loading) return loading;
      if (builder.bytes < tuning.segmentBytes && (builder.changes < settings.batchSize || builder.inTransaction))
        return undefined;
      late = pass.timeLeftMs() < 0;
      return publisher.publish(builder.cut());
    });
  } catch (error) {
    await publisher.idle();
    throw error;
  }
  const whole = !late && !builder.blocked;
  const cut = late ? builder.cut() : builder.finish();
  if (whole) cut.to = latest(cut.to, positionAt(epochOf(cut.to), uptoLsn));
  cut.timeMs = whole && uptoLsn === marker.lsn ? marker.timeMs : cut.timeMs || progress.checkpoint.timeMs;
  if (cut.changes > 0) void publisher.publish(cut);
  await publisher.idle();
  if (cut.changes === 0) await progress.save({ position: cut.to, timeMs: cut.timeMs });
  return whole;
}

/**
 * Failures that repeat whenever the same change is decoded: a row type that does not match, text that is not in the
 * database's encoding, or a value of over 1 GB as text.
 */
const UNDECODABLE = /\((42804|22021|22P05|54000)\)$|invalid memory alloc/;

/**
 * A narrower window takes all that comes before such a change, and may get past it: for the length of one call,
 * Postgres 14 sends a detached partition as its old parent. If none does, the slot would hold WAL for ever, so it is
 * given up, and the gap heals like any other.
 */
async function readDecodable(pass: Pass, uptoLsn: bigint): Promise<boolean> {
  const from = lsnOf(pass.progress.checkpoint.position);
  for (let width = uptoLsn - from; ; width /= 2n) {
    try {
      return await readWindow(pass, from + width);
    } catch (error) {
      if (!hasCode(error, "POSTGRES_REJECTED") || !UNDECODABLE.test(error.message)) throw error;
      if (width > 1n) continue;
      await pass.progress.lease.confirm();
      await dropSlot(pass.session, pass.runtime.settings.name);
      throw new WalhouseError(
        "POSTGRES_BUSY",
        `The slot was given up, as a change cannot be decoded. ${error.message}`,
      );
    }
  }
}

/** Read, enqueue, save, and only then consume. Returns whether it reached the marker. */
export async function readToMarker(pass: Pass): Promise<boolean> {
  const { runtime, progress, marker } = pass;
  while (lsnOf(progress.checkpoint.position) < marker.lsn) {
    const whole = await readDecodable(pass, await nextStop(pass));
    await advance(runtime.source, runtime.settings.name, lsnOf(progress.checkpoint.position), slotCallMs(pass));
    if (!whole || pass.timeLeftMs() < 0) break;
  }
  return lsnOf(progress.checkpoint.position) >= marker.lsn;
}
