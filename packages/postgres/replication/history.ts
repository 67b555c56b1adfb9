// Tells whether the WAL before the poller's position is still the WAL that it read. A database that has gone back to a
// disk snapshot has its slot, its timeline and its identifier as they were, and may have overtaken that position.
import { isDeepStrictEqual } from "node:util";
import type { Commit } from "../../engine/stream/checkpoints.ts";
import { epochOf, lsnOf, type Position, positionAt, stepOf } from "../../engine/stream/position.ts";
import type { Source } from "../connection/source.ts";
import { advance, outline, type SlotCall } from "./decoding.ts";
import { readBegin } from "./pgoutput.ts";

/**
 * A slot that stands at the position was moved there in this very history. One that is behind, as after any restart,
 * must give `lastCommit` as the last transaction before the position.
 */
export async function hasSameHistory(
  source: Source,
  call: SlotCall,
  slotLsn: bigint,
  position: Position,
  lastCommit: Commit,
): Promise<boolean> {
  if (slotLsn >= lsnOf(position)) return true;
  const commitLsn = lsnOf(lastCommit.at);
  await advance(source, call, commitLsn - 1n);
  const begins = await outline(source, call, lsnOf(position) + (stepOf(position) > 0 ? 1n : 0n), "B");
  const commits = begins
    .map(readBegin)
    .map(({ commitLsn, xid, timeMs }): Commit => ({ at: positionAt(epochOf(position), commitLsn), xid, timeMs }))
    .filter(({ at }) => at < position);
  return isDeepStrictEqual(commits, commitLsn >= slotLsn ? [lastCommit] : []);
}
