import { setTimeout as sleep } from "node:timers/promises";
import { deleteRowsBelow, hasRowsBelow, runPending } from "../../clickhouse/tables.ts";
import type { Replica } from "../../core/replica.ts";
import type { SyncRun } from "./run.ts";

/** The steps must have been saved: after a crash, the table's fence is looked up among them. */
export async function runAlters({ runtime }: SyncRun, { table }: Replica): Promise<void> {
  if (!table?.pending.length) return;
  await runPending(runtime.target, table);
  table.pending = [];
}

/** A mutation that has shown no end for this long may have been killed, and is started again. */
const REISSUE_MS = 30 * 60_000;
const SHORT_WAITS_MS = [10, 30, 100, 300, 1000];

/** Deletes the rows below a version. A long mutation is left to run, and looked at again in a later batch. */
export async function sweep({ runtime }: SyncRun, { table }: Replica): Promise<void> {
  if (!table?.sweep) return;
  const { below, issuedAtMs = 0 } = table.sweep;
  const waitsMs = Date.now() - issuedAtMs > REISSUE_MS ? [...SHORT_WAITS_MS] : [];
  while (await hasRowsBelow(runtime.target, table, below)) {
    if (waitsMs.length === 0) return;
    if (table.sweep.issuedAtMs === undefined || table.sweep.issuedAtMs === issuedAtMs) {
      await deleteRowsBelow(runtime.target, table, below);
      table.sweep.issuedAtMs = Date.now();
    }
    await sleep(waitsMs.shift());
  }
  table.sweep = undefined;
}
