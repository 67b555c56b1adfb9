import { isAscii } from "node:buffer";
import { type ByteRange, int32At } from "../../common/bytes.ts";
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

/** A tuple starts with its count of cells, and a cell's text follows its kind and its length. */
const COUNT_BYTES = 2;
const TEXT_HEADER_BYTES = 5;

/** Where the cells of one pgoutput tuple lie. One instance is reused for every row that has the same columns. */
export class Tuple {
  readonly starts: Int32Array;
  readonly ends: Int32Array;
  #start = 0;

  constructor(cellCount: number) {
    this.starts = new Int32Array(cellCount);
    this.ends = new Int32Array(cellCount);
  }

  /** Returns the offset after the tuple. */
  read(bytes: Buffer, start: number, limit: number): number {
    const { starts, ends } = this;
    let offset = start + COUNT_BYTES;
    if (offset > limit || bytes.readUInt16BE(start) !== starts.length) throw damaged("its column count is wrong");
    this.#start = start;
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

  texts(cells: number[], bytes: Buffer): string[] {
    return cells.map((cell) => bytes.toString("utf8", this.starts[cell], this.ends[cell]));
  }

  /** Writes the tuple that was read from `bytes` to `out`, as `ChangeTuples.withheld` says. Returns the offset after it. */
  rewrite(bytes: Buffer, rules: CellRule[] | undefined, asciiOnly: boolean, out: Buffer, offset: number): number {
    let at = offset;
    // Cells that stay as they are, from `kept` up to `end`, are copied together.
    let kept = this.#start;
    let end = kept + COUNT_BYTES;
    for (let cell = 0; cell < this.starts.length; cell++) {
      const start = this.starts[cell] as number;
      const before = end;
      end = start < 0 ? before + 1 : (this.ends[cell] as number);
      const rule = rules?.[cell] ?? "keep";
      const isLeftOut = start >= 0 && asciiOnly && !isAscii(bytes.subarray(start, end));
      if (rule !== "blank" && !isLeftOut && (rule === "keep" || start < 0)) continue;
      at += bytes.copy(out, at, kept, before);
      kept = end;
      if (rule === "blank") out[at++] = NULL_CELL as number;
      else if (rule === "keep" || isLeftOut) out[at++] = UNCHANGED_CELL as number;
      else {
        out[at] = TEXT_CELL as number;
        out.set(rule.hash(bytes, start, end), out.writeInt32BE(HASH_BYTES, at + 1));
        at += TEXT_HEADER_BYTES + HASH_BYTES;
      }
    }
    return at + bytes.copy(out, at, kept, end);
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

  /** Takes what it can of the unchanged TOAST values from the old tuple. Returns whether the new one is then whole. */
  complete(): boolean {
    const { old, new: now, hasOld } = this;
    let whole = true;
    for (let cell = 0; cell < now.starts.length; cell++) {
      if (now.starts[cell] !== UNCHANGED) continue;
      if (hasOld && (old.starts[cell] as number) >= 0)
        [now.starts[cell], now.ends[cell]] = [old.starts[cell] as number, old.ends[cell] as number];
      else whole = false;
    }
    return whole;
  }

  /** Whether the two tuples differ in one of these cells. Both must have text in all of them. */
  differIn(cells: number[], bytes: Buffer): boolean {
    const { old, new: now } = this;
    return cells.some(
      (cell) => bytes.compare(bytes, old.starts[cell], old.ends[cell], now.starts[cell], now.ends[cell]) !== 0,
    );
  }

  /**
   * The change that was just read, with each cell as its rule has it. With `asciiOnly`, any other text is marked as
   * unchanged, which says that the change lacks it. The result is valid until the next call.
   */
  withheld(op: number, bytes: Buffer, rules: CellRule[] | undefined, asciiOnly: boolean): ByteRange {
    const most = this.#length + 2 * this.new.starts.length * HASH_BYTES;
    const out = most <= SCRATCH.length ? SCRATCH : Buffer.allocUnsafe(most);
    let at = 0;
    if (this.hasOld) at = this.old.rewrite(bytes, rules, asciiOnly, out, out.writeUInt8(OLD_TAG as number, at));
    if (op !== DELETE) at = this.new.rewrite(bytes, rules, asciiOnly, out, out.writeUInt8(NEW_TAG as number, at));
    return { bytes: out, start: 0, end: at };
  }
}

const SCRATCH = Buffer.allocUnsafeSlow(256 * 1024);
