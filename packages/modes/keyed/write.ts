import type { ColumnWriter } from "../../clickhouse/encode/block.ts";
import { KeySets } from "../../clickhouse/encode/key-sets.ts";
import { resize } from "../../common/throttle.ts";
import { Inserter } from "../../engine/apply/inserter.ts";
import { RowMap } from "../../engine/apply/row-map.ts";
import { type CellWriter, hashingWriter } from "../../engine/backfill/copied-rows.ts";
import { because } from "../../engine/catalog/reasons.ts";
import type { ChangesToWrite, TableWork, Written } from "../../engine/extensions.ts";
import type { Resources } from "../../engine/resources.ts";
import { justAfter, type Position, STEP } from "../../engine/stream/position.ts";
import { ChangeReader, type Section } from "../../engine/stream/segment.ts";
import { DELETE, INSERT, OVERSIZE, TRUNCATE, type Tuple } from "../../engine/stream/tuple.ts";
import { isWhole } from "../../engine/table/backfill.ts";
import { keyColumns, type Layout, type LayoutColumn, rowsCanMove } from "../../engine/table/layout.ts";
import { wantBackfill } from "../../engine/table/lifecycle/backfills.ts";
import { backfillsIn } from "../../engine/table/table-state.ts";
import type { TargetTable } from "../../engine/table/target-table.ts";
import { rowTooLarge } from "../../postgres/connection/copy-frames.ts";
import { tookTooLong } from "../../postgres/connection/errors.ts";
import type { Published } from "../../postgres/replication/row-filter.ts";
import { readByKey } from "../../postgres/scan/scans.ts";
import { markMoves } from "./moves.ts";

/** Turns one table's records into rows. */
class ChangeWriter {
  readonly partial = new Map<string, PartialChange>();
  truncatedAt: Position | undefined;
  lackedKey = false;
  onlyInserts = true;
  /** The keys of the rows that were written. They are kept only if they are asked for. */
  readonly changedKeys: KeySets | undefined;
  readonly #inserter: Inserter;
  readonly #table: TargetTable;
  readonly #after: Position;

  constructor(inserter: Inserter, table: TargetTable, { after, listsKeys }: ChangesToWrite) {
    this.changedKeys = listsKeys ? new KeySets(table.layout) : undefined;
    this.#inserter = inserter;
    this.#table = table;
    this.#after = after;
  }

