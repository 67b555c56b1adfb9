import { setTimeout as sleep } from "node:timers/promises";
import { resize, restAfterRepeating } from "../../core/budget.ts";
import { explain, scopeOf, toProblem } from "../../core/errors.ts";
import { qualified } from "../../core/settings/table-names.ts";
import { epochOf, positionAt } from "../../core/stream/position.ts";
import {
  type Chunk,
  type CopyProgress,
  type LeafScan,
  largestChunk,
  markDone,
  nextChunk,
  pagesIn,
  resumeScan,
  type Scan,
  takeUp,
  withChunkSize,
} from "../../core/table/copy-progress.ts";
import { isKeyless } from "../../core/table/layout.ts";
import { nextRetry } from "../../core/table/retry.ts";
import { addUnfit, totalUnfit } from "../../core/table/unfit.ts";
import { tookTooLong } from "../../postgres/connection/errors.ts";
import { emitMarker, nextXid } from "../../postgres/replication/slot.ts";
import { leafSizes, writersOf } from "../../postgres/scan/tables.ts";
import { concurrently } from "../../system/concurrently.ts";
import type { Invocation, Runtime } from "../runtime.ts";
import { copyChunk } from "./copy-chunk.ts";
import { copySnapshot } from "./copy-snapshot.ts";
import { isStillOpen, type OpenJob } from "./jobs.ts";

const TURN_MS = 20_000;
const WRITER_WAITS_MS = [5, 20, 75, 400];

/** Whether another turn at once could get further. */
type Next = "again" | "rest";

/** One job's turn. Jobs take turns, so that a large table does not keep a small one waiting. */
export class Turn {
  readonly #invocation: Invocation;
  readonly #runtime: Runtime;
  readonly #open: OpenJob;
  readonly #isOver: () => boolean;
  #progress: CopyProgress;
  #scan: Scan | undefined;
  /** By leaf, the most pages that a chunk may have. */
  #largest = new Map<number, number>();
  readonly #reading = new Set<Chunk>();
  #stop: Next | undefined;
  #saving: Promise<void> = Promise.resolve();

  constructor(invocation: Invocation, open: OpenJob, progress: CopyProgress) {
    const [{ runtime, timeLeftMs }, endMs] = [invocation, Date.now() + TURN_MS];
    this.#invocation = invocation;
    this.#runtime = runtime;
    this.#open = open;
    this.#isOver = () => Date.now() > endMs || timeLeftMs() < 0;
    this.#progress = progress;
    this.#scan = progress.scan;
  }

  async take(): Promise<Next> {
    const startMs = Date.now();
    try {
      return await this.#copy();
    } catch (error) {
      const problem = toProblem(error);
      if (scopeOf(problem.code) !== "table") throw error;
      if (!(await isStillOpen(this.#runtime, this.#open))) return "again";
      const retry = nextRetry(problem, this.#progress.retry, Date.now());
      // With no key, all that this try has read will be read again.
      const restMs = isKeyless(this.#open.table.layout) ? restAfterRepeating(Date.now() - startMs) : 0;
      await this.#save({ retry: { ...retry, retryAtMs: retry.retryAtMs + restMs } });
      this.#runtime.telemetry.log("warn", `The copy failed: ${explain(problem)}`, {
        table: qualified(this.#open.replica.source),
      });
      return "rest";
    }
  }

  async #copy(): Promise<Next> {
    const { source, tuning } = this.#runtime;
    const { replica, job } = this.#open;
    if (!this.#scan && !(await this.#outlastWriters())) return "rest";
    if (isKeyless(this.#open.table.layout)) return this.#copyAtOnce();
    const sizes = await source.session((session) => leafSizes(session, replica.oid, job.leaves));
    const { scan, upcoming } = resumeScan(this.#scan, sizes, tuning.chunkBytes);
    this.#scan = scan;
    this.#largest = new Map(sizes.map((size) => [size.oid, largestChunk(size, tuning.chunkBytes)]));
    await concurrently(this.#chunks(upcoming), tuning.parallelChunks, (chunk) => this.#copyChunk(chunk));
    if (this.#scan.pagesDone < this.#scan.pagesTotal) return this.#stop ?? "again";
    return this.#end({});
  }

  async #copyAtOnce(): Promise<Next> {
    const copied = await copySnapshot(this.#invocation, this.#open);
    if (typeof copied === "string") return "rest";
    this.#count(copied);
    return this.#end(copied);
  }

  async #end(fields: Partial<CopyProgress>): Promise<Next> {
    // A marker is flushed, so even after a crash of Postgres the stream comes this far.
    const { lsn } = await this.#runtime.source.session(emitMarker);
    await this.#save({ ...fields, retry: undefined, endedAt: positionAt(epochOf(this.#open.job.version), lsn) });
    return "rest";
  }

  #count({ rows, unfit }: Pick<CopyProgress, "rows" | "unfit">): void {
    this.#runtime.telemetry.metric("Rows", rows);
    if (totalUnfit(unfit) > 0) this.#runtime.telemetry.metric("UnfitValues", totalUnfit(unfit));
  }

  /** A transaction that wrote before the table was published is not in the stream, so the copy must see its end. */
  async #outlastWriters(): Promise<boolean> {
    const { source } = this.#runtime;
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

  *#chunks(upcoming: LeafScan[]): Generator<Chunk> {
    const leaves = upcoming.values();
    while (this.#scan && !this.#stop) {
      const chunk = nextChunk(this.#scan, [...this.#reading]);
      if (chunk) {
        this.#reading.add(chunk);
        yield chunk;
        continue;
      }
      const leaf = leaves.next().value;
      if (!leaf) return;
      this.#scan = takeUp(this.#scan, leaf);
    }
  }

  async #copyChunk(chunk: Chunk): Promise<void> {
    const runtime = this.#runtime;
    const copied = await copyChunk(runtime, this.#open, chunk).catch((error: unknown) => {
      if (pagesIn([chunk.pages]) === 1 || !tookTooLong(error)) throw error;
    });
    this.#resize(chunk, copied?.readMs ?? "failed");
    if (!copied) {
      this.#stop ??= "again";
      return this.#save({});
    }
    const { outcome, rows, unfit } = copied;
    if (outcome === "altered") this.#stop = "rest";
    // An ALTER that ran beside the insert may have missed its rows, so such a chunk is copied again.
    else if (outcome === "rewritten" || !(await isStillOpen(runtime, this.#open))) this.#stop ??= "again";
    else {
      this.#scan &&= markDone(this.#scan, chunk);
      this.#reading.delete(chunk);
      this.#count(copied);
      await this.#save({
        rows: this.#progress.rows + rows,
        unfit: addUnfit(this.#progress.unfit, unfit),
        retry: undefined,
      });
      if (this.#isOver()) this.#stop ??= "again";
    }
  }

  #resize({ leaf, pages }: Chunk, elapsedMs: number | "failed"): void {
    this.#scan &&= withChunkSize(this.#scan, leaf, resize(pagesIn([pages]), elapsedMs, this.#largest.get(leaf) ?? 1));
  }

  /** In the order of the calls, so that the newest progress is what stays. */
  #save(fields: Partial<CopyProgress>): Promise<void> {
    this.#progress = { ...this.#progress, ...fields, scan: this.#scan };
    this.#saving = this.#saving.then(() => this.#runtime.state.progress.write([[this.#open.job.id, this.#progress]]));
    return this.#saving;
  }
}
