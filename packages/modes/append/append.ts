import type { ColumnWriter } from "../../clickhouse/encode/block.ts";
import { Inserter } from "../../engine/apply/inserter.ts";
import { RowMap } from "../../engine/apply/row-map.ts";
import type { Services } from "../../engine/services.ts";
import { type Position, positionOfVersion } from "../../engine/stream/position.ts";
import type { Section } from "../../engine/stream/segment.ts";
import { ChangeReader } from "../../engine/stream/segment.ts";
import { INSERT, OVERSIZE, TRUNCATE } from "../../engine/stream/tuple.ts";
import type { WriteOutcome } from "../../engine/table/lifecycle/events.ts";
import type { TargetTable } from "../../engine/table/target-table.ts";
import { rowTooLarge } from "../../postgres/connection/copy-frames.ts";

/**
 * Inserts the changes after `after` into a table with no key. A row's position is its identity, so doing it twice is
 * harmless. An insert that lacks a value cannot be completed without a key, and is left to a reload like any update.
 */
export async function appendChanges(
  services: Services,
  table: TargetTable,
  sections: Section[],
  after: Position,
): Promise<WriteOutcome & { rows: number }> {
  const inserter = new Inserter(services, table);
  const { block } = inserter;
  const { writers } = block;
  let truncatedAt: Position | undefined;
  let skipped: Buffer | undefined;

  function append({ op, bytes, start, end }: ChangeReader, map: RowMap): boolean {
    if (op !== INSERT) return false;
    map.change.read(op, bytes, start, end);
    if (!map.complete() && map.lacking().length > 0) return false;
    if (!map.labelsAreCurrent(map.change.new, bytes)) return false;
    for (let index = 0; index < writers.length; index++) map.writeColumn(writers[index] as ColumnWriter, index, bytes);
    return true;
  }

  async function write(section: Section): Promise<void> {
    const maps = section.shapes.map((shape) => new RowMap(shape, table.layout));
    for (const record = new ChangeReader(section, after); record.next(); ) {
      if (record.op === TRUNCATE) truncatedAt = record.position;
      else if (record.op === OVERSIZE) throw rowTooLarge();
      else if (append(record, maps[record.shape] as RowMap)) block.endKeylessRow(record.version, record.rowId);
      else skipped = Buffer.from(record.version);
      const wait = inserter.flushIfFull();
      if (wait) await wait;
    }
  }

  await inserter.run(async () => {
    for (const section of sections) await write(section);
  });
  services.telemetry.metric("Rows", inserter.rows);
  const skippedAt = skipped && positionOfVersion(skipped);
  return { rows: inserter.rows, unfit: inserter.unfit, truncatedAt, skippedAt, lackedKey: false };
}
