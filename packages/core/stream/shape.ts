import type { ColumnSet, SourceColumn } from "../catalog/catalog.ts";

/** A column as a Relation message gives it: with no attnum. */
export interface WireColumn {
  name: string;
  typeOid: number;
  identity: boolean;
}

/** Says which column each cell of a tuple belongs to. */
export interface Shape {
  /** By cell. An attnum of 0 marks a cell that was blanked. */
  cells: { attnum: number; typeOid: number; identity: boolean }[];
  /** Columns whose value the tuples may hold but do not prove. Those values are read from Postgres again. */
  unproven: number[];
  /** By attnum, for enum key columns whose labels may have been renamed since: the labels that they have now. */
  labels?: Record<number, string[]>;
}

/** An attnum that may have been in use between two readings. With neither column, it came and went unseen. */
interface Slot {
  attnum: number;
  before?: SourceColumn;
  now?: SourceColumn;
  /** Whether a later attnum can be in use while this one is not. */
  optional: boolean;
}

function slotsBetween(base: ColumnSet, current: ColumnSet): Slot[] {
  const before = new Map(base.columns.map((column) => [column.attnum, column]));
  const now = new Map(current.columns.map((column) => [column.attnum, column]));
  const slots: Slot[] = [];
  for (let attnum = 1; attnum <= current.lastAttnum; attnum++) {
    const slot = { attnum, before: before.get(attnum), now: now.get(attnum) };
    const added = attnum > base.lastAttnum;
    if (added || slot.before || slot.now) slots.push({ ...slot, optional: !slot.now || (!added && !slot.before) });
  }
  return slots;
}

/** A name proves nothing, since it may have changed twice, unless the column's catalog row stood still. */
function fits({ before, now }: Slot, wire: WireColumn): boolean {
  return !before || before.xmin !== now?.xmin || (wire.name === now.name && wire.typeOid === now.typeOid);
}

/** For each cell, every slot that it fills in some history that leads from the one reading to the other. */
function candidates(wire: WireColumn[], slots: Slot[]): Slot[][] {
  const nextFrom = (index: number): number[] => {
    const found: number[] = [];
    for (let next = index + 1; next < slots.length; next++) {
      found.push(next);
      if (!slots[next]?.optional) break;
    }
    return found;
  };
  const reached: number[][] = [];
  for (const column of wire) {
    const next = new Set((reached.at(-1) ?? [-1]).flatMap(nextFrom));
    reached.push([...next].filter((index) => fits(slots[index] as Slot, column)));
  }
  const lastKept = slots.findLastIndex((slot) => slot.before && slot.now);
  let leadsOn = (index: number): boolean => index >= lastKept;
  const viable = reached.toReversed().map((indexes) => {
    const kept = new Set(indexes.filter(leadsOn));
    leadsOn = (index) => nextFrom(index).some((next) => kept.has(next));
    return [...kept].map((index) => slots[index] as Slot);
  });
  return viable.reverse();
}

function attnumFor(wire: WireColumn, slots: Slot[]): number {
  if (slots.some((slot) => (slot.now ?? slot.before)?.excluded)) return 0;
  if (slots.length === 1) return slots[0]?.now || slots[0]?.before ? slots[0].attnum : 0;
  // A dropped column is compared with nothing, so its name is evidence enough.
  const [named, ...others] = slots.filter((slot) => (slot.now ?? slot.before)?.name === wire.name);
  return named && !named.now && others.length === 0 ? named.attnum : 0;
}

/** Places a Relation message that dates from between two readings. If none of it fits, every cell is blanked. */
export function resolveShape(wire: WireColumn[], base: ColumnSet, current: ColumnSet): Shape {
  const options = candidates(wire, slotsBetween(base, current));
  const unproven = options.flatMap((slots) => (slots.length > 1 ? slots.filter((slot) => slot.now) : []));
  return {
    cells: wire.map((column, index) => ({
      attnum: attnumFor(column, options[index] ?? []),
      typeOid: column.typeOid,
      identity: column.identity,
    })),
    unproven: [...new Set(unproven.map((slot) => slot.attnum))],
  };
}
