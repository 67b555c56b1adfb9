import type { Position } from "./position.ts";

/** What the operator has asked for. The API writes it, and the functions read it. */
export interface Control {
  paused?: boolean;
  /** Keeps a poller that is still scheduled from making the slot again. */
  tornDown?: boolean;
  /** The id of the latest refresh request, and by table the id of the last request that names it. */
  refresh?: { id: string; tables: Record<number, string> };
}

/** A failover begins a timeline. `guarded` says that standbys had every change before the slot gave it out. */
export interface Timeline {
  id: string;
  guarded: boolean;
}

/** How far the poller has come. */
export interface PollerCheckpoint {
  /** Where this epoch began, and why the one before it ended. */
  origin: Position;
  gap?: string;
  publicationOid: number;
  timeline?: Timeline;
  /** Every change up to here is on the queue. */
  position: Position;
  /** The source's clock at `position`. */
  timeMs: number;
  /** The end of the last segment. There is no change between it and `position`. */
  sent: Position;
  /** The end of the last batch, when it ended, and the number of changes queued since. */
  released: Position;
  releasedAtMs: number;
  waiting: number;
  /** The newest revision of the catalog. */
  revision: Position;
  /** Every transaction below this had ended at the last catalog reading. */
  xmin: number;
}

/** The tables taken together, so that an idle run and the gauges need not load any. */
export interface Workload {
  /** Whether there is work apart from new changes: a copy, a sweep, DDL, or parked changes. */
  busy: boolean;
  copying: boolean;
  /** When the next paused table is due to be tried. */
  retryAtMs?: number;
  pausedTables: number;
  refreshesNeeded: number;
}

/** How far batch-sync has come. */
export interface SyncCheckpoint extends Workload {
  /** Every change up to here is in ClickHouse, or parked. */
  cursor: Position;
  /** The source's clock at `cursor`. */
  timeMs: number;
  /** The id of the last refresh request that was taken up. */
  request?: string;
  /** Until then, a RENAME or EXCHANGE from a run that was cut short may still land, so every run checks the names. */
  watchUntilMs?: number;
}

/** Whether a refresh request waits for batch-sync. */
export const hasRequest = (control: Control | undefined, checkpoint: SyncCheckpoint): boolean =>
  control?.refresh !== undefined && control.refresh.id !== checkpoint.request;
