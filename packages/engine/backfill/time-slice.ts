import { setTimeout as sleep } from "node:timers/promises";
import { explain, scopeOf, toProblem } from "../../common/errors.ts";
import { throttleAfterRepeating } from "../../common/throttle.ts";
import type { Copied } from "../../modes/keyed/chunked-copy.ts";
import { ChunkedCopy, type Next } from "../../modes/keyed/chunked-copy.ts";
import { copySnapshot } from "../../modes/reload/snapshot-copy.ts";
import { emitMarker, nextXid } from "../../postgres/replication/marker.ts";
import { writersOf } from "../../postgres/scan/tables.ts";
import { qualified } from "../../settings/table-names.ts";
import type { Invocation } from "../services.ts";
import { epochOf, positionAt } from "../stream/position.ts";
import type { CopyProgress } from "../table/backfill.ts";
import { addUnfit, nextRetry, totalUnfit } from "../table/backfill.ts";
import { isKeyless } from "../table/layout.ts";
import { isStillOpen, type OpenJob } from "./jobs.ts";
import type { Workers } from "./workers.ts";

const COPY_TURN_MS = 20_000;
const WRITER_WAITS_MS = [5, 20, 75, 400];

/** One job's turn. Jobs take turns, so that a large table does not keep a small one waiting. */
export class TimeSlice {
  readonly #invocation: Invocation;
  readonly #lanes: Workers;
  readonly #open: OpenJob;
  #progress: CopyProgress;
  #saving: Promise<void> = Promise.resolve();
  /** Since when the turn has been reading rows. */
  #startMs: number | undefined;

  constructor(invocation: Invocation, lanes: Workers, open: OpenJob, progress: CopyProgress) {
    this.#invocation = invocation;
    this.#lanes = lanes;
    this.#open = open;
    this.#progress = progress;
  }

  async take(): Promise<Next> {
    const [{ services }, { table, replica }] = [this.#invocation, this.#open];
    try {
      if (!this.#progress.scan && !(await this.#outlastWriters())) return "rest";
      return await (isKeyless(table.layout) ? this.#copyAtOnce() : this.#copyChunks());
    } catch (error) {
      const problem = toProblem(error);
      if (scopeOf(problem.code) !== "table") throw error;
      if (!(await isStillOpen(services, this.#open))) return "again";
      const retry = nextRetry(problem, this.#progress.retry, Date.now());
      // With no key, all that this try has read will be read again.
      const restMs = isKeyless(table.layout) ? throttleAfterRepeating(Date.now() - (this.#startMs ?? Date.now())) : 0;
      await this.#save({ retry: { ...retry, retryAtMs: retry.retryAtMs + restMs } });
      services.telemetry.log("warn", `The copy failed: ${explain(problem)}`, { table: qualified(replica.source) });
      return "rest";
    }
  }

  /** A transaction that wrote before the table was published is not in the stream, so the copy must see its end. */
  async #outlastWriters(): Promise<boolean> {
    const { source } = this.#invocation.services;
    const { replica, job } = this.#open;
    const xid = job.afterXid ?? (await source.session(nextXid));
    for (const waitMs of WRITER_WAITS_MS) {
      const writers = await source.session((session) => writersOf(session, replica.oid, xid));
      this.#progress = { ...this.#progress, writers };
      if (writers.length === 0) return true;
      await sleep(waitMs);
    }
    await this.#save({});
    return false;
  }

  async #copyChunks(): Promise<Next> {
    const { services, timeLeftMs } = this.#invocation;
    const [startMs, earlierMs] = [Date.now(), this.#progress.elapsedMs ?? 0];
    const scan = await ChunkedCopy.run(
      {
        services,
        lanes: this.#lanes,
        open: this.#open,
        isOver: () => Date.now() > startMs + COPY_TURN_MS || timeLeftMs() < 0,
        save: (now, copied) =>
          this.#save({ scan: now, elapsedMs: earlierMs + Date.now() - startMs, ...(copied && this.#plus(copied)) }),
      },
      this.#progress.scan,
    );
    return typeof scan === "string" ? scan : this.#end({ scan });
  }

  async #copyAtOnce(): Promise<Next> {
    const copied = await this.#lanes.run(() => {
      this.#startMs = Date.now();
      return copySnapshot(this.#invocation, this.#open);
    });
    return typeof copied === "string" ? "rest" : this.#end({ ...this.#plus(copied), read: copied.read });
  }

  /** Counts rows that have been copied. */
  #plus({ rows, unfit }: Copied): Partial<CopyProgress> {
    const { telemetry } = this.#invocation.services;
    telemetry.metric("Rows", rows);
    if (totalUnfit(unfit) > 0) telemetry.metric("UnfitValues", totalUnfit(unfit));
    return { rows: this.#progress.rows + rows, unfit: addUnfit(this.#progress.unfit, unfit), retry: undefined };
  }

  async #end(fields: Partial<CopyProgress>): Promise<Next> {
    // A marker is flushed, so even after a crash of Postgres the stream comes this far.
    const { lsn } = await this.#invocation.services.source.session(emitMarker);
    await this.#save({ ...fields, retry: undefined, endedAt: positionAt(epochOf(this.#open.job.version), lsn) });
    return "rest";
  }

  /** In the order of the calls, so that the newest progress is what stays. */
  #save(fields: Partial<CopyProgress>): Promise<void> {
    const { progress } = this.#invocation.services.state;
    this.#progress = { ...this.#progress, ...fields };
    this.#saving = this.#saving.then(() => progress.write([[this.#open.job.id, this.#progress]]));
    return this.#saving;
  }
}
