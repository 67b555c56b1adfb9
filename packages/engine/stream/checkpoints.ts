// How far the poller and batch-sync have come, and what the operator wants of them. Each is the head of a document in
// the state: small, and read by every run.

import * as z from "zod/mini";
import { storedProblem, strings } from "../../common/stored.ts";
import { storedPosition } from "./position.ts";

const pipeConfig = z.object({
  /** The settings in force, as JSON. */
  settings: z.string(),
  /** Where each database was reached when the pipe was set up, with no credentials. */
  addresses: z.object({ postgres: z.optional(z.string()), clickhouse: z.optional(z.string()) }),
  /** The UUID of the ClickHouse database. The poller's checkpoint has the identity of the other. */
  clickhouseId: z.optional(z.string()),
});
export type PipeConfig = z.infer<typeof pipeConfig>;

/** The commands write it, and the functions read it. */
export const control = z.object({
  /** A deployed stage has none, since its settings and addresses come with the deploy. */
  config: z.optional(pipeConfig),
  /** The fingerprint of the key that columns are hashed with. Only `setup` replaces it. */
  hashedWith: z.optional(z.string()),
  /** The mark on its ClickHouse tables, if it has moved here from a place that gave them another. */
  owner: z.optional(z.string()),
  paused: z.optional(z.boolean()),
  /** Keeps a poller that is still scheduled from making the slot again. */
  tornDown: z.optional(z.boolean()),
  /** The id of the latest refresh request, and by table the id of the last request that names it. */
  refresh: z.optional(z.object({ id: z.string(), tables: z.record(z.number(), z.string()) })),
});
export type Control = z.infer<typeof control>;

/** A failover begins a timeline. `guarded` says that standbys had every change before the slot gave it out. */
const timeline = z.object({ id: z.string(), guarded: z.boolean() });
export type Timeline = z.infer<typeof timeline>;

/** A transaction as the stream shows it, at its commit's LSN. One that a restore has replaced has another id or time. */
const commit = z.object({ at: storedPosition, xid: z.number(), timeMs: z.number() });
export type Commit = z.infer<typeof commit>;

/** Which database this is, and which history of it. OIDs and attnums mean something only while it stays the same. */
const sourceIdentity = z.object({
  /** The cluster's system identifier, and the database's OID. */
  database: z.string(),
  /** The last epoch that began because the database had gone back in time, or 0. */
  rewoundIn: z.number(),
});
export type SourceIdentity = z.infer<typeof sourceIdentity>;

/**
 * A sign that the state may be older than what ClickHouse holds, and the position at which it was seen. It is `certain`
 * if this deployment has read the slot further than its state knows. Else Postgres has restarted, as it does when it and
 * the state go back to one snapshot of a machine.
 */
export const stateDoubt = z.object({ at: storedPosition, certain: z.boolean() });
export type StateDoubt = z.infer<typeof stateDoubt>;

/** The source's clock at the last look at its sessions, and by process id, when each busy one was last seen idle. */
const sessions = z.object({ seenAtMs: z.number(), idleAtMs: z.record(z.number(), z.number()) });
export type Sessions = z.infer<typeof sessions>;

/** A session that is busy when it is first seen was idle, or not there, at the look before. */
export const trackSessions = (before: Sessions | undefined, now: { timeMs: number; busy: number[] }): Sessions => ({
  seenAtMs: now.timeMs,
  idleAtMs: Object.fromEntries(now.busy.map((pid) => [pid, before?.idleAtMs[pid] ?? before?.seenAtMs ?? now.timeMs])),
});

/** Every session has been idle since then. Only while it is idle does a session tell Postgres's counters of its changes. */
export const allIdleSinceMs = ({ seenAtMs, idleAtMs }: Sessions): number =>
  Math.min(seenAtMs, ...Object.values(idleAtMs));

