// Runs the pending operations that change a table's columns or rows, in their order.

import { setTimeout as sleep } from "node:timers/promises";
import { forbidsRetype, runFenced } from "../../clickhouse/ddl/fence.ts";
import { sweptRows } from "../../clickhouse/rows/conditions.ts";
import { deleteRows, hasRows, mutationFailure } from "../../clickhouse/rows/deletion.ts";
import { type KeyRange } from "../../clickhouse/rows/key-ranges.ts";
import { concurrently } from "../../common/concurrently.ts";
import { hasCode, WalhouseError } from "../../common/errors.ts";
import { because } from "../catalog/reasons.ts";
import type { TableWork } from "../extensions.ts";
import type { Placement } from "../table/placement.ts";
import { isPaused, wholeBackfillOf } from "../table/table-state.ts";
import {
  changesRows,
  isOwed,
  type Operation,
  type OperationOf,
  pendingOf,
  withOperation,
} from "../table/target-table.ts";
import { findPredecessor } from "./create-tables.ts";
import { survey } from "./place-tables.ts";
import { type SyncRun, TABLE_SLICE_MS } from "./run.ts";

/** A mutation that has shown no end for this long may have been killed, and is started again. */
const RESTART_MS = 30 * 60_000;
const SHORT_WAITS_MS = [10, 30, 100, 300, 1000];

/** Returns whether no row meets the condition any more. A long mutation is left to run, and looked at in a later batch. */
export async function deleteUntilGone(
  work: TableWork,
  operation: OperationOf<"sweep" | "task">,
  condition: string,
): Promise<boolean> {
  const { target } = work.resources;
  const table = work.target;
  let remain = await hasRows(target, table, condition);
  if (remain && Date.now() - (operation.startedAtMs ?? 0) > RESTART_MS) {
    await deleteRows(target, table, condition);
    work.decide((draft) =>
      draft.changeTarget((old) => withOperation(old, { ...operation, startedAtMs: draft.context.nowMs })),
    );
    for (const waitMs of SHORT_WAITS_MS) remain &&= await sleep(waitMs).then(() => hasRows(target, table, condition));
  }
  const failure = remain && (await mutationFailure(target, table));
  if (!failure) return !remain;
  throw new WalhouseError(
    "CLICKHOUSE_REJECTED",
    `Old rows cannot be deleted: a mutation of ${table.currentName} fails with ${failure} (see system.mutations)`,
  );
}

/** Runs `act` on one range after another, and returns whether it got through them all before its time slice ended. */
export async function workThrough(
  work: TableWork,
  ranges: AsyncIterable<KeyRange>,
  act: (range: KeyRange) => Promise<void>,
  endMs = Date.now() + TABLE_SLICE_MS,
): Promise<boolean> {
  for await (const range of ranges) {
    await act(range);
    if (range.upTo && (Date.now() > endMs || work.timeLeftMs() < 0)) return false;
  }
  return true;
}

/** The ALTERs must have been saved: after a crash, the table's fence is looked up among them. */
export async function runAlters(run: SyncRun, work: TableWork): Promise<void> {
  const { table, target } = work;
  const alters = pendingOf(target, "alter");
  if (alters.length === 0) return;
  try {
    await runFenced(run.services.target, target, alters, {
      async before(upTo) {
        for (const feature of run.services.extensions.features) await feature.beforeAlter?.(work, upTo);
      },
      onLoss: (column) => run.apply(table.oid, { kind: "rows-in-doubt", reason: because("values-lost", column) }),
    });
  } catch (error) {
    if (!hasCode(error, "CLICKHOUSE_REJECTED") || table.stopped || !forbidsRetype(error.message, alters)) throw error;
    return run.apply(table.oid, { kind: "retype-refused", message: error.message });
  }
  for (const operation of alters) run.apply(table.oid, { kind: "operation-done", operation });
}

async function takeOver(run: SyncRun, work: TableWork, placement: Placement): Promise<boolean> {
  // A table that has stopped, or that is being copied again, will not take over now.
  const isOvertaken = (): boolean => work.table.stopped !== undefined || wholeBackfillOf(work.table) !== undefined;
  const found = isOvertaken() ? undefined : await findPredecessor(run, work, placement);
  for (const feature of run.services.extensions.features)
    if (found && !isOvertaken() && (await feature.takeOver?.(work, found)) === false) return false;
  return true;
}

/** Returns whether the operation is done. */
function runOnRows(
  run: SyncRun,
  work: TableWork,
  operation: Operation,
  placement: Placement | undefined,
): Promise<boolean> {
  if (operation.kind === "sweep")
    return deleteUntilGone(work, operation, sweptRows(operation.below, work.ownRows, work.target.layout));
  if (operation.kind !== "task") return takeOver(run, work, placement as Placement);
  const { modes, features } = run.services.extensions;
  const task = [...modes, ...features].map(({ tasks }) => tasks?.[operation.name]).find(Boolean);
  if (!task) throw new WalhouseError("FORMAT_UNKNOWN", `A table is owed the unknown task ${operation.name}`);
  return task(work, operation);
}

export async function runOperations(run: SyncRun): Promise<void> {
  const owed = run.tables.filter(
    (table) => !isPaused(table) && (isOwed(table.target, "alter") || table.target?.pending.some(changesRows)),
  );
  const successors = owed.filter(({ target }) => isOwed(target, "take-over"));
  const placement = successors.length > 0 ? await survey(run, successors) : undefined;
  await concurrently(owed, run.services.tuning.parallelTables, ({ oid }) =>
    run.attempt(oid, async (work) => {
      await runAlters(run, work);
      for (const operation of work.target.pending.filter(changesRows)) {
        if (!(await runOnRows(run, work, operation, placement))) return;
        run.apply(oid, { kind: "operation-done", operation });
      }
    }),
  );
}

/** Users may alter a table too. So each that a run uses is published once, whether or not it is owed that. */
export async function publishTables(run: SyncRun): Promise<void> {
  const { services, located, published } = run;
  const due = run.tables.filter(
    (table) =>
      !isPaused(table) && located.has(table.oid) && (isOwed(table.target, "publish") || !published.has(table.oid)),
  );
  if (due.length === 0) return;
  const publishers = await Promise.all(
    services.extensions.features.flatMap((feature) => feature.publisherFor?.(services, due) ?? []),
  );
  // A late worker would show readers the tables of its own time.
  await run.lease.confirm();
  await concurrently(due, services.tuning.parallelTables, ({ oid }) =>
    run.attempt(oid, async (work) => {
      for (const publish of publishers) await publish(work);
      published.add(oid);
      run.apply(oid, { kind: "operation-done", operation: { kind: "publish" } });
    }),
  );
}

export async function keepFeatureTables(run: SyncRun): Promise<void> {
  const { services } = run;
  for (const feature of services.extensions.features) {
    const keep = await feature.keeperFor?.(services, run.tables, [...run.listed.values()]);
    if (!keep) continue;
    await run.lease.confirm();
    await concurrently(run.tables, services.tuning.parallelTables, ({ oid }) => run.attempt(oid, keep));
  }
}
