// Turns a table's changes into the rows of its history.
//
// An update leaves out the long values that it did not touch. The stored table reads those from Postgres again, but that
// may give a later value. So here they come from the row's previous version: in the same batch, or else in ClickHouse.

import type { ColumnWriter } from "../../clickhouse/encode/block.ts";
import { slicesOf } from "../../common/lists.ts";
import { reachableNeeds } from "../../engine/apply/write.ts";
import {
  epochOf,
  justAfter,
  latest,
  lsnOf,
  type Position,
  positionAt,
  STEP,
  stepOf,
} from "../../engine/stream/position.ts";
import { ChangeReader, type Section } from "../../engine/stream/segment.ts";
import { DELETE, INSERT, OVERSIZE, TRUNCATE } from "../../engine/stream/tuple.ts";
import { ColumnsTooNarrow } from "../../engine/table/widening.ts";
import { CellMap, writeValue } from "./cell-map.ts";
import { withDoubt } from "./coverage.ts";
import { doubtNow, withWiderColumns } from "./follow.ts";
import { changeKeyAt } from "./new-key.ts";
import { recordTruncate } from "./reconcile.ts";
import { type Completed, Rows, type Version, writeWithPrevious } from "./rows.ts";
import type { Doubt, History, Moment } from "./state.ts";
import type { HistoryWork } from "./work.ts";

const KEYS_PER_INSERT = 5000;

/** Given the version of a change's row, the place between that change and the one before it. */
const beforeChange = (row: Position): Position => positionAt(epochOf(row), lsnOf(row), stepOf(row) - STEP.row);

function withFormerTypes(history: History, versions: ReadonlyMap<number, Position>): History {
  const known = [...versions].filter(([attnum]) => history.altered?.[attnum] !== undefined);
  return known.length > 0 ? { ...history, altered: { ...history.altered, ...Object.fromEntries(known) } } : history;
}

/** The changes after a position, up to the next TRUNCATE or the first change under a new key. */
class Stretch {
  /** Unset if it takes in all the changes. */
  end: { by: "truncate" | "new-key"; at: Moment } | undefined;
  readonly #on: HistoryWork;
  readonly #sections: Section[];
  readonly #after: Position;
  /** The keys that updates with unchanged values begin from. */
  readonly #builtOn = new Set<string>();
  /** By attnum, the last change in which a column had a former type. */
  readonly #lastInFormerType = new Map<number, Position>();
  readonly #doubts = new Map<string, { kind: Doubt["kind"]; atUs: number }>();

  constructor(on: HistoryWork, sections: Section[], after: Position) {
    this.#on = on;
    this.#sections = sections;
    this.#after = after;
  }

  async write(): Promise<void> {
    const rows = new Rows(this.#on, this.#after);
    const completed = await rows.inserter.run(async () => {
      await this.#forEach(rows, (record, map, isWhole) => this.#writeWhole(rows, record, map, isWhole));
      this.#noteDoubts();
      return this.#builtOn.size > 0 ? this.#completeInBatch(rows) : [];
    });
    const { doubt } = this.#on.history;
    if (doubt?.kind === "missed" && !doubt.compared) return;
    for (const some of slicesOf(completed, KEYS_PER_INSERT)) await writeWithPrevious(this.#on, this.#after, some);
  }

  #doubt(kind: Doubt["kind"], why: string, { committedAtUs }: ChangeReader): void {
    if (!this.#doubts.has(why)) this.#doubts.set(why, { kind, atUs: committedAtUs });
  }

  #noteDoubts(): void {
    const rereads = this.#builtOn.size > 0 || this.#doubts.size > 0;
    this.#on.change((before, draft) => {
      const history = [...this.#doubts].reduce(
        (result: History, [why, { kind, atUs }]) => {
          const doubt = doubtNow(draft, kind, why);
          return withDoubt(result, atUs > 0 ? { ...doubt, sinceUs: atUs - 1 } : doubt);
        },
        withFormerTypes(before, this.#lastInFormerType),
      );
      return history.doubt && rereads ? { ...history, doubt: { ...history.doubt, rereads } } : history;
    });
  }

