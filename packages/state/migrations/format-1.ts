// From format 1, which 38b37d0 wrote, to format 2. It kept all of a document's tables in one body. The schemas here name
// only the fields that change, and pass the others on.

import * as z from "zod/mini";
import { flag, numbers, parseStored, strings } from "../../common/stored.ts";
import { END } from "../../engine/stream/position.ts";
import { parseTableName, qualified } from "../../settings/table-names.ts";

const column = z.looseObject({
  spellings: strings,
  earlier: z.unknown(),
  knownAs: z.optional(z.tuple([z.string(), z.string()])),
});

const sourceTable = z.looseObject({
  oid: z.number(),
  schema: z.string(),
  name: z.string(),
  columns: z.array(column),
  base: z.optional(z.looseObject({ columns: z.array(column) })),
  membership: z.string(),
  leaves: z.array(z.looseObject({})),
  spelledFromXid: z.number(),
  unproven: z.looseObject({}),
  target: z.string(),
});

const catalog = z.object({
  revision: z.string(),
  tables: z.array(sourceTable),
  leftOut: z.array(z.looseObject({ passing: flag })),
});

const columnTo2 = ({ spellings, earlier, knownAs, ...same }: z.infer<typeof column>): object => ({
  ...same,
  typeFingerprints: spellings,
  missingValue: earlier,
  knownAs: knownAs ? [knownAs[1]] : [],
});

const withoutBounds = (leaf: object): object => ({ ...leaf, bounds: [], exact: false });

function sourceTableTo2({ columns, base, spelledFromXid, unproven, target, ...same }: z.infer<typeof sourceTable>): {
  oid: number;
} {
  // The publication's own xmin came first.
  const [xmin = "", ...membership] = same.membership.split(" ");
  const namesWithRules = new Set(columns.flatMap(({ knownAs }) => knownAs?.[0] ?? []));
  const changed = {
    columns: columns.map(columnTo2),
    base: base && { ...base, columns: base.columns.map(columnTo2) },
    membership: membership.join(" "),
    publication: { xmin },
    filtered: false,
    leaves: same.leaves.map(withoutBounds),
    droppedPartitions: "keep",
    typesChangedAtXid: spelledFromXid,
    invalidated: { ...unproven, xid: spelledFromXid },
    targetName: target,
    formerNames: [...namesWithRules].filter((name) => name !== qualified(same)).map(parseTableName),
    withholding: { exclude: [] },
  };
  return { ...same, ...changed };
}

export function catalogTo2(text: string): { overview: object; entries: { oid: number }[] } {
  const { revision, tables, leftOut } = parseStored(catalog, text);
  const renamed = leftOut.map(({ passing, ...same }) => ({ ...same, transient: passing }));
  return {
    overview: { revision, leftOut: renamed, filtered: [], damaged: false },
    entries: tables.map(sourceTableTo2),
  };
}

const target = z.looseObject({
  layout: z.looseObject({ columns: z.array(z.looseObject({ earlier: z.optional(z.unknown()) })) }),
  at: z.string(),
  headedFor: strings,
  blocked: z.optional(z.boolean()),
  pending: z.unknown(),
  filled: z.boolean(),
  sweep: z.optional(z.looseObject({})),
});

const table = z.looseObject({
  oid: z.number(),
  target: z.string(),
  revision: z.string(),
  table: z.optional(target),
  leaves: z.array(z.looseObject({})),
  copies: z.array(z.looseObject({ leaves: z.optional(numbers) })),
  refreshNeeded: z.optional(
    z.object({ reason: z.string(), rebuild: z.optional(z.boolean()), asked: z.optional(z.boolean()) }),
  ),
  paused: z.optional(z.unknown()),
  absent: z.optional(z.string()),
  stranded: z.optional(z.boolean()),
  keptRows: strings,
});

function targetTo2({
  layout,
  at,
  headedFor,
  blocked = false,
  pending,
  sweep,
  ...same
}: z.infer<typeof target>): object {
  const columns = layout.columns.map(({ earlier, ...rest }) => ({ ...rest, missingValue: earlier }));
  const renamed = { currentName: at, pendingNames: headedFor, blocked, pendingAlters: pending };
  return { ...same, ...renamed, layout: { ...layout, columns }, sweep: sweep && { ...sweep, discards: [] } };
}

