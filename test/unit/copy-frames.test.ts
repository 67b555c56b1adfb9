import { expect, test } from "vitest";
import { CopyFrames, MAX_ROW_BYTES } from "../../packages/postgres/connection/copy-frames.ts";

function message(kind, body, length = body.length) {
  const header = Buffer.from(`${kind}....`);
  header.writeUInt32BE(length + 4, 1);
  return Buffer.concat([header, Buffer.from(body)]);
}

function read(chunks) {
  const rows = [];
  const frames = new CopyFrames((bytes, start, end) => void rows.push(bytes.toString("utf8", start, end)));
  for (const [index, chunk] of chunks.entries()) {
    const stop = frames.push(chunk);
    if (stop) return { rows, rest: Buffer.concat([stop.rest, ...chunks.slice(index + 1)]) };
  }
  return { rows };
}

test("the rows, and the bytes left to pg, are the same wherever the stream is cut", () => {
  const rows = ["first", "", "d", "cHdN".repeat(5)];
  const rest = Buffer.concat([message("c", ""), message("C", "COPY 4\0"), message("Z", "I")]);
  const [first, ...others] = rows.map((row) => message("d", row));
  const stream = Buffer.concat([
    message("S", "a\0b\0"),
    message("H", "\0\0\0"),
    first,
    message("N", "d"),
    ...others,
    rest,
  ]);
  for (let from = 0; from < stream.length; from++)
    for (let to = from; to < stream.length; to++)
      expect(read([stream.subarray(0, from), stream.subarray(from, to), stream.subarray(to)])).toEqual({ rows, rest });
  expect(read([...stream].map((byte) => Buffer.of(byte)))).toEqual({ rows, rest });
});

test("an error, or a row that comes before the COPY has begun, is left to pg", () => {
  for (const rest of [message("E", "no"), message("d", "early")]) expect(read([rest])).toEqual({ rows: [], rest });
});

test("no row follows one whose handler has returned a promise", () => {
  const rows = [];
  const wait = Promise.resolve();
  const frames = new CopyFrames((bytes, start, end) => rows.push(bytes.toString("utf8", start, end)) && wait);
  const [first, second] = [message("d", "first"), message("d", "second")];
  expect(frames.push(Buffer.concat([message("H", ""), first, second.subarray(0, 7)]))).toEqual({
    wait,
    rest: second.subarray(0, 7),
  });
  expect(rows).toEqual(["first"]);
  expect(frames.push(second.subarray(0, 7))).toBeUndefined();
  expect(frames.push(Buffer.concat([second.subarray(7), first]))).toEqual({ wait, rest: first });
  expect(rows).toEqual(["first", "second"]);
});

test("a row past the limit is refused by its header", () => {
  expect(() => read([message("H", ""), message("d", "", 2 * MAX_ROW_BYTES)])).toThrow("over 256 MiB");
});
