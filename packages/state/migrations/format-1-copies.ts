import * as z from "zod/mini";
import type { CopyProgress } from "../../engine/table/backfill.ts";
import { markDone, type PageRange, pagesIn, type Scan } from "../../modes/keyed/scan.ts";
import { byNumber, decode, numbers, position, retry } from "../formats/schema.ts";

/** Every chunk below `next` is done, and so are those in `ahead`. */
const leaf = z.object({
  oid: z.number(),
  filenode: z.number(),
  chunks: z.number(),
  pagesPerChunk: z.number(),
  next: z.number(),
  ahead: numbers,
});

const copies = z.record(
  z.string(),
  z.object({
    leaves: z.optional(z.array(leaf)),
    rows: z.number(),
    unfit: byNumber(z.number()),
    endedAt: z.optional(position),
    setback: z.optional(retry),
  }),
);

/** Format 1 took up all leaves at once, so no OID is left to come. */
const HIGHEST_OID = 2 ** 32 - 1;

function upgradeScan(old: z.output<typeof leaf>[]): Scan {
  const leaves = old.map(({ oid, filenode, chunks, pagesPerChunk }) => {
    const all: PageRange = [0, chunks * pagesPerChunk];
    return { oid, filenode, pagesPerChunk, remaining: [all] };
  });
  const done = old.flatMap(({ oid, filenode, pagesPerChunk: size, next, ahead }) => {
    const ranges: PageRange[] = [
      [0, next * size],
      ...ahead.map((chunk): PageRange => [chunk * size, (chunk + 1) * size]),
    ];
    return ranges.map((pages) => ({ leaf: oid, filenode, pages }));
  });
  const pagesTotal = pagesIn(leaves.flatMap(({ remaining }) => remaining));
  return done.reduce(markDone, { leaves, lastOid: HIGHEST_OID, pagesDone: 0, pagesTotal });
}

export function upgradeCopies(text: string): Record<string, CopyProgress> {
  return Object.fromEntries(
    Object.entries(decode(copies, text)).map(([jobId, { leaves, setback, ...same }]) => [
      jobId,
      { ...same, scan: leaves && upgradeScan(leaves), retry: setback },
    ]),
  );
}
