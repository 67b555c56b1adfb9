import * as z from "zod/mini";
import type { CatalogOverview, SourceColumn, SourceTable } from "../../engine/catalog/catalog.ts";
import { parseTableName, qualified } from "../../settings/table-names.ts";
import { valueType } from "../formats/catalog.ts";
import { decode, numbers, position, problem, strings } from "../formats/schema.ts";

const column = z.object({
  attnum: z.number(),
  name: z.string(),
  typeOid: z.number(),
  typeName: z.string(),
  type: valueType,
  notNull: z.boolean(),
  xmin: z.string(),
  spellings: strings,
  labels: z.optional(strings),
  earlier: z.union([
    z.object({ kind: z.enum(["null", "unknown"]) }),
    z.object({ kind: z.literal("stored"), text: z.string() }),
  ]),
  knownAs: z.optional(z.tuple([z.string(), z.string()])),
  excluded: z.optional(z.literal(true)),
  typeOverride: z.optional(z.string()),
});

const table = z.object({
  oid: z.number(),
  schema: z.string(),
  name: z.string(),
  partitioned: z.boolean(),
  columns: z.array(column),
  generated: strings,
  lastAttnum: z.number(),
  key: numbers,
  keyId: z.number(),
  membership: z.string(),
  listed: z.boolean(),
  leaves: z.array(
    z.object({
      oid: z.number(),
      name: z.string(),
      filenode: z.number(),
      link: z.string(),
      replacedAt: z.optional(position),
    }),
  ),
  digest: z.string(),
  revision: position,
  trackedFrom: position,
  base: z.optional(z.object({ columns: z.array(column), lastAttnum: z.number() })),
  spelledFromXid: z.number(),
  unproven: z.object({ at: position, reason: z.string() }),
  absent: z.optional(z.string()),
  target: z.string(),
  clash: z.optional(problem),
  orderBy: z.optional(strings),
  partitionBy: z.optional(z.string()),
  metadataPrefix: z.string(),
  unmatched: z.object({ exclude: strings, types: strings }),
});

const catalog = z.object({
  revision: position,
  tables: z.array(table),
  leftOut: z.array(
    z.object({
      table: z.string(),
      reason: z.string(),
      fix: z.optional(z.string()),
      passing: z.optional(z.literal(true)),
    }),
  ),
});

const upgradeColumn = ({ spellings, earlier, knownAs, ...same }: z.output<typeof column>): SourceColumn => ({
  ...same,
  typeFingerprints: spellings,
  missingValue: earlier,
  knownAs: knownAs ? [knownAs[1]] : [],
});

function upgradeTable({
  columns,
  base,
  spelledFromXid,
  unproven,
  target,
  ...same
}: z.output<typeof table>): SourceTable {
  // Format 1 put the publication's own xmin in front.
  const [xmin = "", ...membership] = same.membership.split(" ");
  const namesWithRules = new Set(columns.flatMap(({ knownAs }) => knownAs?.[0] ?? []));
  return {
    ...same,
    columns: columns.map(upgradeColumn),
    base: base && { columns: base.columns.map(upgradeColumn), lastAttnum: base.lastAttnum },
    membership: membership.join(" "),
    publication: { xmin },
    filtered: false,
    leaves: same.leaves.map((leaf) => ({ ...leaf, bounds: [], exact: false })),
    droppedPartitions: "keep",
    typesChangedAtXid: spelledFromXid,
    invalidated: { ...unproven, xid: spelledFromXid },
    targetName: target,
    formerNames: [...namesWithRules].filter((name) => name !== qualified(same)).map(parseTableName),
    withholding: { exclude: [] },
    unmatched: { ...same.unmatched, include: [] },
  };
}

export function upgradeCatalog(text: string): { overview: CatalogOverview; entries: SourceTable[] } {
  const { revision, tables, leftOut } = decode(catalog, text);
  return {
    overview: {
      revision,
      leftOut: leftOut.map(({ passing, ...same }) => ({ ...same, transient: passing })),
      filtered: [],
      damaged: false,
    },
    entries: tables.map(upgradeTable),
  };
}
