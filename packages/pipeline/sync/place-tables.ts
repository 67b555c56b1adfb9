import { createSql } from "../../clickhouse/ddl/statements.ts";
import { dropTable, listTables, moveSql } from "../../clickhouse/ddl/tables.ts";
import { hasCode, toProblem } from "../../core/errors.ts";
import {
  afterMove,
  type ExistingTable,
  isScratch,
  leftovers,
  nextMove,
  scratchName,
} from "../../core/table/placement.ts";
import type { Replica } from "../../core/table/replica.ts";
import { type SyncRun, staysWithTable } from "./run.ts";

type Step = Parameters<typeof moveSql>[0];

/** A listing is acted on only if the lease was still ours after it: a late worker would misread a newer worker's tables. */
async function list({ runtime, lease }: SyncRun): Promise<ExistingTable[]> {
  const existing = await listTables(runtime.target, runtime.owner);
  await lease.confirm();
  return existing;
}

async function createMissing(run: SyncRun): Promise<ExistingTable[]> {
  const { target, owner } = run.runtime;
  const missing = run.replicas.flatMap((replica) =>
    replica.table && !replica.table.uuid ? [{ replica, table: replica.table }] : [],
  );
  for (const { replica, table } of missing) await run.attempt(replica, () => target.command(createSql(table, owner)));
  const existing = await list(run);
  for (const { table } of missing) table.uuid = existing.find(({ name }) => name === table.at)?.uuid;
  if (missing.length > 0) await run.save();
  return existing;
}

/** A move that timed out may have been made, and an EXCHANGE undoes itself. So none is repeated without a look. */
async function makeMove(run: SyncRun, replica: Replica, move: Step, before: ExistingTable[]): Promise<ExistingTable[]> {
  try {
    await run.runtime.target.command(moveSql(move));
    return afterMove(before, move);
  } catch (error) {
    const problem = toProblem(error);
    if (!staysWithTable(problem)) throw error;
    if (problem.code === "CLICKHOUSE_BUSY") run.watchNames();
    const now = await list(run);
    if (now.some(({ name, uuid }) => name === move.from && uuid === replica.table?.uuid)) run.pause(replica, problem);
    return now;
  }
}

/** One move for each table that needs one. Returns the tables as they are after that. */
async function moveOnce(run: SyncRun, before: ExistingTable[]): Promise<ExistingTable[]> {
  let existing = before;
  for (const replica of run.replicas) {
    const { table } = replica;
    if (!table?.uuid) continue;
    const move = nextMove(replica, run.replicas, existing, run.watchUntilMs !== undefined);
    if (move.kind === "stay")
      Object.assign(table, { at: move.at, blocked: table.filled && move.at !== replica.target });
    if (replica.absent && (move.kind === "refuse" || (move.kind === "stay" && isScratch(move.at)))) {
      run.replicas = run.replicas.filter((other) => other !== replica);
    } else if (move.kind !== "stay" && !run.isHeld(replica)) {
      if (move.kind === "refuse") run.pause(replica, move.problem);
      else existing = await makeMove(run, replica, move, existing);
    }
  }
  return existing;
}

/** A name is renamed away before the drop, and looked at again, so that no late EXCHANGE can put a live table under it. */
async function dropLeftovers(run: SyncRun, existing: ExistingTable[]): Promise<void> {
  const { target } = run.runtime;
  const doomed = leftovers(run.replicas, existing).map(({ name }) => ({
    kind: "rename" as const,
    from: name,
    to: scratchName(),
  }));
  if (doomed.length === 0) return;
  await run.save();
  for (const move of doomed) await target.command(moveSql(move));
  for (const { name } of leftovers(run.replicas, await list(run)))
    if (doomed.some(({ to }) => to === name)) await dropTable(target, name);
}

/** Creates the tables that are missing, gives each table the name that it should have, and drops those that were replaced. */
export async function placeTables(run: SyncRun): Promise<void> {
  let existing = await createMissing(run);
  for (let before: ExistingTable[] | undefined; existing !== before; ) {
    before = existing;
    existing = await moveOnce(run, existing);
  }
  for (const { table, target, absent } of run.replicas)
    if (table && (absent || table.at === target)) table.headedFor = [];
  run.placed = true;
  await dropLeftovers(run, existing).catch((error: unknown) => {
    if (!hasCode(error, "CLICKHOUSE_REJECTED", "CLICKHOUSE_BUSY", "TARGET_CHANGED")) throw error;
    run.runtime.telemetry.log("warn", `A replaced table could not be dropped yet: ${error.message}`);
  });
}
