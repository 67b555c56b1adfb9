import { setTimeout as sleep } from "node:timers/promises";
import { runPending } from "../../clickhouse/ddl/fence.ts";
import { sweptRows } from "../../clickhouse/rows/conditions.ts";
import { deleteRows, hasRows, mutationFailure } from "../../clickhouse/rows/deletion.ts";
import { WalhouseError } from "../../common/errors.ts";
import { markMoves } from "../../modes/keyed/moves.ts";
import type { SyncRun } from "./run.ts";

/** The ALTERs must have been saved: after a crash, the table's fence is looked up among them. */
export async function runAlters(run: SyncRun, oid: number): Promise<void> {
  const table = run.targetOf(oid);
  if (!table?.pendingAlters.length) return;
  await runPending(run.services.target, table, (column) =>
    run.apply(oid, { kind: "changes-missed", cause: `a merge ran while column ${column} was renamed in ClickHouse` }),
  );
  run.apply(oid, { kind: "alters-done" });
}

/** A mutation that has shown no end for this long may have been killed, and is started again. */
const REISSUE_MS = 30 * 60_000;
const SHORT_WAITS_MS = [10, 30, 100, 300, 1000];

export async function markOldPlaces(run: SyncRun, oid: number): Promise<void> {
  const table = run.targetOf(oid);
  if (!table?.movedSince) return;
  await markMoves(run.services.target, table, table.movedSince);
  run.apply(oid, { kind: "moves-marked" });
}

/** Deletes the rows that a sweep is for. A long mutation is left to run, and looked at again in a later batch. */
export async function sweep(run: SyncRun, oid: number): Promise<void> {
  const [{ target }, table] = [run.services, run.targetOf(oid)];
  if (!table?.sweep) return;
  const swept = sweptRows(table.sweep, run.get(oid)?.retained ?? [], table.layout);
  let remain = await hasRows(target, table, swept);
  if (remain && Date.now() - (table.sweep.issuedAtMs ?? 0) > REISSUE_MS) {
    await deleteRows(target, table, swept);
    run.apply(oid, { kind: "sweep-issued" });
    for (const waitMs of SHORT_WAITS_MS) remain &&= await sleep(waitMs).then(() => hasRows(target, table, swept));
  }
  if (!remain) return run.apply(oid, { kind: "sweep-done" });
  const failure = await mutationFailure(target, table);
  if (!failure) return;
  throw new WalhouseError(
    "CLICKHOUSE_REJECTED",
    `Old rows cannot be deleted: a mutation of ${table.currentName} fails with ${failure} (see system.mutations)`,
  );
}
