import { isAscii } from "node:buffer";
import { int32At } from "../../common/bytes.ts";
import { WalhouseError } from "../../common/errors.ts";

const [NULL_CELL, UNCHANGED_CELL, TEXT_CELL] = Buffer.from("nut");

/** What `Tuple.starts` holds for a cell that has no text. */
export const NULL = -1;
export const UNCHANGED = -2;

export const damaged = (what: string): WalhouseError =>
  new WalhouseError("STREAM_DAMAGED", `A change is damaged: ${what}`);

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

  constructor(cellCount: number) {
    this.old = new Tuple(cellCount);
    this.new = new Tuple(cellCount);
  }

  read(op: number, bytes: Buffer, start: number, end: number): void {
    let offset = start;
    this.hasOld = op !== INSERT && (bytes[offset] === KEY_TAG || bytes[offset] === OLD_TAG);
    if (this.hasOld) offset = this.old.read(bytes, offset + 1, end);
    if (op !== DELETE) {
      if (bytes[offset] !== NEW_TAG) throw damaged("it has no new row");
      offset = this.new.read(bytes, offset + 1, end);
    } else if (!this.hasOld) throw damaged("it has no old key");
    if (offset !== end) throw damaged("bytes are left over");
  }

  /**
   * The change that was just read, with NULL in every cell for which `keep` is false. With `asciiOnly`, any other text
   * is marked as unchanged, which says that the change lacks it.
   */
  blanked(op: number, bytes: Buffer, keep: boolean[] | undefined, asciiOnly: boolean): Buffer {
    const parts: Uint8Array[] = [];
    const add = (tag: number | undefined, { starts, ends }: Tuple): void => {
      parts.push(Uint8Array.of(tag as number, starts.length >> 8, starts.length));
      for (const [cell, start] of starts.entries()) {
        if (start === NULL || keep?.[cell] === false) parts.push(NULL_BYTE);
        else if (start === UNCHANGED || (asciiOnly && !isAscii(bytes.subarray(start, ends[cell]))))
          parts.push(UNCHANGED_BYTE);
        else parts.push(bytes.subarray(start - 5, ends[cell]));
      }
    };
    if (this.hasOld) add(OLD_TAG, this.old);
    if (op !== DELETE) add(NEW_TAG, this.new);
    return Buffer.concat(parts);
  }
}

const NULL_BYTE = Buffer.from("n");
const UNCHANGED_BYTE = Buffer.from("u");
