import { viewOf } from "./bytes.ts";
import { ORIGIN, type Position, positionAt, positionOfVersion, STEP, versionBytes } from "./position.ts";
import { HEADER_BYTES, type Section, TRANSACTION } from "./section.ts";
import { damaged, TRUNCATE } from "./tuple.ts";

/** Where in a row's id its transaction's id lies. */
const XID_AT = 8;

/** Steps through the changes of a section that come after a position, without allocating for each. */
export class ChangeReader {
  op = 0;
  shape = 0;
  /** The change's tuples lie in `bytes`, from `start` to `end`. */
  bytes: Buffer = Buffer.alloc(0);
  start = 0;
  end = 0;
  /** The version of the change's new row, as a little-endian UInt128. */
  readonly version: Buffer;
  /** The same for the row's id, in a table with no key. */
  readonly rowId: Buffer = Buffer.alloc(16);
  #view = viewOf(this.bytes);
  readonly #versionView: DataView;
  readonly #buffers: Iterator<Buffer>;
  /** Records are in order, so once one is past this, no more are compared. */
  #after: Position | undefined;

  constructor({ epoch, records }: Section, after = ORIGIN) {
    this.version = versionBytes(positionAt(epoch, 0n));
    this.#versionView = viewOf(this.version);
    this.#buffers = records.values();
    this.#after = after;
  }

  get position(): Position {
    return positionOfVersion(this.version);
  }

  next(): boolean {
    while (this.#nextRecord()) {
      if (this.op === TRANSACTION) this.bytes.copy(this.rowId, XID_AT, this.start, this.end);
      else if (this.#after === undefined || this.position >= this.#after) {
        this.#after = undefined;
        return true;
      }
    }
    return false;
  }

  /** Sets `version` to that of the change's tombstone, or back to that of its new row. */
  stepTo(offset: typeof STEP.tombstone | typeof STEP.row): void {
    const step = this.#versionView.getUint32(0, true);
    this.#versionView.setUint32(0, step - (step % STEP.perChange) + offset, true);
  }

  #nextRecord(): boolean {
    while (this.end === this.bytes.length) {
      const { done, value } = this.#buffers.next();
      if (done) return false;
      [this.bytes, this.#view, this.end] = [value, viewOf(value), 0];
    }
    const { bytes, end: at } = this;
    const view = this.#view;
    this.start = at + HEADER_BYTES;
    this.end = this.start > bytes.length ? 0 : at + view.getUint32(at, true);
    if (this.end < this.start || this.end > bytes.length) throw damaged("its length is wrong");
    this.#versionView.setUint32(0, view.getUint32(at + 4, true) + STEP.row, true);
    this.#versionView.setBigUint64(4, view.getBigUint64(at + 8, true), true);
    this.shape = view.getUint16(at + 16, true);
    this.op = view.getUint8(at + 18);
    return true;
  }
}

export function lastTruncate(sections: Section[]): Position | undefined {
  let last: Position | undefined;
  for (const section of sections)
    for (const change = new ChangeReader(section); change.next(); ) if (change.op === TRUNCATE) last = change.position;
  return last;
}
