import * as z from "zod/mini";
import type { Control, PollerCheckpoint, SyncCheckpoint } from "../stream/checkpoints.ts";
import { byNumber, position, storedForm } from "./schema.ts";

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
    timeline: z.optional(z.object({ id: z.string(), guarded: z.boolean() })),
    position,
    timeMs: z.number(),
    sent: position,
    released: position,
    releasedAtMs: z.number(),
    waiting: z.number(),
    revision: position,
    xmin: z.number(),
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
    pausedTables: z.number(),
    refreshesNeeded: z.number(),
  }),
);
