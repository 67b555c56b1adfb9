import { resize } from "../../common/throttle.ts";
import type { Inserter } from "../../engine/apply/inserter.ts";
import type { RowMap } from "../../engine/apply/row-map.ts";
import { keyColumns, type Layout, type LayoutColumn } from "../../engine/table/layout.ts";
import { tookTooLong } from "../../postgres/connection/errors.ts";
import type { Source } from "../../postgres/connection/source.ts";
import type { Published } from "../../postgres/replication/row-filter.ts";
import { readByKey } from "../../postgres/scan/scans.ts";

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
  source: Source,
  published: Published,
  layout: Layout,
  changes: PartialChange[],
  inserter: Inserter,
): Promise<void> {
  const { block } = inserter;
  const lookUp = (some: PartialChange[], lacking: number[]): Promise<void> => {
    const columns = lacking.map((index) => layout.columns[index] as LayoutColumn);
    const cellOf = layout.columns.map((_, index) => lacking.indexOf(index));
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
          else writer.write(row, starts[cell] as number, ends[cell] as number);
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
