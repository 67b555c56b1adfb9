import { viewOf } from "./bytes.ts";
import type { Shape } from "./shape.ts";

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

export const HEADER_BYTES = 19;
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
