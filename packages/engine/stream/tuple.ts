import { isAscii } from "node:buffer";
import { int32At } from "../../common/bytes.ts";
import { WalhouseError } from "../../common/errors.ts";
import { HASH_BYTES, type HashKey } from "../../common/hash-key.ts";

const [NULL_CELL, UNCHANGED_CELL, TEXT_CELL] = Buffer.from("nut");

/** What `Tuple.starts` holds for a cell that has no text. */
export const NULL = -1;
export const UNCHANGED = -2;

export const damaged = (what: string): WalhouseError =>
  new WalhouseError("STREAM_DAMAGED", `A change is damaged: ${what}`);

/** What leaves Postgres of a cell: its value, NULL, or its hash under a key. */
export type CellRule = "keep" | "blank" | HashKey;

/** Up to this length, a loop copies faster than a call into Node does. */
const SHORT_BYTES = 64;

function copyBytes(from: Buffer, start: number, end: number, to: Buffer, at: number): number {
  if (end - start > SHORT_BYTES) from.copy(to, at, start, end);
  else for (let index = start; index < end; index++) to[at + index - start] = from[index] as number;
  return at + end - start;
}

/** Where the cells of one pgoutput tuple lie. One instance is reused for every row that has the same columns. */
export class Tuple {
  readonly starts: Int32Array;
  readonly ends: Int32Array;

  constructor(cellCount: number) {
    this.starts = new Int32Array(cellCount);
    this.ends = new Int32Array(cellCount);
  }

  /** Returns the offset after the tuple. */
  read(bytes: Buffer, start: number, limit: number): number {
    const { starts, ends } = this;
    if (start + 2 > limit || bytes.readUInt16BE(start) !== starts.length) throw damaged("its column count is wrong");
    let offset = start + 2;
    for (let cell = 0; cell < starts.length; cell++) {
      const kind = bytes[offset++];
      if (kind === TEXT_CELL && offset + 4 <= limit) {
        starts[cell] = offset + 4;
        offset += 4 + (int32At(bytes, offset) >>> 0);
        ends[cell] = offset;
      } else if (kind === NULL_CELL) starts[cell] = NULL;
      else if (kind === UNCHANGED_CELL) starts[cell] = UNCHANGED;
      else throw damaged("a value is of no known kind");
      if (offset > limit) throw damaged("a value runs past its end");
    }
    return offset;
  }

  /** Writes the tuple that was read from `bytes` to `out`, as `ChangeTuples.withheld` says. Returns the offset after it. */
  rewrite(bytes: Buffer, rules: CellRule[] | undefined, asciiOnly: boolean, out: Buffer, offset: number): number {
    let at = out.writeUInt16BE(this.starts.length, offset);
    for (let cell = 0; cell < this.starts.length; cell++) {
      const start = this.starts[cell] as number;
      const end = this.ends[cell] as number;
      const rule = rules?.[cell] ?? "keep";
      if (start === NULL || rule === "blank") out[at++] = NULL_CELL as number;
      else if (start === UNCHANGED || (asciiOnly && !isAscii(bytes.subarray(start, end))))
        out[at++] = UNCHANGED_CELL as number;
      else if (rule === "keep") at = copyBytes(bytes, start - 5, end, out, at);
      else {
        out[at] = TEXT_CELL as number;
        out.set(rule.hash(bytes, start, end), out.writeInt32BE(HASH_BYTES, at + 1));
        at += 5 + HASH_BYTES;
      }
    }
    return at;
  }
}

const [NEW_TAG, KEY_TAG, OLD_TAG] = Buffer.from("NKO");
export const [INSERT, UPDATE, DELETE, TRUNCATE, OVERSIZE] = [...Buffer.from("IUDTX")] as [
  number,
  number,
  number,
  number,
  number,
];

/** The tuples of an insert, update or delete, as pgoutput lays them out after the relation's OID. */
export class ChangeTuples {
  readonly old: Tuple;
  readonly new: Tuple;
  hasOld = false;
  #length = 0;

  constructor(cellCount: number) {
    this.old = new Tuple(cellCount);
    this.new = new Tuple(cellCount);
  }

  read(op: number, bytes: Buffer, start: number, end: number): void {
    let offset = start;
    this.#length = end - start;
    this.hasOld = op !== INSERT && (bytes[offset] === KEY_TAG || bytes[offset] === OLD_TAG);
    if (this.hasOld) offset = this.old.read(bytes, offset + 1, end);
    if (op !== DELETE) {
      if (bytes[offset] !== NEW_TAG) throw damaged("it has no new row");
      offset = this.new.read(bytes, offset + 1, end);
    } else if (!this.hasOld) throw damaged("it has no old key");
    if (offset !== end) throw damaged("bytes are left over");
  }

  /**
   * The change that was just read, with each cell as its rule has it. With `asciiOnly`, any other text is marked as
   * unchanged, which says that the change lacks it. The result is valid until the next call.
   */
  withheld(op: number, bytes: Buffer, rules: CellRule[] | undefined, asciiOnly: boolean): Uint8Array {
    const most = this.#length + 2 * this.new.starts.length * HASH_BYTES;
    const out = most <= SCRATCH.length ? SCRATCH : Buffer.allocUnsafe(most);
    let at = 0;
    if (this.hasOld) at = this.old.rewrite(bytes, rules, asciiOnly, out, out.writeUInt8(OLD_TAG as number, at));
    if (op !== DELETE) at = this.new.rewrite(bytes, rules, asciiOnly, out, out.writeUInt8(NEW_TAG as number, at));
    return new Uint8Array(out.buffer, out.byteOffset, at);
  }
}

const SCRATCH = Buffer.allocUnsafeSlow(256 * 1024);
