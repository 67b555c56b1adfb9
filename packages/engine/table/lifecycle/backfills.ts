// How a backfill comes to be wanted, and how it is queued, started and ended.

import { isDeepStrictEqual } from "node:util";
import { someNames } from "../../../common/finding.ts";
import { counted } from "../../../common/units.ts";
import type { Partition, SourceTable } from "../../catalog/catalog.ts";
import { because, describeReasons, type Reason } from "../../catalog/reasons.ts";
import { justAfter, latest, ORIGIN, type Position } from "../../stream/position.ts";
import { addUnfit, type Backfill, type BackfillProgress, isWhole } from "../backfill.ts";
import type { Draft } from "../hooks.ts";
import { storedNameOf } from "../placement.ts";
import { backfillsIn, changeTargetOf, isCopyingAll, type TableState, wantedBackfillOf } from "../table-state.ts";
import { pendingOf, withFencedOperation, withOperation } from "../target-table.ts";

const MOST_REASONS = 5;

/** Has all the table's rows copied again. It takes the place of any such backfill that is under way. */
export function wantBackfill(
  draft: Draft,
  reason: Reason,
  { rebuild = false, asked = false, routine = false } = {},
): void {
  const { table } = draft;
  if (!table.target || table.stopped) return;
  for (const hooks of draft.hooks) hooks.rowsInDoubt?.(draft, reason);
  const known = wantedBackfillOf(table);
  const others = known?.reasons ?? [];
  const isNews = others.length < MOST_REASONS && !others.some((other) => isDeepStrictEqual(other, reason));
  const stage = {
    kind: "wanted",
    approved: asked || routine || known?.stage.approved === true || isCopyingAll(table) || !table.target.filled,
    rebuild: rebuild || known?.stage.rebuild === true,
  } as const;
  const wanted: Backfill = {
    id: known?.id ?? draft.context.newId(),
    rows: { kind: "all" },
    reasons: isNews ? [...others, reason] : others,
    ...(routine && (!known || known.routine) && { routine }),
    stage,
  };
  draft.set({ backfills: [wanted, ...table.backfills.filter((backfill) => !isWhole(backfill) && !stage.rebuild)] });
}

/** Where rows do not replace each other, nothing that comes later can correct a copied row. So the backfill starts over. */
export function restartUnfinished(draft: Draft, event: string): void {
  if (!draft.mode.replacesRows && draft.table.target?.filled === false)
    wantBackfill(draft, because("interrupted", event), { routine: true });
}

/** It covers every backfill before it. Its version must exceed theirs, or its sweep would spare their rows. */
export function queueWholeBackfill(draft: Draft, afterXid: number): void {
  const { table, context } = draft;
  const highest = backfillsIn(table, "running").reduce(
    (version, { stage }) => latest(version, stage.version),
    table.minVersion,
  );
  const backfill: Backfill = {
    ...(wantedBackfillOf(table) ?? { id: context.newId(), rows: { kind: "all" }, reasons: [because("first-copy")] }),
    afterXid,
    stage: { kind: "queued", notBefore: latest(table.revision, justAfter(highest)) },
  };
  draft.set({ backfills: [backfill], unfit: {} });
  for (const hooks of draft.hooks) hooks.backfillQueued?.(draft, backfill);
}

/** Of some rows, into the table that takes the changes. Without `after`, it waits for nothing. */
export function queueBackfill(
  draft: Draft,
  rows: Backfill["rows"],
  reason: Reason,
  after = { revision: ORIGIN, xid: 0 },
): void {
  if (!changeTargetOf(draft.table)) return;
  for (const hooks of draft.hooks) hooks.rowsInDoubt?.(draft, reason);
  const stage = { kind: "queued", notBefore: after.revision } as const;
  const backfill: Backfill = { id: draft.context.newId(), rows, reasons: [reason], afterXid: after.xid, stage };
  draft.set({ backfills: [...draft.table.backfills, backfill] });
}

export function queuePartitionBackfill(
  draft: Draft,
  partitions: Partition[],
  { revision, invalidated }: SourceTable,
): void {
  if (partitions.length === 0) return;
  const reason = because("partitions-filled", someNames(partitions.map(({ name }) => name)));
  queueBackfill(draft, { kind: "partitions", oids: partitions.map(({ oid }) => oid) }, reason, {
    revision,
    xid: invalidated.xid,
  });
}

