import { resize } from "../../core/budget.ts";
import { WalhouseError } from "../../core/errors.ts";
import {
  type Chunk,
  chunkBytesFor,
  type LeafScan,
  largestChunk,
  markDone,
  nextChunk,
  pagesIn,
  resumeScan,
  type Scan,
  takeUp,
  withChunkSize,
} from "../../core/table/scan.ts";
import { leafSizes } from "../../postgres/scan/tables.ts";
import { concurrently } from "../../system/concurrently.ts";
import type { Runtime } from "../runtime.ts";
import { type Copied, copyChunk, orderFor } from "./copy-chunk.ts";
import type { OpenJob } from "./jobs.ts";
import type { Lanes } from "./lanes.ts";

/** Whether another turn at once could get further. */
export type Next = "again" | "rest";

interface Context {
  runtime: Runtime;
  lanes: Lanes;
  open: OpenJob;
  isOver: () => boolean;
  /** Saves the scan, with the chunk that has just been copied, if one has. */
  save: (scan: Scan, copied?: Copied) => Promise<void>;
}

/** One turn's chunks of a table with a key, as many at a time as there are lanes. */
export class ChunkedCopy {
  readonly #context: Context;
  #scan: Scan;
  readonly #upcoming: LeafScan[];
  /** By leaf, the most pages that a chunk may have. */
  readonly #largest: Map<number, number>;
  readonly #reading = new Set<Chunk>();
  #stop: Next | undefined;

  private constructor(
    context: Context,
    { scan, upcoming }: ReturnType<typeof resumeScan>,
    largest: Map<number, number>,
  ) {
    this.#context = context;
    this.#scan = scan;
    this.#upcoming = upcoming;
    this.#largest = largest;
  }

  /** Carries on from `previous`. Returns the scan once it is complete. */
  static async run(context: Context, previous: Scan | undefined): Promise<Scan | Next> {
    const [{ source, settings, tuning }, { replica, job }] = [context.runtime, context.open];
    const sizes = await source.session((session) => leafSizes(session, replica.oid, job.leaves));
    const chunkBytes = chunkBytesFor(sizes, settings.copyConnections, tuning.chunkBytes);
    const largest = new Map(sizes.map((size) => [size.oid, largestChunk(size, chunkBytes)]));
    const copy = new ChunkedCopy(context, resumeScan(previous, sizes, chunkBytes), largest);
    await concurrently(copy.#chunks(), settings.copyConnections, (chunk) => copy.#copy(chunk));
    return copy.#scan.pagesDone < copy.#scan.pagesTotal ? (copy.#stop ?? "again") : copy.#scan;
  }

  *#chunks(): Generator<Chunk> {
    const leaves = this.#upcoming.values();
    while (!this.#stop) {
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

  async #copy(chunk: Chunk): Promise<void> {
    const { runtime, lanes, open, save, isOver } = this.#context;
    const report = await lanes.run(() => copyChunk(runtime, open, chunk), { order: orderFor(open, chunk) });
    switch (report.outcome) {
      case "failed":
        if (!report.tookTooLong || pagesIn([chunk.pages]) === 1)
          throw new WalhouseError(report.problem.code, report.problem.message);
        this.#resize(chunk, "failed");
        this.#stop ??= "again";
        return save(this.#scan);
      case "altered":
        this.#stop = "rest";
        return;
      case "outdated":
        this.#stop ??= "again";
        return;
      case "copied":
        this.#resize(chunk, report.readMs);
        this.#scan = markDone(this.#scan, chunk);
        this.#reading.delete(chunk);
        await save(this.#scan, report);
        if (isOver()) this.#stop ??= "again";
    }
  }

  #resize({ leaf, pages }: Chunk, elapsedMs: number | "failed"): void {
    this.#scan = withChunkSize(this.#scan, leaf, resize(pagesIn([pages]), elapsedMs, this.#largest.get(leaf) ?? 1));
  }
}
