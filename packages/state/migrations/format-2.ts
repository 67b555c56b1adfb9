// From format 2, which 01b75c4 wrote, to format 3. Phases become backfills, the work that a table was owed becomes one
// list, and what belongs to modes and features moves under their names. Fields that format 3 lacks are dropped when the
// result is checked.

import * as z from "zod/mini";
import { numbers, strings, validate } from "../../common/stored.ts";

const any = z.optional(z.unknown());
const anyList = z.array(z.unknown());
const inWords = (words: string): object => ({
  kind: words === "first copy" ? "first-copy" : "other",
  subjects: words === "first copy" ? [] : [words],
});
const modeOf = (keyless: { appends: boolean } | undefined): string =>
  keyless ? (keyless.appends ? "append" : "reload") : "key";

export function pollerHeadTo3(head: unknown): object {
  const {
    appendPublication: appends,
    restUntilMs,
    ...same
  } = validate(z.looseObject({ appendPublication: any, restUntilMs: any }), head);
  return { ...same, extraPublications: appends ? { appends } : {}, throttledUntilMs: restUntilMs };
}

const scan = z.looseObject({ leaves: anyList, pagesDone: z.number(), pagesTotal: z.number() });

const unfitCounts = z.record(z.string(), z.number());
const copyProgress = z.looseObject({ scan: z.optional(scan), read: any, retry: any, unfit: unfitCounts });

/**
 * A copy that has lost values starts over. Of two rows with one key and one version, the later stays.
 * One that has failed is tried again at once, since its error's code may be gone.
 */
export function progressTo3(progress: unknown): object {
  const { scan: old, read, retry: _failure, ...same } = validate(copyProgress, progress);
  if (Object.keys(same.unfit).length > 0) return { rows: 0, unfit: {} };
  if (!old) return { ...same, checkpoint: read };
  const { leaves: partitions, ...rest } = old;
  return { ...same, checkpoint: { ...rest, partitions }, pages: { done: old.pagesDone, total: old.pagesTotal } };
}

const sourceTable = z.looseObject({
  keyless: z.optional(z.looseObject({ appends: z.boolean(), countedSince: any })),
  leaves: z.array(z.looseObject({ oid: z.number(), writes: z.optional(z.number()) })),
  invalidated: z.looseObject({ reason: z.string() }),
  withholding: z.looseObject({}),
});

export function sourceTableTo3(entry: unknown): object {
  const { keyless, leaves, invalidated, withholding, modifiedAt, orderBy, partitionBy, droppedPartitions, ...same } =
    validate(sourceTable, entry);
  const writes = Object.fromEntries(leaves.map((leaf) => [leaf.oid, leaf.writes ?? 0]));
  return {
    ...same,
    mode: modeOf(keyless),
    drawback: keyless,
    evidence: keyless && { since: keyless.countedSince ?? "", writes },
    partitions: leaves,
    invalidated: { ...invalidated, reason: inWords(invalidated.reason) },
    unstreamedAt: modifiedAt,
    // Each column has its own type already. The next snapshot gives the rules anew, since its digest differs.
    rules: { ...withholding, types: {}, orderBy, partitionBy, droppedPartitions },
  };
}

const target = z.looseObject({
  layout: z.looseObject({ columns: z.array(z.looseObject({ target: z.string() })) }),
  uuid: z.optional(z.string()),
  filled: z.boolean(),
  pendingNames: strings,
  blocked: z.boolean(),
  pendingAlters: z.array(z.looseObject({})),
  sweep: z.optional(z.object({ below: z.string(), discards: anyList, duplicates: any, issuedAtMs: any })),
  movedSince: any,
  predecessor: z.optional(z.looseObject({ additions: any, carriedTo: any })),
});

const job = z.object({
  id: z.string(),
  leaves: z.optional(numbers),
  notBefore: z.string(),
  version: any,
  afterXid: any,
  failing: z.boolean(),
});

const phase = z.looseObject({
  kind: z.string(),
  target: z.optional(target),
  copy: z.optional(job),
  partitionCopies: z.optional(z.array(job)),
  need: z.optional(z.object({ reason: z.string(), approved: z.boolean(), reload: any })),
});

const table = z.looseObject({
  oid: z.number(),
  phase,
  unfit: unfitCounts,
  keyless: z.optional(z.looseObject({ appends: z.boolean(), shown: any })),
  history: z.array(z.looseObject({ refresh: z.optional(z.string()) })),
});

