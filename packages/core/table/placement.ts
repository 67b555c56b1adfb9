import type { Problem } from "../errors.ts";
import { newId, type Replica } from "./replica.ts";

export interface ExistingTable {
  name: string;
  uuid: string;
  /** Whether this pipe created it. */
  ours: boolean;
}

export type Move =
  | { kind: "stay"; at: string }
  | { kind: "rename"; from: string; to: string }
  | { kind: "exchange"; from: string; to: string }
  | { kind: "refuse"; problem: Problem };

const SCRATCH_PREFIX = "_walhouse_";

export const scratchName = (): string => SCRATCH_PREFIX + newId();
export const isScratch = (name: string): boolean => name.startsWith(SCRATCH_PREFIX);

/**
 * The next step toward the name that a replica's table should have. It goes by UUID and by what exists now,
 * so it carries on after a crash, and undoes a rename that a late worker has repeated. Unless such a rename is
 * `expected`, a name that walhouse does not know is taken for someone's own doing, and left alone.
 */
export function nextMove(replica: Replica, replicas: Replica[], existing: ExistingTable[], expected = false): Move {
  const { table, target } = replica;
  const from = existing.find(({ uuid }) => uuid === table?.uuid)?.name;
  if (from === target) return { kind: "stay", at: from };
  const named = (name: string): boolean =>
    replicas.some((other) => other.table?.at === name || other.table?.headedFor.includes(name));
  if (from === undefined || !(expected || isScratch(from) || named(from)))
    return {
      kind: "refuse",
      problem: { code: "TARGET_CHANGED", message: `ClickHouse table ${table?.at} was dropped or renamed` },
    };
  if (replica.absent && !isScratch(from)) return { kind: "stay", at: from };

  const holder = existing.find(({ name }) => name === target);
  if (!holder) {
    // Readers of the old name keep this table until its successor is full.
    const awaited = replicas.some(
      (other) => other.target === from && !other.absent && other.table && !other.table.filled,
    );
    return awaited ? { kind: "stay", at: from } : { kind: "rename", from, to: target };
  }
  if (!holder.ours)
    return {
      kind: "refuse",
      problem: {
        code: "TARGET_FOREIGN",
        message: `ClickHouse already has a table ${target} that this pipe did not create`,
      },
    };
  const owner = replicas.find((other) => other.table?.uuid === holder.uuid && !other.absent);
  if (replica.absent || !table?.filled || owner?.target === target) return { kind: "stay", at: from };
  // A table that nothing follows any more must end up under a scratch name, where it is dropped.
  return owner || isScratch(from)
    ? { kind: "exchange", from, to: target }
    : { kind: "rename", from, to: scratchName() };
}

export function afterMove(existing: ExistingTable[], { from, to }: { from: string; to: string }): ExistingTable[] {
  return existing.map((table) => ({
    ...table,
    name: table.name === from ? to : table.name === to ? from : table.name,
  }));
}

/** Scratch tables that no replica needs. */
export function leftovers(replicas: Replica[], existing: ExistingTable[]): ExistingTable[] {
  const needed = new Set(replicas.map(({ table }) => table?.uuid ?? table?.at));
  return existing.filter(({ name, uuid, ours }) => ours && isScratch(name) && !needed.has(uuid) && !needed.has(name));
}
