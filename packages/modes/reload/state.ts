// A table with no key cannot have its updates and deletes published. Its inserts can be, and are appended. Any other
// change shows only in Postgres's counters, and is met by a reload: a copy into a new table, under one snapshot.

import { WalhouseError } from "../../common/errors.ts";
import { throttleAfterRepeating } from "../../common/throttle.ts";
import type { Position } from "../../engine/stream/position.ts";
import type { TableState } from "../../engine/table/table-state.ts";

/** An idle session reports what it has changed to Postgres's counters within 10 s. */
export const COUNTERS_LATE_MS = 11_000;

/** The copy that a table's rows come from. */
export interface Load {
  version: Position;
  /** The source's clock at its snapshot. */
  timeMs: number;
}

export interface KeylessState {
  /** Whether its inserts come with the stream. */
  appends: boolean;
  /** The last sign of a change that the stream does not bring. */
  modifiedAt: Position;
  /** The last copy that ended, and the last one that readers got to see. */
  copied?: Load;
  shown?: Load;
  /** No reload starts by itself before then. */
  restUntilMs: number;
  reloads: number;
}

/** Whether it has changed since its last copy began, in a way that only a reload can bring. */
export const isStale = ({ keyless, floor }: TableState): boolean => keyless !== undefined && keyless.modifiedAt > floor;

/** Whether readers see a copy that was taken after the stream had reached `position`. */
export const isLoadedSince = ({ keyless }: TableState, position: Position): boolean =>
  keyless?.shown !== undefined && keyless.shown.version >= position;

/** The smallest table still costs some statements on both sides. */
const LEAST_RELOAD_MS = 250;

/** The rest that a table owes after a reload. It shares one budget with `otherReloads` more tables. */
export function throttleAfterReload(readMs: number, otherReloads: number): number {
  const spentMs = Math.max(readMs, LEAST_RELOAD_MS);
  return (spentMs + throttleAfterRepeating(spentMs)) * (otherReloads + 1) - spentMs;
}

const gibibytes = (bytes: number): string => `${Number((bytes / 2 ** 30).toPrecision(3))} GiB`;

export const tooLargeForSnapshot = (table: string, bytes: number, limit: number): WalhouseError =>
  new WalhouseError(
    "TABLE_TOO_LARGE",
    `${table} has no key and holds ${gibibytes(bytes)}, and one snapshot can cover ${gibibytes(limit)}`,
  );
