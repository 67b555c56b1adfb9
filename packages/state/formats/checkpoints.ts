import * as z from "zod/mini";
import type {
  Control,
  FollowedCatalog,
  LastError,
  PollerCheckpoint,
  SyncCheckpoint,
} from "../../engine/stream/checkpoints.ts";
import { byNumber, position, problem, storedForm, strings } from "./schema.ts";

// These read formats 1 and 2 alike.

export const control = storedForm<Control>()(
  z.object({
    paused: z.optional(z.boolean()),
    tornDown: z.optional(z.boolean()),
    refresh: z.optional(z.object({ id: z.string(), tables: byNumber(z.string()) })),
  }),
);

export const pollerCheckpoint = storedForm<PollerCheckpoint>()(
  z.object({
    origin: position,
    gap: z.optional(z.string()),
    publicationOid: z.number(),
    appendPublication: z.optional(z.object({ oid: z.number(), awaitsXid: z.optional(z.number()) })),
    timeline: z.optional(z.object({ id: z.string(), guarded: z.boolean() })),
    identity: z.optional(z.object({ database: z.string(), rewoundIn: z.number() })),
    deployment: z.optional(z.string()),
    position,
    timeMs: z.number(),
    sent: position,
    released: position,
    releasedAtMs: z.number(),
    waiting: z.number(),
    revision: position,
    xmin: z.number(),
    lastCommit: z.optional(z.object({ at: position, xid: z.number(), timeMs: z.number() })),
    lastMarker: z.optional(z.object({ at: position, ended: z.number() })),
    windowBytes: z.optional(z.number()),
    restUntilMs: z.optional(z.number()),
  }),
);

export const syncCheckpoint = storedForm<SyncCheckpoint>()(
  z.object({
    cursor: position,
    timeMs: z.number(),
    request: z.optional(z.string()),
    watchUntilMs: z.optional(z.number()),
    busy: z.boolean(),
    copying: z.boolean(),
    retryAtMs: z.optional(z.number()),
    staleSinceMs: z.optional(z.number()),
    pausedTables: z.number(),
    refreshesNeeded: z.number(),
  }),
);

export const followedCatalog = storedForm<FollowedCatalog>()(
  z.object({ revision: position, identity: z.optional(z.string()), reserved: strings }),
);

export const lastError = storedForm<LastError>()(z.extend(problem, { atMs: z.number() }));
