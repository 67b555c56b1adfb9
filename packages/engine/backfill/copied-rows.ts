import { binaryCodecFor } from "../../clickhouse/encode/binary.ts";
import type { ColumnWriter } from "../../clickhouse/encode/block.ts";
import { HASH_BYTES, type HashKey, requireKey } from "../../common/hash-key.ts";
import type { ReadColumn } from "../../postgres/scan/scans.ts";
import { Inserter, type Inserting, type InsertOptions } from "../apply/inserter.ts";
import type { Resources } from "../resources.ts";
import type { Tuple } from "../stream/tuple.ts";
import { type LayoutColumn, liveColumns } from "../table/layout.ts";
import type { TargetTable } from "../table/target-table.ts";

export interface CopiedRows {
  inserter: Inserter;
  /** What to read from Postgres. */
  columns: ReadColumn[];
  /** Writes the cells of a row that was read so. The caller ends the row. */
  writeCells: (row: Buffer, cells: Tuple) => void;
}

export type CellWriter = Pick<ColumnWriter, "write" | "writeNull">;

/** For values that are read straight from Postgres, and so have not been hashed by the poller. */
export function hashingWriter(
  writer: ColumnWriter,
  { hashedWith }: LayoutColumn,
  hashKey: HashKey | undefined,
): CellWriter {
  if (!hashedWith) return writer;
  const key = requireKey(hashKey, hashedWith);
  return {
    write: (bytes, start, end) => writer.write(key.hash(bytes, start, end), 0, HASH_BYTES),
    writeNull: () => writer.writeNull(),
  };
}

/** What a copy reads from Postgres, and how those rows are inserted into a table. */
export function copiedRows(
  services: Inserting & Pick<Resources, "hashKey">,
  table: TargetTable,
  { binary = true, sql }: InsertOptions = {},
): CopiedRows {
  const { layout } = table;
  const inserter = new Inserter(services, table, { binary, sql });
  const { writers } = inserter.block;
  const dropped = writers.filter((_, index) => layout.columns[index]?.dropped);
  const live = layout.columns.flatMap((column, index) =>
    column.dropped ? [] : hashingWriter(writers[index] as ColumnWriter, column, services.hashKey),
  );
  return {
    inserter,
    columns: liveColumns(layout).map((column) => ({
      ...column,
      binary: binary && !column.hashedWith && binaryCodecFor(column) !== undefined,
    })),
    writeCells(row, { starts, ends }) {
      for (let cell = 0; cell < live.length; cell++) {
        const writer = live[cell] as CellWriter;
        const start = starts[cell] as number;
        if (start < 0) writer.writeNull();
        else writer.write(row, start, ends[cell] as number);
      }
      for (const writer of dropped) writer.writeBlank();
    },
  };
}
