import * as z from "zod/mini";
import type { FollowedCatalog } from "../../engine/stream/checkpoints.ts";
import { END, type Position } from "../../engine/stream/position.ts";
import type { Phase, TableState } from "../../engine/table/table-state.ts";
import type { TargetTable } from "../../engine/table/target-table.ts";
import type { RowRange } from "../../features/retention/ranges.ts";
import { valueType } from "../formats/catalog.ts";
import { byNumber, decode, numbers, position, retry, strings } from "../formats/schema.ts";

const table = z.object({
  layout: z.object({
    columns: z.array(
      z.object({
        attnum: z.number(),
        name: z.string(),
        typeOid: z.number(),
        source: valueType,
        target: z.string(),
        nullable: z.boolean(),
        dropped: z.boolean(),
        earlier: z.optional(z.object({ text: z.string(), literal: z.string() })),
      }),
    ),
    key: numbers,
    partitionBy: z.optional(z.string()),
    metadataPrefix: z.string(),
  }),
  uuid: z.optional(z.string()),
  at: z.string(),
  headedFor: strings,
  blocked: z.optional(z.boolean()),
  fence: z.string(),
  pending: z.array(z.object({ from: z.string(), to: z.string(), commands: strings })),
  filled: z.boolean(),
  sweep: z.optional(z.object({ below: position, issuedAtMs: z.optional(z.number()) })),
});

const replica = z.object({
  oid: z.number(),
  source: z.object({ schema: z.string(), name: z.string(), partitioned: z.boolean() }),
  target: z.string(),
  revision: position,
  table: z.optional(table),
  leaves: z.array(z.object({ oid: z.number(), name: z.string() })),
  floor: position,
  copies: z.array(
    z.object({ id: z.string(), leaves: z.optional(numbers), notBefore: position, version: z.optional(position) }),
  ),
  refreshNeeded: z.optional(
    z.object({ reason: z.string(), rebuild: z.optional(z.boolean()), asked: z.optional(z.boolean()) }),
  ),
  request: z.optional(z.string()),
  paused: z.optional(retry),
  parked: z.optional(z.object({ from: position, to: position })),
  absent: z.optional(z.string()),
  stranded: z.optional(z.boolean()),
  keptRows: strings,
  unfit: byNumber(z.number()),
  history: z.array(z.object({ at: z.string(), changes: strings, ddl: strings, refresh: z.optional(z.string()) })),
});

const replicas = z.object({ revision: position, replicas: z.array(replica) });

function upgradeTable({
  layout,
  at,
  headedFor,
  blocked = false,
  pending,
  sweep,
  ...same
}: z.output<typeof table>): TargetTable {
  const columns = layout.columns.map(({ earlier, ...column }) => ({ ...column, missingValue: earlier }));
  return {
    ...same,
    layout: { ...layout, columns },
    currentName: at,
    pendingNames: headedFor,
    blocked,
    pendingAlters: pending,
    sweep: sweep && { ...sweep, discards: [] },
  };
}

/** Format 1 had no phase, only the fields that it follows from. */
function phaseOf({ table, copies, refreshNeeded, absent, stranded = false }: z.output<typeof replica>): Phase {
  if (!table) return { kind: "new" };
  const target = upgradeTable(table);
  if (absent) return { kind: "stopped", target, reason: absent, stillSelected: stranded };
  const jobs = copies.map((job) => ({ ...job, failing: false }));
  const [copy, partitionCopies] = [jobs.find((job) => !job.leaves), jobs.filter((job) => job.leaves)];
  if (refreshNeeded) {
    const need = {
      reason: refreshNeeded.reason,
      approved: refreshNeeded.asked === true || copy !== undefined || !target.filled,
    };
    return refreshNeeded.rebuild
      ? { kind: "needs-rebuild", target, need }
      : { kind: "needs-refresh", target, need, partitionCopies };
  }
  if (copy) return { kind: "copying", target, copy, partitionCopies };
  return { kind: "streaming", target: { ...target, filled: target.filled || !target.sweep }, partitionCopies };
}

/** Format 1 said only in words that rows were kept, and not when a TRUNCATE had come. */
const keptRegion = (note: string, revision: Position): RowRange => ({
  bounds: [],
  exact: false,
  before: note.startsWith("partition") ? revision : END,
  cause: "truncate",
  note,
});

function upgradeReplica(old: z.output<typeof replica>): TableState {
  const { oid, source, revision, leaves, floor, parked, request, keptRows, unfit, history } = old;
  return {
    oid,
    source,
    revision,
    leaves: leaves.map((leaf) => ({ ...leaf, bounds: [], exact: false })),
    floor,
    parked,
    request,
    retained: keptRows.map((note) => keptRegion(note, revision)),
    releasing: old.refreshNeeded?.asked === true,
    discards: [],
    unfit,
    history,
    freshness: { kind: "current" },
    targetName: old.target,
    phase: phaseOf(old),
    health: old.paused ? { kind: "paused", retry: old.paused } : { kind: "ok" },
  };
}

export function upgradeReplicas(text: string): { overview: FollowedCatalog; entries: TableState[] } {
  const body = decode(replicas, text);
  return { overview: { revision: body.revision, reserved: [] }, entries: body.replicas.map(upgradeReplica) };
}
