import { expect, test } from "vitest";
import { markDone, nextChunk, resumeScan, takeUp } from "../../packages/engine/backfill/scan.ts";
import { copiesTo2 } from "../../packages/state/migrations/format-1.ts";
import { progressTo3 } from "../../packages/state/migrations/format-2.ts";
import { fc } from "./support/fixtures.ts";

const size = (oid, pages, filenode = oid) => ({ oid, filenode, pages, bytes: pages * 100 });
const pagesOf = (oid, [from, to]) => Array.from({ length: to - from }, (_, n) => `${oid}:${from + n}`);

test("every page is copied once, in whatever order chunks end and however often the copy is cut short", async () => {
  const choices = fc.array(fc.nat(3), { maxLength: 60, size: "max" });
  await fc.assert(
    fc.property(
      fc.array(fc.nat(9), { minLength: 1, maxLength: 6 }),
      fc.integer({ min: 1, max: 4 }),
      choices,
      (pages, perChunk, picks) => {
        const choice = [...picks];
        const sizes = pages.map((count, n) => size(n + 1, count));
        const copied = [];
        let [scan, upcoming, reading] = [undefined, [], []];
        do {
          if (!scan || choice.pop() === 0) {
            ({ scan, upcoming } = resumeScan(scan, sizes, perChunk * 100));
            reading = [];
          }
          while (reading.length < 3) {
            const chunk = nextChunk(scan, reading);
            if (chunk) reading.push(chunk);
            else if (upcoming.length > 0) scan = takeUp(scan, upcoming.shift());
            else break;
          }
          for (const chunk of reading.splice((choice.pop() ?? 0) % reading.length, 1)) {
            copied.push(...pagesOf(chunk.partition, chunk.pages));
            scan = markDone(scan, chunk);
          }
        } while (scan.pagesDone < scan.pagesTotal);
        expect(copied.toSorted()).toEqual(sizes.flatMap(({ oid, pages: count }) => pagesOf(oid, [0, count])));
      },
    ),
  );
});

test("a partition that was rewritten starts over, and one that has left is let go", () => {
  const begun = (oid) => ({ oid, filenode: oid, pagesPerChunk: 1, remaining: [[3, 4]] });
  const previous = { partitions: [1, 2, 3].map(begun), lastOid: 3, pagesDone: 9, pagesTotal: 12 };
  const { scan } = resumeScan(previous, [size(1, 4), size(2, 6, 99)], 100);
  expect(scan.partitions.map(({ remaining }) => remaining)).toEqual([[[3, 4]], [[0, 6]]]);
});

test("format 1's chunks become the pages that remain", () => {
  const leaves = [{ oid: 7, filenode: 7, chunks: 5, pagesPerChunk: 10, next: 1, ahead: [2] }];
  const { job } = copiesTo2(JSON.stringify({ job: { rows: 9, unfit: {}, leaves } }));
  const { checkpoint } = progressTo3(job);
  expect(checkpoint).toMatchObject({
    pagesDone: 20,
    pagesTotal: 50,
    partitions: [
      {
        remaining: [
          [10, 20],
          [30, 50],
        ],
      },
    ],
  });
  expect(resumeScan(checkpoint, [size(7, 50), size(8, 1)], 100).upcoming).toEqual([]);
});
