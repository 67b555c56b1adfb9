import { WalhouseError } from "../../common/errors.ts";
import { copiedRows } from "../../engine/backfill/copied-rows.ts";
import type { OpenJob } from "../../engine/backfill/jobs.ts";
import type { Invocation } from "../../engine/services.ts";
import { publishedOf } from "../../engine/services.ts";
import { versionBytes } from "../../engine/stream/position.ts";
import type { CopyProgress } from "../../engine/table/backfill.ts";
import { nextXid } from "../../postgres/replication/marker.ts";
import { copyCells } from "../../postgres/scan/copy-cells.ts";
import { underOneSnapshot } from "../../postgres/scan/snapshot-read.ts";
import { tableBytes } from "../../postgres/scan/tables.ts";
import { qualified } from "../../settings/table-names.ts";
import { tooLargeForSnapshot } from "./state.ts";

/** The time that a table of the largest size is given. It is most of one invocation. */
export const LONGEST_SNAPSHOT_MS = 600_000;

const ROWS_BETWEEN_LOOKS_AT_THE_CLOCK = 4096;

class OutOfTime extends Error {}

/**
 * Copies a table with no key, all at once. A try that fails cannot be carried on, and its rows are swept out later.
 * It returns "late" if it needs a fresh invocation, and "altered" if the table is not the one that was asked for.
 */
export async function copySnapshot(
  { services, timeLeftMs }: Invocation,
  { replica, table, job, identity }: OpenJob,
): Promise<Pick<CopyProgress, "rows" | "unfit" | "read"> | "late" | "altered"> {
  const { source, settings, tuning } = services;
  const bytes = await source.session((session) => tableBytes(session, replica.oid));
  if (bytes > tuning.snapshotBytes) throw tooLargeForSnapshot(qualified(replica.source), bytes, tuning.snapshotBytes);
  if (timeLeftMs() < (LONGEST_SNAPSHOT_MS * bytes) / tuning.snapshotBytes) return "late";

  const [xid, startMs] = [await source.session(nextXid), Date.now()];
  const { inserter, columns, writeCells } = copiedRows(services, table);
  const [version, rowId] = [versionBytes(job.version), Buffer.alloc(16)];
  rowId.writeBigUInt64LE(BigInt(xid), 8);
  let rows = 0;
  const request = {
    published: publishedOf(settings, replica, identity),
    columns,
    timeoutMs: timeLeftMs() + tuning.marginMs / 3,
  };
  const reading = inserter.run(() =>
    underOneSnapshot(source, request, async ({ session, from, cells: select, snapshot, timeMs }) => {
      await copyCells(session, select, from, (row, cells) => {
        if (++rows % ROWS_BETWEEN_LOOKS_AT_THE_CLOCK === 0 && timeLeftMs() < 0) throw new OutOfTime();
        writeCells(row, cells);
        rowId.writeUIntLE(rows, 0, 6);
        inserter.block.endKeylessRow(version, rowId);
        return inserter.flushIfFull();
      });
      return { xid, snapshot, timeMs, readMs: Date.now() - startMs };
    }),
  );
  try {
    const read = await reading;
    return read ? { rows, unfit: inserter.unfit, read } : "altered";
  } catch (error) {
    if (!(error instanceof OutOfTime)) throw error;
    if (Date.now() - startMs < LONGEST_SNAPSHOT_MS) return "late";
    const message = `${qualified(replica.source)} has no key, and could not be read within ${LONGEST_SNAPSHOT_MS / 60_000} minutes`;
    throw new WalhouseError("TABLE_TOO_LARGE", message);
  }
}
