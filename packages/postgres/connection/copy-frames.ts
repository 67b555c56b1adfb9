import { WalhouseError } from "../../core/errors.ts";

/** The largest row or change, as Postgres prints it, that the functions can hold. */
export const MAX_ROW_BYTES = 256 * 1024 * 1024;

export const rowTooLarge = (): WalhouseError =>
  new WalhouseError("ROW_TOO_LARGE", `A row is over ${MAX_ROW_BYTES / 2 ** 20} MiB as text`);

/** A message starts with its kind, then its length, which counts itself. */
const HEADER_BYTES = 5;
/** With room for the header, and for what a binary COPY puts around a value. */
const MAX_MESSAGE_BYTES = MAX_ROW_BYTES + 64;

const [COPY_BEGINS, COPY_ROW, NOTICE, PARAMETER] = Buffer.from("HdNS");

/** Finds the rows in the server's answer to `COPY … TO STDOUT`. pg's own parser would make three objects for each. */
export class CopyFrames {
  readonly #onRow: (bytes: Buffer, start: number, end: number) => void;
  #begun = false;
  /** A message that spans chunks, or only its header while its length is not known. */
  #partial: Buffer | undefined;
  #filled = 0;

  constructor(onRow: (bytes: Buffer, start: number, end: number) => void) {
    this.#onRow = onRow;
  }

  /** Takes the socket's next bytes. Once the rows have ended, it returns the bytes from there on. */
  push(chunk: Buffer): Buffer | undefined {
    let at = this.#fill(chunk, 0);
    while (at < chunk.length) {
      const kind = chunk[at];
      if (kind === COPY_BEGINS) this.#begun = true;
      else if (kind === COPY_ROW ? !this.#begun : kind !== NOTICE && kind !== PARAMETER) return chunk.subarray(at);
      const length = at + HEADER_BYTES > chunk.length ? HEADER_BYTES : lengthAt(chunk, at);
      if (at + length > chunk.length) {
        this.#partial = Buffer.allocUnsafe(length);
        this.#filled = chunk.copy(this.#partial, 0, at);
        return undefined;
      }
      if (kind === COPY_ROW) this.#onRow(chunk, at + HEADER_BYTES, at + length);
      at += length;
    }
    return undefined;
  }

  /** Adds to the partial message, and returns the offset after what it took. */
  #fill(chunk: Buffer, start: number): number {
    const message = this.#partial;
    if (!message) return start;
    const taken = chunk.copy(message, this.#filled, start);
    this.#filled += taken;
    if (this.#filled < message.length) return start + taken;
    const length = lengthAt(message, 0);
    if (length > message.length) {
      this.#partial = Buffer.allocUnsafe(length);
      message.copy(this.#partial);
    } else {
      this.#partial = undefined;
      if (message[0] === COPY_ROW) this.#onRow(message, HEADER_BYTES, length);
    }
    return this.#fill(chunk, start + taken);
  }
}

function lengthAt(bytes: Buffer, at: number): number {
  const length = 1 + bytes.readUInt32BE(at + 1);
  if (length > MAX_MESSAGE_BYTES) throw rowTooLarge();
  return length;
}