  async write(section: Section): Promise<void> {
    const maps = section.mappings.map((mapping) => new RowMap(mapping, this.#table.layout));
    for (const record = new ChangeReader(section, this.#after); record.next(); ) {
      if (record.op !== INSERT) {
        this.onlyInserts = false;
        this.#inserter.distinctKeys = false;
      }
      if (record.op === TRUNCATE) this.truncatedAt = record.position;
      else if (record.op === OVERSIZE) throw rowTooLarge();
      else this.#change(record, maps[record.mappingIndex] as RowMap);
      const wait = this.#inserter.flushIfFull();
      if (wait) await wait;
    }
  }

  #change(record: ChangeReader, map: RowMap): void {
    const { op, bytes, start, end, version } = record;
    const { change } = map;
    const { block } = this.#inserter;
    change.read(op, bytes, start, end);
    const whole = op === DELETE || map.complete();
    const keyed = op === INSERT ? map.hasKey : map.hasOldKey && (!change.hasOld || map.keyIsIn(change.old, bytes));
    if (!keyed || (op !== DELETE && !map.keyIsIn(change.new, bytes))) {
      this.lackedKey = true;
      return;
    }
    if (change.hasOld && (op === DELETE || map.keyChanged(bytes))) {
      map.writeOldKey(block.writers, bytes);
      this.#noteKey(map, change.old, bytes);
      record.stepTo(STEP.tombstone);
      block.endRow(version, true);
      record.stepTo(STEP.row);
    }
    if (op === DELETE) return;
    const lacking = whole ? undefined : map.lacking();
    if (lacking?.length) {
      const key = map.keyText(change.new, bytes);
      this.partial.set(JSON.stringify(key), {
        map,
        key,
        version: Buffer.from(version),
        op,
        bytes,
        start,
        end,
        lacking,
      });
      return;
    }
    const { writers } = block;
    for (let index = 0; index < writers.length; index++) map.writeColumn(writers[index] as ColumnWriter, index, bytes);
    block.endRow(version, false);
    this.#noteKey(map, change.new, bytes);
  }

  /** Once the partial changes have been written too. */
  notePartialKeys(): void {
    for (const { map, op, bytes, start, end } of this.partial.values()) {
      map.change.read(op, bytes, start, end);
      map.complete();
      this.#noteKey(map, map.change.new, bytes);
    }
  }

  #noteKey(map: RowMap, tuple: Tuple, bytes: Buffer): void {
    if (!this.changedKeys) return;
    map.writeKey(this.changedKeys.writers, tuple, bytes);
    this.changedKeys.endKey();
  }
}

export async function writeByKey(work: TableWork, changes: ChangesToWrite): Promise<Written> {
  const { resources, published, table, target } = work;
  // A backfill that has yet to start will read every row anyway.
  const isCovered = backfillsIn(table, "queued").some(isWhole);
  const inserter = new Inserter(resources, target);
  const writer = new ChangeWriter(inserter, target, changes);
  await inserter.run(async () => {
    for (const section of changes.sections) await writer.write(section);
    if (writer.partial.size === 0 || isCovered) return;
    await reread(resources, published, target.layout, [...writer.partial.values()], inserter);
    writer.notePartialKeys();
  });
  resources.telemetry.metric("Rows", inserter.rows);
  // An insert has no earlier place, unless a row that only ClickHouse holds has its key.
  if (rowsCanMove(target.layout) && (!writer.onlyInserts || work.ownRows.length > 0))
    await markMoves(resources.target, target, justAfter(changes.after), inserter.rows);
  if (writer.lackedKey && !isCovered) work.decide((draft) => wantBackfill(draft, because("changes-lacked-key")));
  return { unfit: inserter.unfit, truncatedAt: writer.truncatedAt, changedKeys: writer.changedKeys?.finish() };
}

/** A change that lacks some values: unchanged TOAST, or cells that a migration left in doubt. */
export interface PartialChange {
  map: RowMap;
  key: string[];
  version: Buffer;
  op: number;
  bytes: Buffer;
  start: number;
  end: number;
  /** Indexes into the layout's columns. */
  lacking: number[];
}

const KEYS_PER_QUERY = { first: 100, most: 2000 };

/**
 * Completes changes with what Postgres has under their keys now, and writes them at their own versions.
 *
 * That may be a later value, or even another row. If so, the change that made it so is still to come, at a higher
 * version, and is either whole or completed in the same way. The last change to a key thus always reads right.
 * For the same reason, a change whose row is gone can be skipped.
 */
export async function reread(
  { source, hashKey }: Pick<Resources, "source" | "hashKey">,
  published: Published,
  layout: Layout,
  changes: PartialChange[],
  inserter: Inserter,
): Promise<void> {
  const { block } = inserter;
  const lookUp = (some: PartialChange[], lacking: number[]): Promise<void> => {
    const columns = lacking.map((index) => layout.columns[index] as LayoutColumn);
    const cellOf = layout.columns.map((_, index) => lacking.indexOf(index));
    const writers = columns.map((column, cell) =>
      hashingWriter(block.writers[lacking[cell] as number] as ColumnWriter, column, hashKey),
    );
    const request = { key: keyColumns(layout), keys: some.map((change) => change.key), columns };
    return source.yielding((session) =>
      readByKey(session, published, request, (row, { starts, ends }) => {
        const place = Number(row.toString("latin1", starts[columns.length], ends[columns.length]));
        const { map, op, bytes, start, end, version } = some[place] as PartialChange;
        map.change.read(op, bytes, start, end);
        map.complete();
        for (const [index, writer] of block.writers.entries()) {
          const cell = cellOf[index] as number;
          if (cell < 0) map.writeColumn(writer, index, bytes);
          else if ((starts[cell] as number) < 0) writer.writeNull();
          else (writers[cell] as CellWriter).write(row, starts[cell] as number, ends[cell] as number);
        }
        block.endRow(version, false);
        return inserter.flushIfFull();
      }),
    );
  };
  let size = KEYS_PER_QUERY.first;
  for (const group of Map.groupBy(changes, (change) => change.lacking.join()).values()) {
    for (let first = 0; first < group.length; ) {
      const some = group.slice(first, first + size);
      const startMs = Date.now();
      try {
        await lookUp(some, group[0]?.lacking ?? []);
        first += some.length;
        size = resize(size, Date.now() - startMs, KEYS_PER_QUERY.most);
      } catch (error) {
        if (some.length === 1 || !tookTooLong(error)) throw error;
        // The rows that did come will come again.
        inserter.distinctKeys = false;
        size = resize(some.length, "failed", KEYS_PER_QUERY.most);
      }
    }
  }
}
