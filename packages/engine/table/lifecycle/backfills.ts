// How a copy comes to be needed, and how it is queued, started and ended.

import type { RowRange } from "../../../features/retention/ranges.ts";
import { throttleAfterReload } from "../../../modes/reload/state.ts";
import { justAfter, latest, ORIGIN, type Position } from "../../stream/position.ts";
import { addUnfit } from "../backfill.ts";
import { rowsCanMove } from "../layout.ts";
import {
  type CopyJob,
  copiesOf,
  partitionCopiesOf,
  type RefreshNeed,
  type RunningCopy,
  refreshNeedOf,
  runningCopiesOf,
  type TableState,
  targetOf,
} from "../table-state.ts";
import { type TargetTable, withMoves, withSweep } from "../target-table.ts";
import type { Draft } from "./draft.ts";
import type { TableEvent } from "./events.ts";

/** Reasons add up until their text is this long. */
const LONG_REASON = 300;

export function needRefresh(
  draft: Draft,
  reason: string,
  { rebuild = false, asked = false, reload = false } = {},
): void {
  const { replica } = draft;
  const { phase } = replica;
  if (phase.kind === "new" || phase.kind === "stopped") return;
  const { target } = phase;
  const known = refreshNeedOf(replica);
  const isNews = known && !known.reason.includes(reason) && known.reason.length < LONG_REASON;
  const need: RefreshNeed = {
    reason: isNews ? `${known.reason}; ${reason}` : (known?.reason ?? reason),
    approved: asked || reload || known?.approved === true || phase.kind === "copying" || !target.filled,
    ...(reload && (!known || known.reload) && { reload }),
  };
  draft.set({
    phase:
      rebuild || phase.kind === "needs-rebuild"
        ? { kind: "needs-rebuild", target, need }
        : { kind: "needs-refresh", target, need, partitionCopies: partitionCopiesOf(replica) },
  });
}

/** A whole copy covers every copy before it. Its version must exceed theirs, or its sweep would spare their rows. */
export function queueWholeCopy(draft: Draft, target: TargetTable, afterXid: number): void {
  const { replica } = draft;
  const highest = runningCopiesOf(replica).reduce((version, job) => latest(version, job.version), replica.floor);
  const copy = {
    id: draft.context.newId(),
    notBefore: latest(replica.revision, justAfter(highest)),
    afterXid,
    failing: false,
  };
  draft.set({ phase: { kind: "copying", target, copy, partitionCopies: [] } });
}

export function queuePartitionCopy(draft: Draft, leaves: number[], notBefore: Position, afterXid: number): void {
  const { phase } = draft.replica;
  if (!("partitionCopies" in phase) || leaves.length === 0) return;
  const job = { id: draft.context.newId(), leaves, notBefore, afterXid, failing: false };
  draft.set({ phase: { ...phase, partitionCopies: [...phase.partitionCopies, job] } });
}

/** Replaces each job by what `change` returns. A table whose whole copy is taken away goes on to streaming. */
function changeCopies(draft: Draft, change: (job: CopyJob) => CopyJob | undefined): void {
  const { phase } = draft.replica;
  if (!("partitionCopies" in phase)) return;
  const partitionCopies = phase.partitionCopies.flatMap((job) => change(job) ?? []);
  if (phase.kind !== "copying") return draft.set({ phase: { ...phase, partitionCopies } });
  const copy = change(phase.copy);
  draft.set({
    phase: copy ? { ...phase, copy, partitionCopies } : { kind: "streaming", target: phase.target, partitionCopies },
  });
}

/**
 * A copy takes the cursor as its version. The poller has seen every transaction up to there become visible, so the
 * copy's reads include them all, and every later change outranks its rows.
 */
