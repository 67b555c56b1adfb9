import * as z from "zod/mini";
import type { CatalogOverview, SourceTable, SourceTableSummary } from "../../engine/catalog/catalog.ts";
import { numbers, position, problem, storedForm, strings } from "./schema.ts";

export const valueType = z.object({ base: z.string(), typmod: z.number(), delimiter: z.optional(z.string()) });

const range = z.object({ kind: z.literal("range"), columns: numbers, from: strings, to: strings });
const list = z.object({
  kind: z.literal("list"),
  column: z.number(),
  values: strings,
  withNull: z.optional(z.literal(true)),
});
const rest = z.object({ kind: z.literal("default"), siblings: z.array(z.discriminatedUnion("kind", [range, list])) });
export const bounded = { bounds: z.array(z.discriminatedUnion("kind", [range, list, rest])), exact: z.boolean() };

const column = z.object({
  attnum: z.number(),
  name: z.string(),
  typeOid: z.number(),
  typeName: z.string(),
  type: valueType,
  notNull: z.boolean(),
  xmin: z.string(),
  typeFingerprints: strings,
  labels: z.optional(strings),
  missingValue: z.discriminatedUnion("kind", [
    z.object({ kind: z.literal("null") }),
    z.object({ kind: z.literal("stored"), text: z.string() }),
    z.object({ kind: z.literal("unknown") }),
  ]),
  unpublished: z.optional(z.literal(true)),
  knownAs: strings,
  unlistedAs: z.optional(z.string()),
  excluded: z.optional(z.literal(true)),
  typeOverride: z.optional(z.string()),
});

export const sourceTable = storedForm<SourceTable>()(
  z.object({
    oid: z.number(),
    schema: z.string(),
    name: z.string(),
    partitioned: z.boolean(),
    columns: z.array(column),
    generated: strings,
    lastAttnum: z.number(),
    key: numbers,
    keyless: z.optional(
      z.object({
        reason: z.string(),
        fix: z.optional(z.string()),
        appends: z.boolean(),
        countedSince: z.optional(z.string()),
      }),
    ),
    keyId: z.number(),
    membership: z.string(),
    schemaLink: z.optional(z.string()),
    publication: z.object({ xmin: z.string(), owner: z.optional(z.number()) }),
    filtered: z.boolean(),
    missingRows: z.optional(z.string()),
    listed: z.boolean(),
    leaves: z.array(
      z.object({
        oid: z.number(),
        name: z.string(),
        filenode: z.number(),
        link: z.string(),
        ...bounded,
        writes: z.optional(z.number()),
        replacedAt: z.optional(position),
        prefilledAt: z.optional(position),
      }),
    ),
    digest: z.string(),
    revision: position,
    trackedFrom: position,
    base: z.optional(z.object({ columns: z.array(column), lastAttnum: z.number() })),
    typesChangedAtXid: z.number(),
    invalidated: z.object({ at: position, xid: z.number(), reason: z.string() }),
    modifiedAt: z.optional(position),
    absent: z.optional(z.string()),
    targetName: z.string(),
    formerNames: z.array(z.object({ schema: z.string(), name: z.string() })),
    withholding: z.object({ exclude: strings, include: z.optional(strings) }),
    doubt: z.optional(z.string()),
    clash: z.optional(problem),
    orderBy: z.optional(strings),
    partitionBy: z.optional(z.string()),
    droppedPartitions: z.enum(["keep", "delete"]),
    metadataPrefix: z.string(),
    unmatched: z.object({ exclude: strings, include: strings, types: strings }),
  }),
);

export const sourceTableSummary = storedForm<SourceTableSummary>()(
  z.object({ digest: z.string(), revision: position, targetName: z.string(), absent: z.boolean() }),
);

export const catalogOverview = storedForm<CatalogOverview>()(
  z.object({
    revision: position,
    leftOut: z.array(
      z.object({
        table: z.string(),
        reason: z.string(),
        fix: z.optional(z.string()),
        targetName: z.optional(z.string()),
        transient: z.optional(z.literal(true)),
        notATable: z.optional(z.literal(true)),
      }),
    ),
    identity: z.optional(z.string()),
    filtered: strings,
    damaged: z.boolean(),
  }),
);
