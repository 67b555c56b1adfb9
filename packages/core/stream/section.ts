import { viewOf } from "./bytes.ts";
import type { Position } from "./position.ts";
import type { Shape } from "./shape.ts";
import { damaged } from "./tuple.ts";

/**
 * One table's changes, in order. Each record is
 *
 *     length u32 | step u32 | commit LSN u64 | shape u16 | op u8 | the tuples as pgoutput sent them
 *
 * in little-endian order, so that step and LSN are the low twelve bytes of the row's version as they stand.
 */
export interface Section {
  oid: number;
  epoch: number;
  shapes: Shape[];
  records: Buffer[];
}

/** A record that is no change. It holds the u64 id of the transaction that the next changes belong to. */
export const TRANSACTION = "B".charCodeAt(0);

const HEADER_BYTES = 19;
const FIRST_PAGE_BYTES = 4096;
const LARGEST_PAGE_BYTES = 1 << 20;

export class SectionBuilder {
  readonly #section: Section;
  #page = Buffer.allocUnsafe(FIRST_PAGE_BYTES);
  #view = viewOf(this.#page);
  #used = 0;
  #lastShape: Shape | undefined;
  #lastShapeIndex = 0;
  #lastXid = 0;

  constructor(oid: number, epoch: number) {
    this.#section = { oid, epoch, shapes: [], records: [] };
  }

  /** Returns the bytes that the record took. */
  add(lsn: bigint, step: number, op: number, shape: Shape | undefined, tuples: Uint8Array): number {
    if (shape && shape !== this.#lastShape) this.#useShape(shape);
    const length = HEADER_BYTES + tuples.length;
    if (this.#used + length > this.#page.length) this.#turnPage(length);
    const view = this.#view;
    const at = this.#used;
    view.setUint32(at, length, true);
    view.setUint32(at + 4, step, true);
    view.setBigUint64(at + 8, lsn, true);
    view.setUint16(at + 16, this.#lastShapeIndex, true);
    view.setUint8(at + 18, op);
    this.#page.set(tuples, at + HEADER_BYTES);
    this.#used += length;
    return length;
  }

  /** Says which transaction the next record belongs to. Returns the bytes that this took. */
  mention(lsn: bigint, step: number, xid: number): number {
    if (xid === this.#lastXid) return 0;
    this.#lastXid = xid;
    const id = Buffer.allocUnsafe(8);
    id.writeBigUInt64LE(BigInt(xid));
    return this.add(lsn, step, TRANSACTION, undefined, id);
  }

  finish(): Section {
    this.#section.records.push(this.#page.subarray(0, this.#used));
    return this.#section;
  }

  #useShape(shape: Shape): void {
    const known = this.#section.shapes.indexOf(shape);
    this.#lastShapeIndex = known >= 0 ? known : this.#section.shapes.push(shape) - 1;
    this.#lastShape = shape;
  }

  #turnPage(atLeast: number): void {
    this.#section.records.push(this.#page.subarray(0, this.#used));
    this.#page = Buffer.allocUnsafe(Math.max(atLeast, Math.min(this.#page.length * 4, LARGEST_PAGE_BYTES)));
    this.#view = viewOf(this.#page);
    this.#used = 0;
  }
}

/** Steps through the records of one buffer, without allocating. */
export class RecordReader {
  readonly bytes: Buffer;
  readonly #view: DataView;
  #at = 0;
  op = 0;
  shape = 0;
  /** Where the tuples start and end. */
  start = 0;
  end = 0;

  constructor(bytes: Buffer) {
    this.bytes = bytes;
    this.#view = viewOf(bytes);
  }

  next(): boolean {
    const { bytes } = this;
    if (this.end === bytes.length) return false;
    const at = this.end;
    this.#at = at;
    this.start = at + HEADER_BYTES;
    this.end = this.start > bytes.length ? 0 : at + this.#view.getUint32(at, true);
    if (this.end < this.start || this.end > bytes.length) throw damaged("its length is wrong");
    this.shape = this.#view.getUint16(at + 16, true);
    this.op = bytes[at + 18] as number;
    return true;
  }

  /** Sets the step and LSN of a little-endian version. `offset` is one of STEP's. */
  writeVersion(version: Buffer, offset: number): void {
    for (let index = 0; index < 12; index++) version[index] = this.bytes[this.#at + 4 + index] as number;
    version[0] = (version[0] as number) + offset;
  }
}

export const positionOfVersion = (version: Buffer): Position => Buffer.from(version).reverse().toString("hex");
