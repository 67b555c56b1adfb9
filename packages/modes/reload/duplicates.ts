// Once a table with no key has been copied, some rows are there twice. This leaves each of them once.

import type * as z from "zod/mini";
import { fenceSetting, olderThan } from "../../clickhouse/ddl/statements.ts";
import { hashOfValues, nameList, quoteName } from "../../clickhouse/quote.ts";
import { seenBy, xidOf } from "../../clickhouse/rows/conditions.ts";
import { validate } from "../../common/stored.ts";
import { deleteUntilGone } from "../../engine/apply/operations.ts";
import type { TableWork } from "../../engine/extensions.ts";
import { justAfter } from "../../engine/stream/position.ts";
import { liveColumns, metadataNames, storedColumns } from "../../engine/table/layout.ts";
import type { OperationOf, TargetTable } from "../../engine/table/target-table.ts";
import { duplicates } from "./reloads.ts";

/**
 * A late row that the stream has not brought too was updated, or is so old that its transaction's id has come round again.
 * It is kept, under the id that it would have had if it were not late.
 */
function keepUnstreamedSql(
  { currentName, layout, fence }: TargetTable,
  { xid, lateXid, snapshot, version }: z.infer<typeof duplicates>,
): string {
  const names = metadataNames(layout.metadataPrefix);
  const [table, rowId] = [currentName, names.rowId].map(quoteName);
  const columns = nameList([...storedColumns(layout), { name: names.version }]);
  const values = hashOfValues([nameList(storedColumns({ columns: liveColumns(layout) }))]);
  const copied = olderThan(layout, justAfter(version));
  return `INSERT INTO ${table} (${columns}, ${rowId}) SETTINGS ${fenceSetting(fence)}
    SELECT ${columns}, bitShiftLeft(toUInt128(${xid}), 64) + toUInt64(${rowId}) FROM ${table}
    WHERE ${copied} AND NOT ${olderThan(layout, version)} AND ${xidOf(layout)} = ${lateXid}
      AND ${values} NOT IN (SELECT ${values} FROM ${table} WHERE NOT ${copied} AND NOT ${seenBy(snapshot, layout)})`;
}

export async function dropDuplicates(work: TableWork, task: OperationOf<"task">): Promise<boolean> {
  const input = validate(duplicates, task.input);
  const { version, upTo, xid, snapshot } = input;
  const { layout } = work.target;
  if (input.lateXid !== undefined && task.startedAtMs === undefined)
    await work.resources.target.command(keepUnstreamedSql(work.target, input));
  const since = `NOT ${olderThan(layout, version)} AND ${olderThan(layout, justAfter(upTo))}`;
  const copied = olderThan(layout, justAfter(version));
  return deleteUntilGone(
    work,
    task,
    `(${since} AND ${xidOf(layout)} != ${xid} AND (${copied} OR ${seenBy(snapshot, layout)}))`,
  );
}
