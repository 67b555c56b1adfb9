// One backfill's turn at copying. Its mode or a feature reads the rows. What comes before and after is the same for all.

import { setTimeout as sleep } from "node:timers/promises";
import { explain, problemOfTable } from "../../common/errors.ts";
import { emitMarker, nextXid } from "../../postgres/replication/slot.ts";
import { writersOf } from "../../postgres/scan/tables.ts";
import { qualified } from "../../settings/table-names.ts";
import type { CopyWork, Mode, TimeSlice } from "../extensions.ts";
import { epochOf, positionAt } from "../stream/position.ts";
import { addUnfit, type BackfillProgress, nextRetry, totalUnfit } from "../table/backfill.ts";
import { ColumnsTooNarrow } from "../table/widening.ts";
import type { Workers } from "./workers.ts";

const SLICE_MS = 20_000;
const WRITER_WAITS_MS = [5, 20, 75, 400];

/** What another invocation needs in order to copy a part. It finds the rest in the state. */
export interface PartOrder {
  oid: number;
  id: string;
  fence: string;
  mode: string;
  part: object;
}

/** A backfill's progress during one time slice. */
class Reporter {
  progress: BackfillProgress;
  readonly #work: CopyWork;
  #saving: Promise<void> = Promise.resolve();

  constructor(work: CopyWork, progress: BackfillProgress) {
    this.#work = work;
    this.progress = progress;
  }

  /** In the order of the calls, so that the newest progress is what stays. */
  save(fields: Partial<BackfillProgress>): Promise<void> {
    const { resources, backfill } = this.#work;
    this.progress = { ...this.progress, ...fields };
    this.#saving = this.#saving.then(() => resources.state.progress.write([[backfill.id, this.progress]]));
    return this.#saving;
  }

  /** Counts rows that have been copied. */
  plus({ rows, unfit }: Pick<BackfillProgress, "rows" | "unfit">): Partial<BackfillProgress> {
    const { telemetry } = this.#work.resources;
    telemetry.metric("Rows", rows);
    if (totalUnfit(unfit) > 0) telemetry.metric("UnfitValues", totalUnfit(unfit));
    return { rows: this.progress.rows + rows, unfit: addUnfit(this.progress.unfit, unfit), retry: undefined };
  }
}

/** A transaction that wrote before the table was published is not in the stream, so the backfill must see its end. */
async function outlastWriters(
  { resources: { source }, table, backfill }: CopyWork,
  reporter: Reporter,
): Promise<boolean> {
  const xid = backfill.afterXid ?? (await source.session(nextXid));
  for (const waitMs of WRITER_WAITS_MS) {
    const writers = await source.session((session) => writersOf(session, table.oid, xid));
    reporter.progress = { ...reporter.progress, writers };
    if (writers.length === 0) return true;
    await sleep(waitMs);
  }
  await reporter.save({});
  return false;
}

function sliceOf(work: CopyWork, workers: Workers, reporter: Reporter, throttle: (ms: number) => void): TimeSlice {
  const { table, target, backfill } = work;
  const startMs = Date.now();
  const earlierMs = reporter.progress.elapsedMs ?? 0;
  const orderFor = (part: object): PartOrder => ({
    oid: table.oid,
    id: backfill.id,
    fence: target.fence,
    mode: table.mode,
    part,
  });
  return {
    ...work,
    get progress() {
      return reporter.progress;
    },
    isOver: () => Date.now() > startMs + SLICE_MS || work.timeLeftMs() < 0,
    onWorker: (here, part) => workers.run(backfill.id, here, part && { order: orderFor(part) }),
    keepingWorker: (here) => workers.keep(backfill.id, here),
    save: (fields, copied) =>
      reporter.save({ ...fields, elapsedMs: earlierMs + Date.now() - startMs, ...(copied && reporter.plus(copied)) }),
    throttle,
  };
}

/** Returns "again" if another slice at once could get further. A failure is saved with the progress, for `status`. */
export async function runTimeSlice(
  work: CopyWork,
  copyRows: Mode["copy"],
  workers: Workers,
  before: BackfillProgress,
): Promise<"again" | "later"> {
  const { resources, table, backfill } = work;
  const reporter = new Reporter(work, before);
  let throttleMs = 0;
  try {
    if (before.checkpoint === undefined && !(await outlastWriters(work, reporter))) return "later";
    const outcome = await copyRows(sliceOf(work, workers, reporter, (ms) => void (throttleMs += ms)));
    if (outcome !== "done") return outcome;
    // A marker is flushed, so even after a crash of Postgres the stream comes this far.
    const { lsn } = await resources.source.session(emitMarker);
    await reporter.save({ retry: undefined, endedAt: positionAt(epochOf(backfill.stage.version), lsn) });
  } catch (error) {
    if (error instanceof ColumnsTooNarrow) {
      await reporter.save({ retry: undefined, tooNarrow: { fence: work.target.fence, needs: error.needs } });
      return "later";
    }
    const problem = problemOfTable(error);
    if (!(await work.isStillOpen())) return "again";
    const retry = nextRetry(problem, reporter.progress.retry, Date.now());
    await reporter.save({ retry: { ...retry, retryAtMs: retry.retryAtMs + throttleMs } });
    resources.telemetry.log("warn", `The copy failed: ${explain(problem)}`, { table: qualified(table.source) });
  }
  return "later";
}
