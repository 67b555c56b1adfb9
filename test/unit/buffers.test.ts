import { expect, test, vi } from "vitest";
import { RowBuffer } from "../../packages/postgres/connection/row-buffer.ts";
import { Handover } from "../../packages/state/handover.ts";
import { fc } from "./support/fixtures.ts";

test("a row buffer hands on every row in order, and makes its caller wait at its limit", async () => {
  const chunks = fc.array(fc.array(fc.string({ unit: "grapheme-ascii", minLength: 1, maxLength: 9 })));
  await fc.assert(
    fc.asyncProperty(chunks, fc.nat(30), async (rowsByChunk, limit) => {
      const handled = [];
      let added = 0;
      const buffer = new RowBuffer((bytes, start, end) => {
        handled.push(bytes.toString("latin1", start, end));
        return handled.length % 3 === 0 ? Promise.resolve() : undefined;
      }, limit);
      for (const rows of rowsByChunk) {
        const bytes = Buffer.from(rows.join(""));
        let at = 0;
        for (const { length } of rows) {
          await buffer.add(bytes, at, at + length);
          [at, added] = [at + length, added + length];
          expect(added - handled.join("").length).toBeLessThanOrEqual(limit);
        }
      }
      await buffer.afterRows();
      expect(handled).toEqual(rowsByChunk.flat());
    }),
  );
});

test("a row buffer that stays full makes its caller wait only now and then", async () => {
  const buffer = new RowBuffer(() => undefined, 100);
  let waits = 0;
  for (let row = 0; row < 1000; row++) {
    const wait = buffer.add(Buffer.from("x"), 0, 1);
    if (wait) waits++;
    await wait;
  }
  expect(waits).toBeLessThan(50);
});

test("after its handler has failed, a row buffer hands on nothing, and passes the error on", async () => {
  const onRow = vi.fn(() => Promise.reject(new Error("no queue")));
  const buffer = new RowBuffer(onRow, 2);
  void buffer.add(Buffer.from("a"), 0, 1);
  void buffer.add(Buffer.from("b"), 0, 1);
  await expect(buffer.add(Buffer.from("c"), 0, 1)).rejects.toThrow("no queue");
  await expect(buffer.afterRows()).rejects.toThrow("no queue");
  expect(onRow).toHaveBeenCalledTimes(1);
});

const segmentOf = (bytes) => ({ sections: [{ records: [Buffer.alloc(bytes)] }] });

test("a handover gives each segment once, keeps the older when it is full, and lets go of what nobody takes", () => {
  vi.useFakeTimers();
  const handover = new Handover(100);
  const [first, second, third] = [segmentOf(60), segmentOf(60), segmentOf(60)];
  handover.offer("first", first);
  handover.offer("second", second);
  expect(["second", "first", "first"].map((message) => handover.take(message))).toEqual([undefined, first, undefined]);
  handover.offer("third", third);
  vi.runAllTimers();
  handover.offer("second", second);
  expect(["third", "second"].map((message) => handover.take(message))).toEqual([undefined, second]);
  vi.useRealTimers();
});
