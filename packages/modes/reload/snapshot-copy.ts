// With no key, rows that are read under different snapshots cannot be matched up. So the table is copied in one go. A try
// that fails cannot be carried on, and its rows are deleted later, along with the streamed rows that the snapshot saw.

import type * as z from "zod/mini";
import { olderThan } from "../../clickhouse/ddl/statements.ts";
import { seenBy, xidOf } from "../../clickhouse/rows/conditions.ts";
import { WalhouseError } from "../../common/errors.ts";
import { validate } from "../../common/stored.ts";
import { throttleAfterRepeating } from "../../common/throttle.ts";
import { deleteUntilGone } from "../../engine/apply/operations.ts";
import { copiedRows } from "../../engine/backfill/copied-rows.ts";
import type { TableWork, TimeSlice } from "../../engine/extensions.ts";
import { justAfter, versionBytes } from "../../engine/stream/position.ts";
import type { OperationOf } from "../../engine/table/target-table.ts";
import { nextXid } from "../../postgres/replication/slot.ts";
import { copyCells, tooLargeForSnapshot, underOneSnapshot } from "../../postgres/scan/scans.ts";
import { tableBytes } from "../../postgres/scan/tables.ts";
import { qualified } from "../../settings/table-names.ts";
import { duplicates, type snapshotRead } from "./reloads.ts";

/** The time that a table of the largest size is given. It is most of one invocation. */
export const LONGEST_SNAPSHOT_MS = 600_000;

const ROWS_BETWEEN_LOOKS_AT_THE_CLOCK = 4096;

class OutOfTime extends Error {}

/** Returns false if the table is not the one that was asked for. */
async function readAll(slice: TimeSlice): Promise<boolean> {
  const { resources, target, backfill, published, timeLeftMs } = slice;
  const xid = await resources.source.session(nextXid);
  const startMs = Date.now();
  const { inserter, columns, writeCells } = copiedRows(resources, target);
  const version = versionBytes(backfill.stage.version);
  const rowId = Buffer.alloc(16);
  rowId.writeBigUInt64LE(BigInt(xid), 8);
  let rows = 0;
  const request = { published, columns, timeoutMs: timeLeftMs() + resources.tuning.marginMs / 3 };
  const read = await inserter.run(() =>
    underOneSnapshot(resources.source, request, async ({ session, from, cells: select, snapshot, timeMs }) => {
      await copyCells(session, select, from, (row, cells) => {
        if (++rows % ROWS_BETWEEN_LOOKS_AT_THE_CLOCK === 0 && timeLeftMs() < 0) throw new OutOfTime();
        writeCells(row, cells);
        rowId.writeUIntLE(rows, 0, 6);
        inserter.block.endRowWithId(version, rowId);
        return inserter.flushIfFull();
      });
      return { xid, snapshot, timeMs, readMs: Date.now() - startMs } satisfies z.infer<typeof snapshotRead>;
    }),
  );
  if (read) await slice.save({ checkpoint: read }, { rows, unfit: inserter.unfit });
  return read !== undefined;
}

async function tryToCopy(slice: TimeSlice): Promise<"done" | "later"> {
  const { source, tuning } = slice.resources;
  const name = qualified(slice.table.source);
  const bytes = await source.session((session) => tableBytes(session, slice.table.oid));
  if (bytes > tuning.snapshotBytes) throw tooLargeForSnapshot(name, bytes, tuning.snapshotBytes);
  // A copy that is cut off must start over, so one that may not fit the time left waits for a fresh invocation.
  if (slice.timeLeftMs() < (LONGEST_SNAPSHOT_MS * bytes) / tuning.snapshotBytes) return "later";
  const startMs = Date.now();
  try {
    return (await readAll(slice)) ? "done" : "later";
  } catch (error) {
    // All that this try has read will be read again.
    slice.throttle(throttleAfterRepeating(Date.now() - startMs));
    if (!(error instanceof OutOfTime)) throw error;
    if (Date.now() - startMs < LONGEST_SNAPSHOT_MS) return "later";
    throw new WalhouseError(
      "TABLE_TOO_LARGE",
      `${name} has no key, and could not be read within ${LONGEST_SNAPSHOT_MS / 60_000} minutes`,
    );
  }
}

export const copyAtOnce = async (slice: TimeSlice): Promise<"done" | "later"> =>
  slice.progress.checkpoint ? "done" : slice.onWorker(() => tryToCopy(slice));

export function dropDuplicates(work: TableWork, task: OperationOf<"task">): Promise<boolean> {
  const { version, upTo, xid, snapshot } = validate(duplicates, task.input);
  const { layout } = work.target;
  const since = `NOT ${olderThan(layout, version)} AND ${olderThan(layout, justAfter(upTo))}`;
  const copied = olderThan(layout, justAfter(version));
  return deleteUntilGone(
    work,
    task,
    `(${since} AND ${xidOf(layout)} != ${xid} AND (${copied} OR ${seenBy(snapshot, layout)}))`,
  );
}