/** Format 1 had no phase, only the fields that it follows from. */
function phaseOf({ table: old, copies, refreshNeeded, absent, stranded = false }: z.infer<typeof table>): object {
  if (!old) return { kind: "new" };
  const converted = targetTo2(old);
  if (absent) return { kind: "stopped", target: converted, reason: absent, stillSelected: stranded };
  const jobs = copies.map((job) => ({ ...job, failing: false }));
  const copy = jobs.find((job) => !job.leaves);
  const partitionCopies = jobs.filter((job) => job.leaves);
  if (refreshNeeded) {
    const need = {
      reason: refreshNeeded.reason,
      approved: refreshNeeded.asked === true || copy !== undefined || !old.filled,
    };
    return refreshNeeded.rebuild
      ? { kind: "needs-rebuild", target: converted, need }
      : { kind: "needs-refresh", target: converted, need, partitionCopies };
  }
  if (copy) return { kind: "copying", target: converted, copy, partitionCopies };
  return { kind: "streaming", target: { ...converted, filled: old.filled || !old.sweep }, partitionCopies };
}

function tableTo2(old: z.infer<typeof table>): { oid: number } {
  // It said only in words that rows were kept, and not when a TRUNCATE had come.
  const retained = old.keptRows.map((note) => {
    const before = note.startsWith("partition") ? old.revision : END;
    return { bounds: [], exact: false, before, cause: "truncate", note };
  });
  const changed = {
    leaves: old.leaves.map(withoutBounds),
    retained,
    releasing: old.refreshNeeded?.asked === true,
    discards: [],
    freshness: { kind: "current" },
    targetName: old.target,
    phase: phaseOf(old),
    health: old.paused ? { kind: "paused", retry: old.paused } : { kind: "ok" },
  };
  return { ...old, ...changed };
}

export function tablesTo2(text: string): { overview: object; entries: { oid: number }[] } {
  const { revision, replicas } = parseStored(z.object({ revision: z.string(), replicas: z.array(table) }), text);
  return { overview: { revision, reserved: [] }, entries: replicas.map(tableTo2) };
}

/** Every chunk below `next` is done, and so are those in `ahead`. */
const scannedLeaf = z.object({
  oid: z.number(),
  filenode: z.number(),
  chunks: z.number(),
  pagesPerChunk: z.number(),
  next: z.number(),
  ahead: numbers,
});

/** Format 1 took up all partitions at once, so no OID is left to come. */
const HIGHEST_OID = 2 ** 32 - 1;

function scanTo2(old: z.infer<typeof scannedLeaf>[]): object {
  const leaves = old.map(({ oid, filenode, chunks, pagesPerChunk, next, ahead }) => {
    const ends = [...ahead.filter((chunk) => chunk >= next).sort((a, b) => a - b), chunks];
    const gaps = ends.map((end, place): [number, number] => [
      place === 0 ? next : (ends[place - 1] as number) + 1,
      end,
    ]);
    const remaining = gaps
      .filter(([from, to]) => from < to)
      .map(([from, to]) => [from * pagesPerChunk, to * pagesPerChunk] as const);
    return { oid, filenode, pagesPerChunk, remaining };
  });
  const pagesTotal = old.reduce((sum, { chunks, pagesPerChunk }) => sum + chunks * pagesPerChunk, 0);
  const pagesLeft = leaves.flatMap(({ remaining }) => remaining).reduce((sum, [from, to]) => sum + to - from, 0);
  const unfinished = leaves.filter(({ remaining }) => remaining.length > 0);
  return { leaves: unfinished, lastOid: HIGHEST_OID, pagesDone: pagesTotal - pagesLeft, pagesTotal };
}

const copies = z.record(
  z.string(),
  z.looseObject({ leaves: z.optional(z.array(scannedLeaf)), setback: z.optional(z.unknown()) }),
);

/** By backfill id, its progress. */
export const copiesTo2 = (text: string): Record<string, object> =>
  Object.fromEntries(
    Object.entries(parseStored(copies, text)).map(([id, { leaves, setback, ...same }]) => [
      id,
      { ...same, scan: leaves && scanTo2(leaves), retry: setback },
    ]),
  );