function operationsOf(old: z.infer<typeof target>, isStreaming: boolean): object[] {
  const { uuid, filled, pendingNames, blocked, sweep, movedSince, predecessor } = old;
  const startedAtMs = sweep?.issuedAtMs;
  return [
    !uuid && { kind: "create" },
    (pendingNames.length > 0 || blocked || (filled && predecessor)) && { kind: "rename", names: pendingNames, blocked },
    ...old.pendingAlters.map((alter) => ({ ...alter, kind: "alter" })),
    !filled && isStreaming && { kind: "take-over" },
    movedSince && { kind: "task", name: "mark-moves", input: movedSince },
    sweep?.duplicates && { kind: "task", name: "drop-duplicates", input: sweep.duplicates, startedAtMs },
    sweep?.discards.length && { kind: "task", name: "discard", startedAtMs },
    sweep && { kind: "sweep", below: sweep.below, startedAtMs },
  ].filter((operation): operation is object => typeof operation === "object" && operation !== null);
}

function backfillsOf({
  oid,
  phase: { kind, copy, partitionCopies = [], need },
  history,
  keyless,
}: z.infer<typeof table>): object[] {
  const reasons = [inWords(history.findLast(({ refresh }) => refresh)?.refresh ?? "first copy")];
  const jobs = [...(copy ? [copy] : []), ...partitionCopies].map(
    ({ id, leaves, notBefore, version, afterXid, failing }) => ({
      id,
      rows: leaves ? { kind: "partitions", oids: leaves } : { kind: "all" },
      reasons: leaves ? [] : reasons,
      routine: keyless?.shown ? true : undefined,
      afterXid,
      stage: version ? { kind: "running", version, failing } : { kind: "queued", notBefore },
    }),
  );
  if (!need) return jobs;
  const stage = { kind: "wanted", approved: need.approved, rebuild: kind === "needs-rebuild" };
  return [
    { id: `wanted-${oid}`, rows: { kind: "all" }, reasons: [inWords(need.reason)], routine: need.reload, stage },
    ...jobs,
  ];
}

/** Format 2 kept only the nearest value of one that did not fit, so such a table is copied again. */
function withUnfitRestored(
  { oid, phase: { kind, need, copy }, unfit }: z.infer<typeof table>,
  backfills: object[],
): object[] {
  if (need || kind === "stopped" || Object.keys(unfit).length === 0) return backfills;
  const reasons = [inWords("an earlier release did not keep the values that did not fit")];
  const stage = { kind: "wanted", approved: copy !== undefined, rebuild: false };
  // It takes the place of a backfill of all rows, which comes first in the list.
  return [{ id: `wanted-${oid}`, rows: { kind: "all" }, reasons, stage }, ...backfills.slice(copy ? 1 : 0)];
}

/** Decimals of more than 18 digits have other sizes now, unless they come from an override. */
const hasWideDecimal = ({ layout }: z.infer<typeof target>): boolean =>
  layout.columns.some((column) => Number(/Decimal\((\d+)/.exec(column.target)?.[1]) > 18);

export function tableTo3(entry: unknown): object {
  const old = validate(table, entry);
  const {
    phase: { kind, target: from, reason, stillSelected },
    keyless,
    retained,
    releasing,
    discards,
  } = old;
  const { additions, carriedTo } = from?.predecessor ?? {};
  const carried = Array.isArray(carriedTo) ? { into: from?.uuid, upTo: carriedTo } : undefined;
  return {
    ...old,
    mode: modeOf(keyless),
    target: from && { ...from, pending: operationsOf(from, kind === "streaming") },
    stopped: kind === "stopped" ? { reason, stillSelected } : undefined,
    backfills: withUnfitRestored(old, backfillsOf(old)),
    staleLayout: (from && hasWideDecimal(from)) || undefined,
    partitions: old.leaves,
    minVersion: old.floor,
    log: old.history,
    extensions: {
      retention: { retained, releasing, discards, discarding: from?.sweep?.discards ?? [], carried },
      ...(additions !== undefined && { additions: { digest: additions } }),
      ...(keyless && { reload: { ...keyless, throttledUntilMs: keyless.restUntilMs } }),
    },
  };
}

/** For a table whose entry is lost. Being active, it is loaded by the next run, which then finds that out. */
export const tableSummaryTo3 = (summary: unknown): object => ({
  ...validate(z.looseObject({}), summary),
  mode: "key",
  activity: "active",
});
