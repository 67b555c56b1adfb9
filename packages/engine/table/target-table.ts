import type { RowRange } from "../../features/retention/ranges.ts";
import { latest, ORIGIN, type Position } from "../stream/position.ts";
import type { CopySnapshot } from "./backfill.ts";
import type { Layout } from "./layout.ts";

/** An ALTER that ClickHouse accepts only while the table's fence is `from`, and that moves it to `to`. */
export interface FencedAlter {
  from: string;
  to: string;
  commands: string[];
}

/**
 * One table in ClickHouse, with the work that it is owed. That work is saved before it is done, so that a run after a
 * crash can finish it. A rebuild makes another table.
 */
export interface TargetTable {
  layout: Layout;
  /** ClickHouse's id for it, once it exists. */
  uuid?: string;
  currentName: string;
  /** The names that walhouse is about to give it, or may have given it since it last looked. */
  pendingNames: string[];
  /** Whether another table keeps it from its name. */
  blocked: boolean;
  /** The fence after `pendingAlters` have run. Inserts must name it. */
  fence: string;
  pendingAlters: FencedAlter[];
  /** Whether it has held every row, and so may take over from another table. */
  filled: boolean;
  sweep?: Sweep;
  /** Rows from this version on may have moved, and their old places have yet to get tombstones. */
  movedSince?: Position;
  /** The table that it will replace, until it has. */
  predecessor?: Predecessor;
}

/** Rows that are still to be deleted: those below a version, unless they are retained, and those in `discards`. */
export interface Sweep {
  below: Position;
  discards: RowRange[];
  /**
   * After the copy of a table with no key, the rows that are there twice: those of its other tries, which have its
   * `version`, and the streamed rows that its snapshot saw.
   */
  duplicates?: CopySnapshot & { version: Position; upTo: Position };
  issuedAtMs?: number;
}

export interface Predecessor {
  uuid: string;
  /**
   * Whether it replicated the same Postgres table. That is "presumed" of one that only has the name, as after a loss of
   * state. Unless it is "known", `layout` is its successor's, and columns go by name.
   */
  sameSource: "known" | "presumed" | "no";
  layout: Layout;
  /** Set if it is known, and is owed no ALTER. It can then take its successor's place again. */
  fence?: string;
  /** A digest of the users' additions that were taken over from it. */
  additions?: string;
  /** How far its retained rows have been carried over: to a limit in its sort key, or all the way. */
  carriedTo?: (string | null)[] | "end";
}

/**
 * One of the rows last written to a table. If ClickHouse no longer has that key at a version above `after`, the table
 * has gone back in time. It tells nothing once the fence has moved, since a sweep may have deleted the row.
 */
export interface LastWrite {
  fence: string;
  /** As ClickHouse literals. */
  key: string[];
  after: Position;
}

export const withAlter = (target: TargetTable, commands: string[], fence: string): TargetTable => ({
  ...target,
  fence,
  pendingAlters: [...target.pendingAlters, { from: target.fence, to: fence, commands }],
});

/** Adds to the sweep that is owed. The fence moves first, so that an insert that was held up cannot bring a swept row back. */
export function withSweep(target: TargetTable, more: Partial<Sweep>, fence: string): TargetTable {
  const { below = ORIGIN, discards = [], duplicates } = target.sweep ?? {};
  return {
    ...withAlter(target, [], fence),
    sweep: {
      below: latest(below, more.below ?? ORIGIN),
      discards: [...discards, ...(more.discards ?? [])],
      duplicates: more.duplicates ?? duplicates,
    },
  };
}

export const withMoves = (target: TargetTable, since: Position, fence: string): TargetTable => ({
  ...withAlter(target, [], fence),
  movedSince: target.movedSince && target.movedSince < since ? target.movedSince : since,
});

/** Whether it has yet to get its name, or to put away the table that it replaces. */
export const needsPlacing = ({ pendingNames, filled, predecessor }: TargetTable): boolean =>
  pendingNames.length > 0 || (filled && predecessor !== undefined);

export const needsAltering = (target: TargetTable): boolean =>
  target.pendingAlters.length > 0 || target.sweep !== undefined || target.movedSince !== undefined;