export const pollerCheckpoint = z.object({
  /** Where this epoch began, and why the one before it ended. */
  origin: storedPosition,
  gap: z.optional(z.string()),
  publicationOid: z.number(),
  /**
   * The pipe's other publications, by kind. Postgres fails on a change that is older than a publication which the slot
   * call names. So a new one is named only once the slot is past every transaction below `awaitsXid`.
   */
  extraPublications: z.record(z.string(), z.object({ oid: z.number(), awaitsXid: z.optional(z.number()) })),
  timeline: z.optional(timeline),
  identity: z.optional(sourceIdentity),
  /** When Postgres was last started. */
  startedAt: z.optional(z.string()),
  doubt: z.optional(stateDoubt),
  sessions: z.optional(sessions),
  /** What this deployment last called itself in the WAL. */
  deployment: z.optional(z.string()),
  /** Every change up to here is on the queue. */
  position: storedPosition,
  /** The source's clock at `position`. */
  timeMs: z.number(),
  /** The commit time that was given to the last transaction, in Unix microseconds. */
  committedAtUs: z.optional(z.number()),
  /** The end of the last segment. There is no change between it and `position`. */
  sent: storedPosition,
  /** The end of the last batch, when it ended, and the number of changes queued since. */
  released: storedPosition,
  releasedAtMs: z.number(),
  waiting: z.number(),
  /** The newest revision of the catalog. */
  revision: storedPosition,
  /** Every transaction below this had ended at the last catalog snapshot. */
  xmin: z.number(),
  /** The last transaction before `position`, if that is known. */
  lastCommit: z.optional(commit),
  /** The last marker, and what `endedCount` gives for as long as no other transaction has ended since it began. */
  lastMarker: z.optional(z.object({ at: storedPosition, ended: z.number() })),
  /** Set after a slot call has been slow, or has failed for its size: the most WAL that the next may cover. */
  windowBytes: z.optional(z.number()),
  /** Set while every slot call does much of the same work again: the earliest time for the next. */
  throttledUntilMs: z.optional(z.number()),
});
export type PollerCheckpoint = z.infer<typeof pollerCheckpoint>;

/** The tables taken together, so that an idle run and the gauges need not load any. */
const workload = z.object({
  /** Whether there is work apart from new changes: a backfill, a pending operation, or parked changes. */
  busy: z.boolean(),
  copying: z.boolean(),
  /** When the next table that waits for a time is due. */
  retryAtMs: z.optional(z.number()),
  /** The source's time since which some table has been getting no fresher. */
  staleSinceMs: z.optional(z.number()),
  pausedTables: z.number(),
  refreshesNeeded: z.number(),
});
export type Workload = z.infer<typeof workload>;

export const syncCheckpoint = z.extend(workload, {
  /** Every change up to here is in ClickHouse, or parked. */
  cursor: storedPosition,
  /** The source's clock at `cursor`. */
  timeMs: z.number(),
  /** As `allIdleSinceMs` gives it, for the catalog that the tables follow. */
  allIdleSinceMs: z.optional(z.number()),
  /** When rows were last written to ClickHouse, by a batch or by a backfill that has ended. */
  wroteAtMs: z.optional(z.number()),
  /** The id of the last refresh request that was taken up. */
  request: z.optional(z.string()),
  /** Until then, a RENAME or EXCHANGE from a run that was cut short may still land, so every run checks the names. */
  watchUntilMs: z.optional(z.number()),
});
export type SyncCheckpoint = z.infer<typeof syncCheckpoint>;

/** Whether a refresh request waits for batch-sync. */
export const hasRequest = (wanted: Control | undefined, checkpoint: SyncCheckpoint): boolean =>
  wanted?.refresh !== undefined && wanted.refresh.id !== checkpoint.request;

/** What batch-sync has taken from the catalog as a whole. */
export const followedCatalog = z.object({
  revision: storedPosition,
  identity: z.optional(z.string()),
  /** The position of the last doubt about the state that was settled. */
  doubtSettledAt: z.optional(storedPosition),
  /** The ClickHouse names of the tables that are selected but left out. */
  reserved: strings,
  /** Each group of tables that there has been, with a digest of how it was last shown to readers. */
  groups: z.optional(z.array(z.tuple([z.string(), z.string()]))),
});
export type FollowedCatalog = z.infer<typeof followedCatalog>;

/** What a function's last run failed with. */
export const lastError = z.extend(storedProblem, { atMs: z.number() });
export type LastError = z.infer<typeof lastError>;

/** The two times by the source's clock that a table's freshness goes by. */
export type StreamTime = Pick<SyncCheckpoint, "timeMs" | "allIdleSinceMs">;