function replaceBackfill(draft: Draft, id: string, replacement?: Backfill): void {
  draft.set({ backfills: draft.table.backfills.flatMap((each) => (each.id === id ? (replacement ?? []) : each)) });
}

function reportStart(draft: Draft, { reasons, routine }: Backfill): void {
  const { target } = draft.table;
  const why = describeReasons(reasons);
  if (routine) return draft.log(`Reloading: ${why}`);
  const ddl =
    target?.filled === false
      ? [draft.context.dialect.createSql({ ...target, currentName: storedNameOf(draft.table) })]
      : [];
  draft.remember({ ddl, refresh: why });
  if (reasons[0]?.kind !== "first-copy") draft.count("Refreshes");
  draft.log(`Copying: ${why}`);
}

/** Parked changes that cannot be written pause the table, and a refresh that someone then asks for gets it past them. */
function waitsForParked({ table, hooks }: Draft, backfill: Backfill): boolean {
  const skipsThem = table.health.kind === "retrying" && backfill.reasons.some(({ kind }) => kind === "asked");
  return isWhole(backfill) && !!table.parked && !skipsThem && hooks.some((each) => each.needsEveryChange?.(table));
}

/**
 * A backfill takes the cursor as its version. The poller has seen every transaction up to there become visible, so the
 * backfill's reads include them all, and every later change outranks its rows.
 */
export function startBackfills(draft: Draft): void {
  const { cursor } = draft.context;
  for (const queued of backfillsIn(draft.table, "queued")) {
    if (queued.stage.notBefore > cursor || waitsForParked(draft, queued)) continue;
    const backfill: Backfill = { ...queued, stage: { kind: "running", version: cursor, failing: false } };
    replaceBackfill(draft, backfill.id, backfill);
    if (isWhole(backfill)) {
      if (draft.table.parked)
        for (const hooks of draft.hooks) hooks.rowsInDoubt?.(draft, because("parked-changes-lost"));
      draft.set({ minVersion: cursor, parked: undefined });
      reportStart(draft, backfill);
    }
    for (const hooks of draft.hooks) hooks.backfillStarted?.(draft, backfill);
    draft.wakeCopy();
  }
}

/** Has the rows below a version deleted. For a new table, that is the last step before it counts as full. */
function sweepBelow(draft: Draft, version: Position): void {
  draft.changeTarget((target) => {
    const below = latest(pendingOf(target, "sweep")[0]?.below ?? ORIGIN, version);
    const swept = withFencedOperation(target, { kind: "sweep", below }, draft.context.newId());
    return target.filled ? swept : withOperation(swept, { kind: "take-over" });
  });
}

/** A backfill ends once the stream has passed its last read. By then the stream has brought any row that it missed. */
export function noteProgress(draft: Draft, id: string, progress: BackfillProgress, others: TableState[]): void {
  const backfill = backfillsIn(draft.table, "running").find((each) => each.id === id);
  if (!backfill) return;
  if (progress.endedAt === undefined || draft.context.cursor < progress.endedAt || draft.table.parked)
    return replaceBackfill(draft, id, {
      ...backfill,
      stage: { ...backfill.stage, failing: progress.retry !== undefined },
    });
  replaceBackfill(draft, id);
  draft.set({ unfit: addUnfit(draft.table.unfit, progress.unfit) });
  if (isWhole(backfill)) sweepBelow(draft, backfill.stage.version);
  for (const hooks of draft.hooks) hooks.backfillEnded?.(draft, backfill, progress, others);
  draft.log(`Copied ${counted(progress.rows, "row")}`);
}

/**
 * Rows from before a TRUNCATE have lower versions than all after it, so a sweep applies it at its place. It also ends
 * the backfills that began before it: every row that the table has since then comes with the stream.
 */
export function truncate(draft: Draft, version: Position): void {
  const verdicts = draft.hooks.map((hooks) => hooks.truncated?.(draft, version));
  if (verdicts.includes("keep") || !changeTargetOf(draft.table)) return;
  draft.set({ minVersion: version });
  for (const { id, stage } of backfillsIn(draft.table, "running"))
    if (stage.version < version) replaceBackfill(draft, id);
  sweepBelow(draft, version);
  draft.log("Truncated");
}