export function startCopies(draft: Draft): void {
  const { cursor } = draft.context;
  const due = copiesOf(draft.replica).filter((job) => !job.version && job.notBefore <= cursor);
  if (due.length === 0) return;
  changeCopies(draft, (job) => (due.includes(job) ? { ...job, version: cursor } : job));
  if (due.some((job) => !job.leaves)) {
    const { releasing, retained } = draft.replica;
    draft.set({ floor: cursor, parked: undefined, retained: releasing ? [] : retained, releasing: false });
  }
  draft.effects.push({ kind: "wake-copy" });
}

/** The lowest version of a row whose key may have a live row in another place, once a copy has ended. */
function firstMove(replica: TableState, job: RunningCopy): Position {
  const retains = replica.retained.length > 0;
  // Retained rows are carried into a new table after the stream has brought their last changes.
  if (retains && targetOf(replica)?.predecessor) return ORIGIN;
  // A copied row may have the key of a retained one. Otherwise only a change during the copy can have moved a row.
  return retains || job.leaves ? job.version : justAfter(job.version);
}

/** A copy ends once the stream has passed its last read. By then the stream has brought any row that the copy missed. */
export function noteProgress(
  draft: Draft,
  { jobId, progress, otherReloads = 0 }: TableEvent & { kind: "copy-reported" },
): void {
  const { cursor, newId, nowMs } = draft.context;
  const job = runningCopiesOf(draft.replica).find(({ id }) => id === jobId);
  if (!job) return;
  const ended = progress.endedAt !== undefined && cursor >= progress.endedAt && !draft.replica.parked;
  const updated = ended ? undefined : { ...job, failing: progress.retry !== undefined };
  changeCopies(draft, (each) => (each === job ? updated : each));
  if (!ended) return;
  draft.set({ unfit: addUnfit(draft.replica.unfit, progress.unfit) });
  const since = firstMove(draft.replica, job);
  draft.changeTarget((target) => (rowsCanMove(target.layout) ? withMoves(target, since, newId()) : target));
  const [{ read }, { version }] = [progress, job];
  const duplicates = read && { xid: read.xid, snapshot: read.snapshot, version, upTo: cursor };
  if (!job.leaves) draft.changeTarget((target) => withSweep(target, { below: version, duplicates }, newId()));
  if (read)
    draft.changeKeyless(() => ({
      copied: { version, timeMs: read.timeMs },
      restUntilMs: nowMs + throttleAfterReload(read.readMs, otherReloads),
    }));
  draft.log(`Copied ${progress.rows} rows`);
}

/**
 * Rows from before a TRUNCATE have lower versions than all after it, so a sweep applies it at its place. It also ends
 * the copies under way: every row that the table has since then comes with the stream.
 *
 * The catalog runs ahead of the stream, and shows a table's TRUNCATE as one of each partition. So a region that ends
 * after the TRUNCATE may be only that, or may hide a later truncation of one partition. Its partitions are copied
 * again either way, and what is then left in it is what Postgres lacks. A table with no key is reloaded instead.
 */
export function truncate(draft: Draft, version: Position): void {
  const { retained, discards, keyless } = draft.replica;
  const departures = (regions: RowRange[]): RowRange[] => regions.filter(({ cause }) => cause === "departure");
  const isLater = ({ before }: RowRange): boolean => !keyless && before > version;
  const laterTruncations = [...retained, ...discards].filter(
    (region) => region.cause === "truncate" && isLater(region),
  );
  if (draft.context.settings.truncate === "ignore") {
    const before = laterTruncations.reduce((highest, region) => latest(highest, region.before), version);
    const all: RowRange = { bounds: [], exact: true, before, cause: "truncate", note: "a TRUNCATE was ignored" };
    return draft.set({ retained: [...departures(retained), all], discards: departures(discards) });
  }
  draft.set({
    floor: version,
    retained: retained.filter((region) => (region.exact ? region.cause === "departure" : isLater(region))),
    discards: [...departures(discards), ...laterTruncations.filter(({ exact }) => exact)],
  });
  changeCopies(draft, (job) => (job.version && job.version < version ? undefined : job));
  draft.changeTarget((target) => withSweep(target, { below: version }, draft.context.newId()));
  draft.log("Truncated");
}
