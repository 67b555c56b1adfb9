import type { ColumnWriter } from "../../clickhouse/encode/block.ts";
import { ChangeReader, type ColumnMapping } from "../../engine/stream/segment.ts";
import { ChangeTuples, DELETE, INSERT, NULL, type Tuple, UNCHANGED } from "../../engine/stream/tuple.ts";
import type { LayoutColumn } from "../../engine/table/layout.ts";
import type { History } from "./state.ts";

const ABSENT = -1;

/** Where the tuples of one mapping have each of the history's columns. A value in an older type is taken as text. */
export class CellMap {
  readonly change: ChangeTuples;
  /** By column. */
  readonly cells: number[];
  /** Whether some cells are placed by their names alone, and whether a value is lost since even that fails. */
  readonly guesses: boolean;
  readonly losesValues: boolean;
  /** Whether its changes were made once the table had given up the history's key, and have the new one. */
  readonly hasNewKey: boolean;
  /** The columns that had another type than they have now. */
  readonly retyped: number[];
  readonly #keyCells: number[];
  readonly #hasOldKey: boolean;
  readonly #isIdentity: boolean[];
  readonly #columns: LayoutColumn[];
  readonly #missingValues: (Buffer | undefined)[];

  constructor({ cells, uncertain }: ColumnMapping, { layout: { columns, key }, newKey }: History) {
    const cellOf = new Map(cells.map(({ attnum, likely }, cell) => [attnum || likely, cell]));
    const inDoubt = columns.filter(({ attnum, dropped }) => !dropped && uncertain.includes(attnum));
    this.change = new ChangeTuples(cells.length);
    this.cells = columns.map(({ attnum, hashedWith }) => {
      const cell = cellOf.get(attnum) ?? ABSENT;
      // A change may have been queued before its column was hashed, or under another key.
      return cells[cell]?.hashedWith === hashedWith ? cell : ABSENT;
    });
    this.retyped = columns
      .filter(({ typeOid }, index) => (cells[this.cells[index] as number]?.typeOid ?? typeOid) !== typeOid)
      .map(({ attnum }) => attnum);
    this.guesses = inDoubt.length > 0 && cells.some(({ likely }) => likely !== undefined);
    this.losesValues =
      inDoubt.some(({ attnum }) => !cellOf.has(attnum)) && cells.some(({ attnum, likely }) => !attnum && likely === 0);
    this.#keyCells = key.map((attnum) => cellOf.get(attnum) ?? ABSENT);
    this.#hasOldKey = this.#keyCells.every((cell) => cells[cell]?.identity);
    const identitySize = cells.filter(({ identity }) => identity).length;
    const isUnderOwnKey = this.#hasOldKey && identitySize === key.length;
    this.hasNewKey = !isUnderOwnKey && newKey?.key.every((attnum) => cellOf.has(attnum)) === true;
    this.#isIdentity = this.cells.map((cell) => cells[cell]?.identity ?? false);
    this.#columns = columns;
    this.#missingValues = columns.map(({ missingValue }) => missingValue && Buffer.from(missingValue.text));
  }

  /** Reads a change, and takes what it can of the unchanged values from the old tuple. Returns whether the new one is whole. */
  read({ op, bytes, start, end }: ChangeReader): boolean {
    const { change } = this;
    change.read(op, bytes, start, end);
    return op === DELETE || change.complete() || this.cells.every((cell) => change.new.starts[cell] !== UNCHANGED);
  }

  /** Whether the change that was read says which rows it concerns. */
  hasKeys(op: number): boolean {
    const { old, new: now, hasOld } = this.change;
    for (const cell of this.#keyCells)
      if ((hasOld && !((old.starts[cell] as number) >= 0)) || (op !== DELETE && !((now.starts[cell] as number) >= 0)))
        return false;
    return op === INSERT || this.#hasOldKey;
  }

  changesKey(bytes: Buffer): boolean {
    return this.change.hasOld && this.change.differIn(this.#keyCells, bytes);
  }

  /** The key of the row after the change that was read, or before it, as JSON. */
  keyOf(side: "old" | "new", bytes: Buffer): string {
    const tuple = this.change[side === "old" && this.change.hasOld ? "old" : "new"];
    return JSON.stringify(tuple.texts(this.#keyCells, bytes));
  }

  /** An old tuple has only the columns of the replica identity. */
  write(writers: ColumnWriter[], tuple: Tuple, bytes: Buffer): void {
    const isOld = tuple === this.change.old;
    for (let index = 0; index < writers.length; index++) {
      const writer = writers[index] as ColumnWriter;
      const cell = this.cells[index] as number;
      const start = tuple.starts[cell] as number;
      if (start >= 0) writer.write(bytes, start, tuple.ends[cell] as number);
      else if (isOld && !(start === NULL && this.#isIdentity[index])) writer.writeBlank();
      else writeValue(writer, this.#withoutText(index, start));
    }
  }

  /** The values of the new tuple. */
  values(bytes: Buffer): Value[] {
    const { starts, ends } = this.change.new;
    return this.cells.map((cell, index) => {
      const start = starts[cell] as number;
      return start >= 0 ? bytes.subarray(start, ends[cell]) : this.#withoutText(index, start);
    });
  }

  /** A column that was added later has its default, since the row keeps this version from then on. */
  #withoutText(index: number, start: number): Value {
    if (this.cells[index] !== ABSENT) return start === UNCHANGED ? "unchanged" : "null";
    return this.#columns[index]?.dropped ? "blank" : (this.#missingValues[index] ?? "null");
  }
}

export type Value = Buffer | "null" | "blank" | "unchanged";

export function writeValue(writer: ColumnWriter, value: Value): void {
  if (typeof value !== "string") writer.write(value, 0, value.length);
  else if (value === "null") writer.writeNull();
  else writer.writeBlank();
}
