import { liveRowsIn } from "../../clickhouse/rows/conditions.ts";
import { keyRanges } from "../../clickhouse/rows/key-ranges.ts";
import { type Inheritance, inheritanceOf, notePredecessor } from "../../engine/apply/create-tables.ts";
import { type SyncRun, TURN_MS } from "../../engine/apply/run.ts";
import { isKeyless, type Layout, metadataNames, orderColumns } from "../../engine/table/layout.ts";
import type { Placement } from "../../engine/table/placement.ts";
import { type TableState, targetOf } from "../../engine/table/table-state.ts";
import type { TargetTable } from "../../engine/table/target-table.ts";
import { digestOf } from "../additions/additions.ts";
import { planCarry, requireDistinctKeys } from "./carry.ts";

const ROWS_PER_INSERT = 2_000_000;

/** The layout by which the old table's rows can be read, if they are rows of this table at all. */
function readableLayout({ predecessor: { layout, sameSource }, definition }: Inheritance): Layout | undefined {
  if (sameSource !== "presumed") return sameSource === "known" ? layout : undefined;
  const names = new Set(definition.columns.map(({ name }) => name));
  const unsorted = { ...layout, sortKey: undefined };
  if (orderColumns(unsorted).every(({ name }) => names.has(name))) return unsorted;
  // It had a key that is not known. Any column can divide it into ranges.
  const first = layout.columns.find(({ name }) => names.has(name));
  return isKeyless(layout) && first ? { ...unsorted, key: [first.attnum] } : undefined;
}

/** Returns whether all have been carried. */
async function carryRetained(run: SyncRun, replica: TableState, found: Inheritance): Promise<boolean> {
  const [{ target }, { oid, retained }, { predecessor, definition }] = [run.services, replica, found];
  const [layout, { carriedTo }] = [readableLayout(found), predecessor];
  if (retained.length === 0 || carriedTo === "end") return true;
  if (!layout || (!carriedTo && (await target.count(liveRowsIn(definition.name, retained, layout), 1)) === 0)) {
    if (predecessor.sameSource === "presumed") run.apply(oid, { kind: "nothing-retained" });
    return true;
  }
  const [old, table] = [{ name: definition.name, layout }, targetOf(replica) as TargetTable];
  const hadNoKey = definition.columns.some(({ name }) => name === metadataNames(layout.metadataPrefix).rowId);
  if (hadNoKey && !isKeyless(table.layout) && !carriedTo)
    await requireDistinctKeys(target, old, table.layout, retained);
  const carry = planCarry(definition, layout, table, retained);
  const endMs = Date.now() + TURN_MS;
  for await (const { condition, upTo } of keyRanges((sql) => target.query(sql), old, ROWS_PER_INSERT, carriedTo)) {
    await carry.run(target, condition);
    run.apply(oid, { kind: "rows-carried", to: upTo ?? "end" });
    if (upTo && (Date.now() > endMs || run.timeLeftMs() < 0)) return false;
  }
  return true;
}

/**
 * The last step before a table that has been copied counts as full: it gets the retained rows of the table that it
 * replaces, whose additions must be as they were. Returns whether that is done.
 */
export async function finishRebuild(run: SyncRun, oid: number, placement: Placement): Promise<boolean> {
  const replica = run.get(oid) as TableState;
  const table = targetOf(replica) as TargetTable;
  if (table.filled || replica.phase.kind !== "streaming") return true;
  const found = await inheritanceOf(run, replica, placement);
  if (!found) return true;
  notePredecessor(run, replica, found);
  if (digestOf(found.additions) === table.predecessor?.additions)
    return carryRetained(run, run.get(oid) as TableState, found);
  run.apply(oid, { kind: "additions-changed" });
  return false;
}
