import { binaryCodecFor } from "../../clickhouse/encode/binary.ts";
import type { ColumnWriter } from "../../clickhouse/encode/block.ts";
import type { ReadColumn } from "../../postgres/scan/scans.ts";
import { Inserter, type Inserting, type InsertOptions } from "../apply/inserter.ts";
import type { Tuple } from "../stream/tuple.ts";
import { liveColumns } from "../table/layout.ts";
import type { TargetTable } from "../table/target-table.ts";

interface CopiedRows {
  inserter: Inserter;
  /** What to read from Postgres. */
  columns: ReadColumn[];
  /** Writes the cells of a row that was read so. The caller ends the row. */
  writeCells: (row: Buffer, cells: Tuple) => void;
}

/** What a copy reads from Postgres, and how those rows are inserted into a table. */
export function copiedRows(
  services: Inserting,
  table: TargetTable,
  { binary = true, sql }: InsertOptions = {},
): CopiedRows {
  const { layout } = table;
  const inserter = new Inserter(services, table, { binary, sql });
  const [live, dropped] = [false, true].map((gone) =>
    inserter.block.writers.filter((_, index) => layout.columns[index]?.dropped === gone),
  ) as [ColumnWriter[], ColumnWriter[]];
  return {
    inserter,
    columns: liveColumns(layout).map((column) => ({
      ...column,
      binary: binary && binaryCodecFor(column) !== undefined,
    })),
    writeCells(row, { starts, ends }) {
      for (let cell = 0; cell < live.length; cell++) {
        const writer = live[cell] as ColumnWriter;
        const start = starts[cell] as number;
        if (start < 0) writer.writeNull();
        else writer.write(row, start, ends[cell] as number);
      }
      for (const writer of dropped) writer.writeBlank();
    },
  };
}
