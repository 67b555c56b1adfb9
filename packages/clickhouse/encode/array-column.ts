import { BACKSLASH, CLOSE_BRACE, closingQuote, EQUALS, isWord, OPEN_BRACE, OPEN_BRACKET, QUOTE } from "./ascii.ts";
import type { Codec } from "./codec.ts";
import { type Column, ScalarColumn } from "./scalar-column.ts";
import { type Meter, Sink } from "./sink.ts";

const scratch = Buffer.alloc(64 * 1024);

/** Skips explicit bounds, as in `[0:1]={a,b}`. */
function skipBounds(bytes: Buffer, start: number, end: number): number {
  if (start === end || bytes[start] !== OPEN_BRACKET) return start;
  let at = start;
  while (at < end && bytes[at] !== EQUALS) at++;
  return at + 1;
}

/** In Native: the running count of elements at the end of each row, then the elements as one nullable column. */
export class ArrayColumn implements Column {
  unfit = 0;
  private count = 0;
  private readonly delimiter: number;
  private readonly offsets: Sink;
  private readonly elements: ScalarColumn;

  constructor(codec: Codec, delimiter: string, meter: Meter) {
    this.delimiter = delimiter.charCodeAt(0);
    this.offsets = new Sink(meter);
    this.elements = new ScalarColumn(codec, true, meter);
  }

  write(bytes: Buffer, start: number, end: number): void {
    const body = skipBounds(bytes, start, end);
    // Elements cannot be taken back, so a first pass proves that the text is an array.
    const dimensions = this.scan(bytes, body, end, false);
    if (dimensions > 0) this.scan(bytes, body, end, true);
    if (dimensions !== 1 || body > start || this.elements.unfit > 0) this.unfit++;
    this.elements.unfit = 0;
    this.offsets.integer(this.count, 8);
  }

  writeNull(): void {
    this.offsets.integer(this.count, 8);
  }

  take(): Buffer[] {
    this.count = 0;
    return [...this.offsets.take(), ...this.elements.take()];
  }

  /** Walks the elements in storage order. Returns the number of dimensions, or 0 for other text. */
  private scan(bytes: Buffer, start: number, end: number, emit: boolean): number {
    if (isWord(bytes, start, end, "{}")) return 1;
    let dimensions = 0;
    let depth = 0;
    for (let at = start; at < end; at++) {
      for (; at < end && bytes[at] === OPEN_BRACE; at++) depth++;
      dimensions ||= depth;
      const next = this.elementEnd(bytes, at, end);
      if (depth === 0 || depth !== dimensions || next <= at) return 0;
      if (emit) this.writeElement(bytes, at, next);
      for (at = next; at < end && depth > 0 && bytes[at] === CLOSE_BRACE; at++) depth--;
      if (depth === 0) return at === end ? dimensions : 0;
      if (bytes[at] !== this.delimiter) return 0;
    }
    return 0;
  }

  private elementEnd(bytes: Buffer, start: number, end: number): number {
    if (bytes[start] === QUOTE) return closingQuote(bytes, start, end) + 1;
    let at = start;
    while (at < end && bytes[at] !== this.delimiter && bytes[at] !== CLOSE_BRACE) at++;
    return at;
  }

  private writeElement(bytes: Buffer, start: number, end: number): void {
    this.count++;
    if (bytes[start] === QUOTE) this.writeEscaped(bytes, start + 1, end - 1);
    else if (isWord(bytes, start, end, "NULL")) this.elements.writeNull();
    else this.elements.write(bytes, start, end);
  }

  private writeEscaped(bytes: Buffer, start: number, end: number): void {
    // An escape at the very start, which every bytea has, can be skipped without a copy.
    const first = bytes[start] === BACKSLASH ? start + 1 : start;
    let nextEscape = first > start ? first + 1 : first;
    while (nextEscape < end && bytes[nextEscape] !== BACKSLASH) nextEscape++;
    if (nextEscape === end) return this.elements.write(bytes, first, end);

    const plain = end - start <= scratch.length ? scratch : Buffer.allocUnsafe(end - start);
    let length = 0;
    for (let at = start; at < end; at++) plain[length++] = bytes[bytes[at] === BACKSLASH ? ++at : at]!;
    this.elements.write(plain, 0, length);
  }
}
