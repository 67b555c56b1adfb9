import { int32At } from "../../common/bytes.ts";
import { WalhouseError } from "../../common/errors.ts";

/** The largest row or change, as Postgres prints it, that the functions can hold. */
export const MAX_ROW_BYTES = 256 * 1024 * 1024;

export const rowTooLarge = (): WalhouseError =>
  new WalhouseError("ROW_TOO_LARGE", `A row is over ${MAX_ROW_BYTES / 2 ** 20} MiB as text`);

/** A message starts with its kind, then its length, which counts itself. */
const HEADER_BYTES = 5;
/** With room for the header, and for the lengths that a binary COPY puts before each of 1,600 values. */
const MAX_MESSAGE_BYTES = MAX_ROW_BYTES + 8192;

const [COPY_BEGINS, COPY_ROW, NOTICE, PARAMETER] = Buffer.from("HdNS");

/** Gets where one row lies, in bytes that are valid during the call only. No row follows until a returned promise settles. */
export type RowHandler = (bytes: Buffer, start: number, end: number) => Promise<void> | undefined;

/** Why `push` stopped before the chunk's end. With `wait`, `rest` is to be pushed once that resolves. Without, the rows have ended. */
export interface Stop {
  rest: Buffer;
  wait?: Promise<void>;
}

/**
 * Finds the rows in the server's answer to `COPY … TO STDOUT`. pg's own parser would make three objects for each.
 * `pg-copy-streams` takes 40% more CPU, and joins the messages, so that each row's end would have to be found again.
 */
export class CopyFrames {
  readonly #onRow: RowHandler;
  #begun = false;
  /** A message that spans chunks, or only its header while its length is not known. */
  #partial: Buffer | undefined;
  #filled = 0;

  constructor(onRow: RowHandler) {
    this.#onRow = onRow;
  }

  /** Takes the socket's next bytes. */
  push(chunk: Buffer): Stop | undefined {
    let at = this.#fill(chunk, 0);
    const joined = this.#partial;
    if (joined && this.#filled === joined.length) {
      this.#partial = undefined;
      const wait = joined[0] === COPY_ROW ? this.#onRow(joined, HEADER_BYTES, joined.length) : undefined;
      if (wait) return { rest: chunk.subarray(at), wait };
    }
    while (at < chunk.length) {
      const kind = chunk[at];
      if (kind === COPY_BEGINS) this.#begun = true;
      else if (kind === COPY_ROW ? !this.#begun : kind !== NOTICE && kind !== PARAMETER)
        return { rest: chunk.subarray(at) };
      const length = at + HEADER_BYTES > chunk.length ? HEADER_BYTES : lengthAt(chunk, at);
      if (at + length > chunk.length) {
        this.#partial = Buffer.allocUnsafe(length);
        this.#filled = chunk.copy(this.#partial, 0, at);
        return undefined;
      }
      const wait = kind === COPY_ROW ? this.#onRow(chunk, at + HEADER_BYTES, at + length) : undefined;
      at += length;
      if (wait) return { rest: chunk.subarray(at), wait };
    }
    return undefined;
  }

  /** Adds to the partial message, and returns the offset after what it took. */
  #fill(chunk: Buffer, start: number): number {
    const message = this.#partial;
    if (!message) return start;
    const taken = chunk.copy(message, this.#filled, start);
    this.#filled += taken;
    if (this.#filled < message.length || lengthAt(message, 0) === message.length) return start + taken;
    this.#partial = Buffer.allocUnsafe(lengthAt(message, 0));
    message.copy(this.#partial);
    return this.#fill(chunk, start + taken);
  }
}

const BINARY_HEADER_BYTES = 19;
const CELL_COUNT_BYTES = 2;

/** Hands on the cells of each row of a binary COPY. Its header rides on its first row, and its trailer counts -1 cells. */
export function binaryRows(onCells: RowHandler): RowHandler {
  let skip = BINARY_HEADER_BYTES;
  return (bytes, start, end) => {
    const at = start + skip;
    skip = 0;
    return bytes[at] === 0xff ? undefined : onCells(bytes, at + CELL_COUNT_BYTES, end);
  };
}

function lengthAt(bytes: Buffer, at: number): number {
  const length = 1 + (int32At(bytes, at + 1) >>> 0);
  if (length > MAX_MESSAGE_BYTES) throw rowTooLarge();
  return length;
}
