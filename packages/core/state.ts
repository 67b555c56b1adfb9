import type { Position } from "./stream/position.ts";
import type { Replica, Setback } from "./table/replica.ts";

/** Written by the CLI, read by the functions. */
export interface Control {
  paused?: boolean;
  /** Keeps a poller that is still scheduled from making the slot again. */
  tornDown?: boolean;
  /** The id of the latest refresh request, and the tables that it and any unanswered ones name. */
  refresh?: { id: string; tables: Record<number, string> };
}

/** The poller's head. Its body is the catalog. */
export interface Stream {
  /** Where this epoch began, and why the one before it ended. */
  origin: Position;
  gap?: string;
  publicationOid: number;
  /** A failover begins a timeline. `guarded` says that standbys had every change before the slot gave it out. */
  timeline?: { id: string; guarded: boolean };
  /** Every change up to here is on the queue. */
  position: Position;
  /** The source's clock at `position`. */
  timeMs: number;
  /** The end of the last segment. There is no change between it and `position`. */
  sent: Position;
  /** The end of the last batch, when it ended, and the changes queued since. */
  released: Position;
  releasedAtMs: number;
  waiting: number;
  revision: Position;
  /** Every transaction below this had ended at the last catalog reading. */
  xmin: number;
}

/** Batch-sync's head. */
export interface Applied {
  /** Every change up to here is in ClickHouse, or parked. */
  cursor: Position;
  timeMs: number;
  /** The id of the last refresh request that was taken up. */
  request?: string;
  /** Whether there is work apart from new changes: a copy, a sweep, DDL, or parked changes. */
  busy: boolean;
  copying: boolean;
  /** When the next paused table is due to be tried. */
  retryAtMs?: number;
  /** Until then, a RENAME or EXCHANGE from a run that was cut short may still land, so every run checks the names. */
  watchUntilMs?: number;
  pausedTables: number;
  refreshesNeeded: number;
}

/** Batch-sync's body: the schemas that the catalog is diffed against. */
export interface Replicas {
  revision: Position;
  replicas: Replica[];
}

export interface LeafProgress {
  oid: number;
  filenode: number;
  chunks: number;
  pagesPerChunk: number;
  /** Every chunk below `next` is done, and so are those in `ahead`. */
  next: number;
  ahead: number[];
}

export interface CopyProgress {
  /** Transactions that wrote to the table before the copy began, and that must end first. */
  writers?: string[];
  leaves?: LeafProgress[];
  rows: number;
  unfit: Record<number, number>;
  /** The end of the WAL when the last chunk had been read. */
  endedAt?: Position;
  setback?: Setback;
}

/** The copy function's body, by job id. */
export type Copies = Record<string, CopyProgress>;

/** Whether a refresh request waits for batch-sync. The control item may have been lost since the last one. */
export const hasRequest = (control: Control | undefined, applied: Applied): boolean =>
  control?.refresh !== undefined && control.refresh.id !== applied.request;

/** A table is paused by its own changes, or by a copy that fails. */
export const setbackOf = (replica: Replica, copies: Copies): Setback | undefined =>
  replica.paused ?? replica.copies.map((job) => copies[job.id]?.setback).find(Boolean);

/** Whether something is still to be done for a table, apart from new changes and from copies that keep failing. */
export function hasWork({ table, parked, copies: jobs, absent, refreshNeeded }: Replica, copies: Copies): boolean {
  if (parked || table?.sweep || table?.pending.length) return true;
  // Its copies cannot go on, and the rebuild will replace them.
  if (refreshNeeded?.rebuild) return false;
  if (jobs.length > 0) return jobs.some((job) => !copies[job.id]?.setback);
  return table !== undefined && !absent && (!table.filled || (table.headedFor.length > 0 && !table.blocked));
}
