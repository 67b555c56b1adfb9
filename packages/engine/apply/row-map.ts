import type { ColumnWriter } from "../../clickhouse/encode/block.ts";
import { hasKey } from "../catalog/catalog.ts";
import type { ColumnMapping } from "../stream/segment.ts";
import { ChangeTuples, NULL, type Tuple, UNCHANGED } from "../stream/tuple.ts";
import { type Layout, timeColumns } from "../table/layout.ts";

/** What `RowMap.cells` holds for a column that has no cell. */
const ABSENT = -1;
const UNCERTAIN = -2;

/** Maps the tuples of one mapping to a table's columns as they are now, by attnum. */
export class RowMap {
  readonly change: ChangeTuples;
  /** Whether inserts carry the key, and whether updates and deletes carry the old one. */
  readonly hasKey: boolean;
  readonly hasOldKey: boolean;
  readonly #layout: Layout;
  /** By column. */
  readonly #cells: Int32Array;
  readonly #missingValues: (Buffer | undefined)[];
  /** What a tombstone holds in each column of `timeColumns`. */
  readonly #times: (Buffer | undefined)[];
  readonly #keyCells: number[];
  readonly #labels: { cell: number; labels: Set<string> }[];
  readonly #uncertain: boolean;

  constructor(mapping: ColumnMapping, layout: Layout) {
    const cellOf = new Map(mapping.cells.map((cell, index) => [cell.attnum, index]));
    const uncertain = new Set(mapping.uncertain);
    // A change may have been queued before its column was hashed, or under another key.
    for (const { attnum, hashedWith } of layout.columns) {
      const cell = mapping.cells[cellOf.get(attnum) ?? ABSENT];
      if (!cell || cell.hashedWith === hashedWith) continue;
      cellOf.delete(attnum);
      uncertain.add(attnum);
    }
    this.change = new ChangeTuples(mapping.cells.length);
    this.#layout = layout;
    this.#keyCells = layout.key.map((attnum) => cellOf.get(attnum) ?? ABSENT);
    this.#labels = mapping.cells.flatMap(({ attnum }, cell) => {
      const labels = !hasKey(layout) || layout.key.includes(attnum) ? mapping.labels?.[attnum] : undefined;
      return labels ? [{ cell, labels: new Set(labels) }] : [];
    });
    this.hasKey = !this.#keyCells.includes(ABSENT);
    this.hasOldKey = this.#keyCells.every((cell) => mapping.cells[cell]?.identity);
    this.#cells = Int32Array.from(layout.columns, ({ attnum, typeOid, dropped }) => {
      const cell = cellOf.get(attnum) ?? ABSENT;
      const retyped = cell !== ABSENT && mapping.cells[cell]?.typeOid !== typeOid;
      if (layout.key.includes(attnum) || !(retyped || uncertain.has(attnum))) return cell;
      return dropped ? (retyped ? ABSENT : cell) : UNCERTAIN;
    });
    this.#missingValues = layout.columns.map(({ missingValue, dropped }) =>
      missingValue && !dropped ? Buffer.from(missingValue.text) : undefined,
    );
    const times = new Set(timeColumns(layout));
    const now = new Date().toISOString().replace("T", " ").slice(0, -1);
    this.#times = layout.columns.map((column) =>
      times.has(column) ? Buffer.from(column.source.base === "date" ? now.slice(0, 10) : now) : undefined,
    );
    this.#uncertain = this.#cells.includes(UNCERTAIN);
  }

  /** As `ChangeTuples.complete`, but a value that is in doubt counts as lacking too. */
  complete(): boolean {
    return this.change.complete() && !this.#uncertain;
  }

  /** The indexes of the live columns for which the new tuple has no value. */
  lacking(): number[] {
    const { starts } = this.change.new;
    const lacks = (cell: number): boolean => cell === UNCERTAIN || starts[cell] === UNCHANGED;
    return [...this.#cells].flatMap((cell, index) =>
      lacks(cell) && !this.#layout.columns[index]?.dropped ? [index] : [],
    );
  }

  /** A key with a label that its enum no longer has names no row. */
  keyIsIn(tuple: Tuple, bytes: Buffer): boolean {
    for (const cell of this.#keyCells) if (!((tuple.starts[cell] as number) >= 0)) return false;
    return this.labelsAreCurrent(tuple, bytes);
  }

  /** Whether a tuple's enum labels all still exist. It looks at the key's columns, or at all where there is no key. */
  labelsAreCurrent({ starts, ends }: Tuple, bytes: Buffer): boolean {
    for (const { cell, labels } of this.#labels)
      if (starts[cell] !== NULL && !labels.has(bytes.toString("utf8", starts[cell], ends[cell]))) return false;
    return true;
  }

  keyText(tuple: Tuple, bytes: Buffer): string[] {
    return tuple.texts(this.#keyCells, bytes);
  }

  /** `writers` are parallel to the layout's key. */
  writeKey(writers: ColumnWriter[], { starts, ends }: Tuple, bytes: Buffer): void {
    for (const [part, cell] of this.#keyCells.entries())
      writers[part]?.write(bytes, starts[cell] as number, ends[cell] as number);
  }

  keyChanged(bytes: Buffer): boolean {
    return this.change.differIn(this.#keyCells, bytes);
  }

  writeColumn(writer: ColumnWriter, index: number, bytes: Buffer): void {
    const { starts, ends } = this.change.new;
    const cell = this.#cells[index] as number;
    const start = cell < 0 ? NULL : (starts[cell] as number);
    const missingValue = cell === ABSENT ? this.#missingValues[index] : undefined;
    if (start >= 0) writer.write(bytes, start, ends[cell] as number);
    else if (missingValue) writer.write(missingValue, 0, missingValue.length);
    else if (cell === ABSENT && this.#layout.columns[index]?.dropped) writer.writeBlank();
    else if (cell < 0 || starts[cell] === NULL) writer.writeNull();
    else writer.writeBlank();
  }

  /** A tombstone holds the old key, and none of the row's other values. */
  writeOldKey(writers: ColumnWriter[], bytes: Buffer): void {
    const { starts, ends } = this.change.old;
    for (let index = 0; index < writers.length; index++) {
      const writer = writers[index] as ColumnWriter;
      const cell = this.#cells[index] as number;
      const time = this.#times[index];
      if (this.#keyCells.includes(cell)) writer.write(bytes, starts[cell] as number, ends[cell] as number);
      else if (time) writer.write(time, 0, time.length);
      else writer.writeBlank();
    }
  }
}
