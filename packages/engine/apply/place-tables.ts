import { dropTable, listTables, moveSql, sealSql } from "../../clickhouse/ddl/tables.ts";
import { requireUsableTarget } from "../../clickhouse/preflight.ts";
import { hasCode, scopeOf, toProblem } from "../../common/errors.ts";
import { newId } from "../../common/ids.ts";
import { isPaused } from "../table/blockers.ts";
import {
  type ExistingTable,
  isScratch,
  type Move,
  type NameChange,
  Placement,
  scratchName,
} from "../table/placement.ts";
import { type TableState, targetOf } from "../table/table-state.ts";
import { needsPlacing, type TargetTable } from "../table/target-table.ts";
import { createTable } from "./create-tables.ts";
import type { SyncRun } from "./run.ts";

/** Longer than a function and its last request can live. */
const WATCH_MS = 20 * 60_000;

/** ClickHouse moves tables by name alone, so a late move cannot be fenced. It can only be undone. */
function watchNames(run: SyncRun): void {
  run.checkpoint.watchUntilMs = Date.now() + WATCH_MS;
}

/** Moves are saved before they are made, so one that is still due when a run begins may be in flight. */
export function watchForLateMoves(run: SyncRun): void {
  const isDue = (replica: TableState): boolean => {
    const target = targetOf(replica);
    if (!target || !needsPlacing(target) || target.blocked || replica.health.kind !== "ok") return false;
    return target.filled || !isScratch(target.currentName);
  };
  if (run.replicas.some(isDue)) watchNames(run);
}

/** Seals the tables that have come by a name, so that this pipe would know them even after a loss of its state. */
async function sealTables(run: SyncRun, existing: ExistingTable[]): Promise<void> {
  const { target, owner } = run.services;
  const sealedNames = new Map(existing.flatMap(({ uuid, name, ours }) => (ours ? [[uuid, name]] : [])));
  for (const replica of created(run)) {
    const { uuid = "", currentName: name, layout } = targetOf(replica) as TargetTable;
    if (isScratch(name) || sealedNames.get(uuid) === name) continue;
    await run.attempt(replica.oid, () => target.command(sealSql({ name, uuid }, layout, owner)));
  }
}

/** A listing is acted on only if the lease was still ours after it: a late worker would misread a newer worker's tables. */
async function list(run: SyncRun): Promise<ExistingTable[]> {
  const existing = await listTables(run.services.target, run.services.owner);
  await run.lease.confirm();
  run.ttls = new Map(existing.flatMap(({ uuid, ttl }) => (ttl ? [[uuid, ttl]] : [])));
  return existing;
}

const placementOf = (run: SyncRun, existing: ExistingTable[]): Placement =>
  new Placement(run.replicas, existing, run.followed.reserved);

/** What is in ClickHouse now. If one of `successors` finds another table under its name, all replicas are loaded to tell whose. */
export async function survey(run: SyncRun, successors: TableState[]): Promise<Placement> {
  const existing = await list(run);
  const uuids = new Map(existing.map(({ name, uuid }) => [name, uuid]));
  const isKnown = (uuid: string | undefined, table?: TargetTable): boolean =>
    uuid === undefined || uuid === table?.uuid || uuid === table?.predecessor?.uuid;
  if (!successors.every((replica) => isKnown(uuids.get(replica.targetName), targetOf(replica)))) await run.loadAll();
  return placementOf(run, existing);
}

async function createMissing(run: SyncRun): Promise<ExistingTable[]> {
  const missing = run.replicas.filter((replica) => targetOf(replica) && !targetOf(replica)?.uuid && !isPaused(replica));
  if (missing.length === 0) return list(run);
  await requireUsableTarget(run.services.target);
  const before = await survey(run, missing);
  for (const { oid } of missing) await run.attempt(oid, (replica) => createTable(run, replica, before));
  const existing = await list(run);
  const uuids = new Map(existing.map(({ name, uuid }) => [name, uuid]));
  for (const { oid } of missing) {
    const uuid = uuids.get(run.targetOf(oid)?.currentName ?? "");
    if (uuid) run.apply(oid, { kind: "target-created", uuid });
  }
  await run.save();
  return existing;
}

const created = (run: SyncRun): TableState[] => run.replicas.filter((replica) => targetOf(replica)?.uuid);

const nextMove = (run: SyncRun, placement: Placement, replica: TableState): Move =>
  placement.nextMove(replica, run.checkpoint.watchUntilMs !== undefined, newId());

/** A move that timed out may have been made, and an EXCHANGE undoes itself. So none is repeated without a look. */
async function makeMove(run: SyncRun, placement: Placement, replica: TableState, move: NameChange): Promise<Placement> {
  try {
    await run.services.target.command(moveSql(move));
    placement.record(move);
    return placement;
  } catch (error) {
    const problem = toProblem(error);
    if (scopeOf(problem.code) !== "table") throw error;
    if (problem.code === "CLICKHOUSE_BUSY") watchNames(run);
    const now = await list(run);
    if (now.some(({ name, uuid }) => name === move.from && uuid === placement.withName(name)?.uuid))
      run.apply(replica.oid, { kind: "failed", problem });
    return placementOf(run, now);
  }
}

/** Moves tables until none can get any further. */
async function moveAll(run: SyncRun, existing: ExistingTable[]): Promise<Placement> {
  let placement = placementOf(run, existing);
  for (let moved = true; moved; ) {
    moved = false;
    for (const replica of created(run)) {
      const move = nextMove(run, placement, replica);
      if (move.kind === "stay" || move.kind === "refuse" || isPaused(replica)) continue;
      placement = await makeMove(run, placement, replica, move);
      moved = true;
    }
  }
  return placement;
}

/** A name is renamed away before the drop, and looked at again, so that no late EXCHANGE can put a live table under it. */
async function dropLeftovers(run: SyncRun, existing: ExistingTable[]): Promise<void> {
  const { target } = run.services;
  const renames = new Map(placementOf(run, existing).leftovers.map((from) => [scratchName(newId()), from]));
  if (renames.size === 0) return;
  await run.save();
  for (const [to, from] of renames) await target.command(moveSql({ kind: "rename", from, to }));
  for (const name of placementOf(run, await list(run)).leftovers) if (renames.has(name)) await dropTable(target, name);
}

/** Creates the tables that are missing, gives each table the name that it should have, and drops those that were replaced. */
export async function placeTables(run: SyncRun): Promise<void> {
  const existing = await createMissing(run);
  // All tables share the names. So before any is moved or dropped, all are loaded.
  const glance = placementOf(run, existing);
  const staysPut = (replica: TableState): boolean => nextMove(run, glance, replica).kind === "stay";
  if (glance.leftovers.length > 0 || !created(run).every(staysPut)) await run.loadAll();

  const placement = await moveAll(run, existing);
  for (const replica of created(run)) {
    const move = nextMove(run, placement, replica);
    if (move.kind === "stay") run.apply(replica.oid, { kind: "target-found", name: move.name });
    else if (move.kind === "refuse") run.apply(replica.oid, { kind: "target-lost", problem: move.problem });
    run.located.add(replica.oid);
  }
  await sealTables(run, existing);
  await dropLeftovers(run, placement.existing).catch((error: unknown) => {
    if (!hasCode(error, "CLICKHOUSE_REJECTED", "CLICKHOUSE_BUSY", "TARGET_CHANGED")) throw error;
    run.services.telemetry.log("warn", `A replaced table could not be dropped yet: ${error.message}`);
  });
}