  /** Visits each change that can be recorded, once its tuples have been read. */
  async #forEach(rows: Rows, visit: (record: ChangeReader, map: CellMap, isWhole: boolean) => void): Promise<void> {
    const { history } = this.#on;
    for (const section of this.#sections) {
      const maps = section.mappings.map((mapping) => new CellMap(mapping, history));
      for (const record = new ChangeReader(section, this.#after); record.next(); ) {
        const { op, committedAtUs: timeUs } = record;
        const map = maps[record.mappingIndex] as CellMap;
        if (timeUs === 0) this.#doubt("missed", "changes were queued while it was off", record);
        else if (op === OVERSIZE) this.#doubt("missed", "a row was too large", record);
        else if (op === TRUNCATE) {
          this.end = { by: "truncate", at: { version: record.position, timeUs } };
          return;
        } else if (map.hasNewKey) {
          this.end = { by: "new-key", at: { version: beforeChange(record.position), timeUs } };
          return;
        } else {
          const isWhole = map.read(record);
          if (map.hasKeys(op)) visit(record, map, isWhole);
          else this.#doubt("missed", "some changes came without the table's key", record);
        }
        const wait = rows.inserter.flushIfFull();
        if (wait) await wait;
      }
    }
  }

  /** A change of the key ends one row and begins another. */
  #writeWhole(rows: Rows, record: ChangeReader, map: CellMap, isWhole: boolean): void {
    const { op, bytes } = record;
    for (const attnum of map.retyped) this.#lastInFormerType.set(attnum, record.position);
    const endsRow = op === DELETE || map.changesKey(bytes);
    if (endsRow) {
      map.write(rows.writers, map.change.old, bytes);
      record.stepTo(STEP.tombstone);
      rows.end(record, "delete");
      record.stepTo(STEP.row);
    }
    if (op === DELETE) return;
    if (map.losesValues)
      return this.#doubt("missed", "columns changed too quickly to tell which one a value was in", record);
    // Postgres sends an update that brings a row into a filter as an insert, and still leaves out what it did not touch.
    if (op === INSERT && !isWhole)
      return this.#doubt("missed", "a row came into the publication's filter without its long values", record);
    if (map.guesses) this.#doubt("if-different", "columns were added and dropped at once", record);
    if (isWhole) {
      map.write(rows.writers, map.change.new, bytes);
      rows.end(record, op === INSERT || endsRow ? "insert" : "update");
    } else this.#builtOn.add(map.keyOf("old", bytes));
  }

  /** Goes through the changes again. It writes the updates that earlier ones complete, and returns the others. */
  async #completeInBatch(rows: Rows): Promise<Completed[]> {
    const lastOf = new Map<string, Version>();
    const left: Completed[] = [];
    const isStale = this.#doubts.values().some(({ kind }) => kind === "missed");
    await this.#forEach(rows, (record, map, isWhole) => {
      const { op, bytes, committedAtUs } = record;
      if (op === DELETE || map.losesValues || isStale) return;
      const [key, oldKey] = [map.keyOf("new", bytes), map.keyOf("old", bytes)];
      if (isWhole && this.#builtOn.has(key)) lastOf.set(key, { values: map.values(bytes), origin: key });
      if (isWhole) return;
      const previous = lastOf.get(oldKey);
      const values = map
        .values(bytes)
        .map((value, index) => (value === "unchanged" ? (previous?.values[index] ?? value) : value));
      const version = { values, origin: previous?.origin ?? oldKey };
      const operation = key === oldKey ? "update" : "insert";
      lastOf.set(key, version);
      if (values.includes("unchanged")) {
        left.push({ ...version, version: Buffer.from(record.version), committedAtUs, operation });
        return;
      }
      for (const [index, value] of values.entries()) writeValue(rows.writers[index] as ColumnWriter, value);
      rows.end(record, operation);
    });
    return left;
  }
}

/** Returns false if the changes must come again. */
export async function recordChanges(on: HistoryWork, sections: Section[], from: Position): Promise<boolean> {
  try {
    // Changes that were made under a former key have been recorded by then.
    for (let after = latest(from, on.history.firstVersion); ; ) {
      const stretch = new Stretch(on, sections, after);
      await stretch.write();
      if (!stretch.end) return true;
      const { by, at } = stretch.end;
      if (by === "new-key") changeKeyAt(on, at);
      if (by === "new-key" || !(await recordTruncate(on, at))) return false;
      after = justAfter(at.version);
    }
  } catch (error) {
    if (!(error instanceof ColumnsTooNarrow)) throw error;
    const needs = await reachableNeeds(on.target, error.needs);
    on.change((history, { context }) => withWiderColumns(history, needs, context));
    return false;
  }
}
