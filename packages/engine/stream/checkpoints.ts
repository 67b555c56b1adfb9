import type { Problem } from "../../common/errors.ts";
import { lsnOf, type Position } from "./position.ts";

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

/** A transaction as the stream shows it. One that a restore has replaced has another id or time. */
export interface Commit {
  /** Its commit's LSN, as a position. */
  at: Position;
  xid: number;
  timeMs: number;
}

/** Which database this is, and which history of it. OIDs and attnums mean something only while it stays the same. */
export interface SourceIdentity {
  /** The cluster's system identifier, and the database's OID. */
  database: string;
  /** The last epoch that began because the database had gone back in time, or 0. */
  rewoundIn: number;
}

export const identityText = (identity: SourceIdentity | undefined): string | undefined =>
  identity && `${identity.database}/${identity.rewoundIn}`;

/** Compares two results of `identityText`. An earlier release saved none, and knew of no rewind. */
export const isOtherSource = (saved: string | undefined, now: string | undefined): boolean =>
  saved === undefined ? now !== undefined && !now.endsWith("/0") : saved !== now;

/** How far the poller has come. */
export interface PollerCheckpoint {
  /** Where this epoch began, and why the one before it ended. */
  origin: Position;
  gap?: string;
  publicationOid: number;
  /**
   * The publication of tables with no key, if there is one. Postgres fails on a change that is older than a publication
   * which the slot call names. So a new one is named only once the slot is past every transaction below `awaitsXid`.
   */
  appendPublication?: { oid: number; awaitsXid?: number };
  timeline?: Timeline;
  identity?: SourceIdentity;
  /** What this deployment calls itself in the WAL. */
  deployment?: string;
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
  /** The last transaction before `position`, if that is known. */
  lastCommit?: Commit;
  /** The last marker, and what `endedCount` gives for as long as no other transaction has ended since it began. */
  lastMarker?: { at: Position; ended: number };
  /** Set after a slot call has been slow, or has failed for its size: the most WAL that the next may cover. */
  windowBytes?: number;
  /** Set while every slot call does much of the same work again: the earliest time for the next. */
  restUntilMs?: number;
}

export const streamsAppends = ({ appendPublication }: PollerCheckpoint): boolean =>
  appendPublication !== undefined && appendPublication.awaitsXid === undefined;

/** The tables taken together, so that an idle run and the gauges need not load any. */
export interface Workload {
  /** Whether there is work apart from new changes: a copy, a sweep, DDL, or parked changes. */
  busy: boolean;
  copying: boolean;
  /** When the next paused table is due to be tried, or the next stale one to be reloaded. */
  retryAtMs?: number;
  /** The source's time since which some table has been getting no fresher. */
  staleSinceMs?: number;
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

/** What batch-sync has taken from the catalog as a whole. */
export interface FollowedCatalog {
  revision: Position;
  identity?: string;
  /** The ClickHouse names of the tables that are selected but left out. */
  reserved: string[];
}

/** What a function's last run failed with. */
export interface LastError extends Problem {
  atMs: number;
}

/** What the server shows at the start of a pass. */
export interface ServerState {
  /** As in `SourceIdentity`. */
  database: string;
  timeline?: Timeline;
  /** The end of the flushed WAL. It is the kind of LSN that markers give, which matters where a server has two kinds. */
  walLsn: bigint;
  publicationOid: number | null;
  slot?: { lost: boolean; confirmedLsn: bigint };
}

export interface Break {
  cause: string;
  /** Whether the database may have lost something that was read from it. Its OIDs and attnums may then be used again. */
  rewound: boolean;
}

export const REWOUND: Break = { cause: "the database went back to an earlier point", rewound: true };

function whySlotIsUnfit({ publicationOid, position }: PollerCheckpoint, server: ServerState): string | undefined {
  if (!server.slot) return "the replication slot was dropped";
  if (server.slot.lost) return "Postgres invalidated the replication slot";
  if (server.publicationOid !== publicationOid) return "the publication was dropped";
  return server.slot.confirmedLsn > lsnOf(position)
    ? "the replication slot was made again, or another client read it"
    : undefined;
}

/** Why the slot cannot carry on from the checkpoint, as far as can be told without reading the WAL. */
export function findBreak(checkpoint: PollerCheckpoint, server: ServerState): Break | undefined {
  const { identity, timeline, position } = checkpoint;
  if (identity && identity.database !== server.database)
    return { cause: "this is another cluster or database", rewound: true };
  if (server.walLsn < lsnOf(position)) return REWOUND;
  const promoted = timeline !== undefined && server.timeline !== undefined && timeline.id !== server.timeline.id;
  const unfit = whySlotIsUnfit(checkpoint, server);
  if (unfit) return { cause: unfit, rewound: promoted };
  if (!promoted || timeline.guarded) return undefined;
  return {
    cause: "a standby took over, and may lack changes that were read (synchronized_standby_slots prevents that)",
    rewound: true,
  };
}
