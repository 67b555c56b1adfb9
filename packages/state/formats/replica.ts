import * as z from "zod/mini";
import type { CopyProgress } from "../../engine/table/backfill.ts";
import type { TableSummary } from "../../engine/table/blockers.ts";
import type { TableState } from "../../engine/table/table-state.ts";
import type { LastWrite } from "../../engine/table/target-table.ts";
import { bounded, valueType } from "./catalog.ts";
import { byNumber, numbers, position, retry, storedForm, strings } from "./schema.ts";

const layout = z.object({
  columns: z.array(
    z.object({
      attnum: z.number(),
      name: z.string(),
      typeOid: z.number(),
      source: valueType,
      target: z.string(),
      nullable: z.boolean(),
      dropped: z.boolean(),
      missingValue: z.optional(z.object({ text: z.string(), literal: z.string() })),
    }),
  ),
  key: numbers,
  sortKey: z.optional(numbers),
  partitionBy: z.optional(z.string()),
  partitionColumns: z.optional(numbers),
  metadataPrefix: z.string(),
});

const regions = z.array(
  z.object({ ...bounded, before: position, cause: z.enum(["departure", "truncate"]), note: z.string() }),
);

const predecessor = z.object({
  uuid: z.string(),
  layout,
  sameSource: z.enum(["known", "presumed", "no"]),
  fence: z.optional(z.string()),
  additions: z.optional(z.string()),
  carriedTo: z.optional(z.union([z.array(z.nullable(z.string())), z.literal("end")])),
});

const copySnapshot = z.object({ xid: z.number(), snapshot: z.string() });
const load = z.object({ version: position, timeMs: z.number() });

const sweep = z.object({
  below: position,
  discards: regions,
  duplicates: z.optional(z.extend(copySnapshot, { version: position, upTo: position })),
  issuedAtMs: z.optional(z.number()),
});

const target = z.object({
  layout,
  uuid: z.optional(z.string()),
  currentName: z.string(),
  pendingNames: strings,
  blocked: z.boolean(),
  fence: z.string(),
  pendingAlters: z.array(z.object({ from: z.string(), to: z.string(), commands: strings })),
  filled: z.boolean(),
  sweep: z.optional(sweep),
  movedSince: z.optional(position),
  predecessor: z.optional(predecessor),
});

const copy = z.object({
  id: z.string(),
  leaves: z.optional(numbers),
  notBefore: position,
  version: z.optional(position),
  afterXid: z.optional(z.number()),
  failing: z.boolean(),
});

const partitionCopies = z.array(copy);
const need = z.object({ reason: z.string(), approved: z.boolean(), reload: z.optional(z.literal(true)) });

export const replica = storedForm<TableState>()(
  z.object({
    oid: z.number(),
    source: z.object({ schema: z.string(), name: z.string(), partitioned: z.boolean() }),
    targetName: z.string(),
    phase: z.discriminatedUnion("kind", [
      z.object({ kind: z.literal("new") }),
      z.object({ kind: z.literal("copying"), target, copy, partitionCopies }),
      z.object({ kind: z.literal("streaming"), target, partitionCopies }),
      z.object({ kind: z.literal("needs-refresh"), target, need, partitionCopies }),
      z.object({ kind: z.literal("needs-rebuild"), target, need }),
      z.object({ kind: z.literal("stopped"), target, reason: z.string(), stillSelected: z.boolean() }),
    ]),
    health: z.discriminatedUnion("kind", [
      z.object({ kind: z.literal("ok") }),
      z.object({ kind: z.enum(["paused", "retrying"]), retry }),
    ]),
    revision: position,
    leaves: z.array(z.object({ oid: z.number(), name: z.string(), ...bounded })),
    floor: position,
    parked: z.optional(z.object({ from: position, to: position })),
    request: z.optional(z.string()),
    freshness: z.discriminatedUnion("kind", [
      z.object({ kind: z.literal("current") }),
      z.object({ kind: z.literal("behind"), sinceMs: z.number() }),
      z.object({ kind: z.literal("empty"), sinceMs: z.number() }),
    ]),
    missingRows: z.optional(z.string()),
    keyless: z.optional(
      z.object({
        appends: z.boolean(),
        modifiedAt: position,
        copied: z.optional(load),
        shown: z.optional(load),
        restUntilMs: z.number(),
        reloads: z.number(),
      }),
    ),
    retained: regions,
    releasing: z.boolean(),
    discards: regions,
    unfit: byNumber(z.number()),
    history: z.array(z.object({ at: z.string(), changes: strings, ddl: strings, refresh: z.optional(z.string()) })),
  }),
);

export const replicaSummary = storedForm<TableSummary>()(
  z.object({
    revision: position,
    activity: z.enum(["active", "streaming", "stopped"]),
    keyless: z.optional(z.literal(true)),
  }),
);

export const copyProgress = storedForm<CopyProgress>()(
  z.object({
    writers: z.optional(
      z.array(z.object({ pid: z.nullable(z.number()), gid: z.nullable(z.string()), database: z.string() })),
    ),
    scan: z.optional(
      z.object({
        leaves: z.array(
          z.object({
            oid: z.number(),
            filenode: z.number(),
            pagesPerChunk: z.number(),
            remaining: z.array(z.tuple([z.number(), z.number()])),
          }),
        ),
        lastOid: z.number(),
        pagesDone: z.number(),
        pagesTotal: z.number(),
      }),
    ),
    rows: z.number(),
    elapsedMs: z.optional(z.number()),
    unfit: byNumber(z.number()),
    endedAt: z.optional(position),
    read: z.optional(z.extend(copySnapshot, { timeMs: z.number(), readMs: z.number() })),
    retry: z.optional(retry),
  }),
);

export const lastWrite = storedForm<LastWrite>()(z.object({ fence: z.string(), key: strings, after: position }));
