// When the audit reads, and which table. All of this is pure.

import type { Pace } from "../../engine/resources.ts";
import type { SyncCheckpoint } from "../../engine/stream/checkpoints.ts";
import type { Position } from "../../engine/stream/position.ts";
import type { Settings } from "../../settings/schema.ts";
import type { Mark } from "./compare/sides.ts";
import type { AuditHead, Result } from "./state.ts";

/**
 * Where nothing is paid for, it reads whenever it has any budget. On Lambda it saves up for a whole slice, since each
 * costs writes to the state, and a table that is not in doubt may use only a quarter of the share.
 */
const FREE = { sliceMs: 2000, leastMs: 1, routineCost: 1, awakeMs: 60_000 };
const PAID = { sliceMs: 5000, leastMs: 5000, routineCost: 4, awakeMs: 180_000 };
export type Terms = typeof FREE & { share: number };

export const termsOf = ({ audit: share }: Pick<Settings, "audit">, { pollsAreFree }: Pace): Terms => ({
  ...(pollsAreFree ? FREE : PAID),
  share,
});

/** The time that it may spend now. No more than one slice is saved up, and a debt makes it negative. */
export const budgetMs = ({ share, sliceMs }: Terms, spentUntilMs: number, nowMs: number): number =>
  Math.min(sliceMs, (nowMs - spentUntilMs) * share);

/** The new `spentUntilMs`, after a slice that began at `startMs`. */
export const charge = ({ share, sliceMs }: Terms, spentUntilMs: number, startMs: number, costMs: number): number =>
  Math.max(spentUntilMs, startMs - sliceMs / share) + costMs / share;

/**
 * It runs only soon after a batch has written, so it keeps neither database awake. Suspects are settled even in debt,
 * since a wrong row should not wait. New passes need a mark that the stream has passed.
 */
export function nextWork(
  terms: Terms,
  { spentUntilMs, mark, waitsForMs = Infinity }: AuditHead,
  stream: Pick<SyncCheckpoint, "timeMs" | "wroteAtMs">,
  nowMs: number,
): "read" | "settle" | "mark" | undefined {
  if (terms.share === 0 || nowMs - (stream.wroteAtMs ?? 0) > terms.awakeMs) return undefined;
  const hasBudget = budgetMs(terms, spentUntilMs, nowMs) >= terms.leastMs;
  if (hasBudget && mark && stream.timeMs >= mark.timeMs) return "read";
  if (hasBudget && !mark) return "mark";
  return stream.timeMs >= waitsForMs ? "settle" : undefined;
}

export interface Candidate {
  oid: number;
  /** Of its last DDL or copy. */
  changedAt: Position;
  result: Result | undefined;
}

/** `sinceMs` is when ClickHouse was last started. */
export const isInDoubt = ({ changedAt, result }: Candidate, sinceMs: number): boolean =>
  !result?.markAt || result.markAt < changedAt || (result.verifiedAtMs ?? 0) < sinceMs;

/** Tables in doubt come first. Within each kind they take turns, so a small one does not wait for a large one to end. */
export function inTurn(candidates: Candidate[], sinceMs: number, nowMs: number): Candidate[] {
  const rank = (candidate: Candidate): number => (isInDoubt(candidate, sinceMs) ? 0 : 1);
  const lastTurn = ({ result }: Candidate): number => result?.turnAtMs ?? 0;
  const due = candidates.filter(({ result }) => (result?.notBeforeMs ?? 0) <= nowMs);
  // One that has waited for long goes before both, or a table that is always in doubt would starve the rest.
  const priority = (candidate: Candidate): number => lastTurn(candidate) + rank(candidate) * HEAD_START_MS;
  return due.sort((a, b) => priority(a) - priority(b) || a.oid - b.oid);
}

const HOUR_MS = 3_600_000;
const HEAD_START_MS = 6 * HOUR_MS;
const WEEK_MS = 7 * 24 * HOUR_MS;
const RETRY_MS = 10 * 60_000;

export type Outcome =
  | { kind: "equal"; mark: Mark; repaired: number }
  | { kind: "copied"; mark: Mark }
  | { kind: "failed"; problem: string };

/** Repairs in this many passes within a week are a pattern. */
const TOO_OFTEN = 3;

/** If two copies in a row have not helped, more will not soon. So from the third on, the rest after each doubles. */
export function resultAfter(before: Result | undefined, outcome: Outcome, nowMs: number): Result {
  const { verifiedAtMs, mendedAtMs, copied = 0 } = before ?? {};
  if (outcome.kind === "failed")
    return { ...before, turnAtMs: nowMs, notBeforeMs: nowMs + RETRY_MS, problem: outcome.problem };
  if (outcome.kind === "equal" && outcome.repaired === 0)
    return { turnAtMs: nowMs, markAt: outcome.mark.at, verifiedAtMs: outcome.mark.timeMs, mendedAtMs };
  const mended = { turnAtMs: nowMs, mendedAtMs: [...(mendedAtMs ?? []), nowMs].slice(-TOO_OFTEN) };
  if (outcome.kind === "equal") return { ...mended, verifiedAtMs: outcome.mark.timeMs };
  const restMs = copied < 2 ? 0 : Math.min(HOUR_MS * 2 ** (copied - 2), WEEK_MS);
  return { ...mended, verifiedAtMs, copied: copied + 1, notBeforeMs: nowMs + restMs };
}

/** What `status` says of a table. */
export function auditNotes(result: Result | undefined, nowMs: number): string[] {
  const { mendedAtMs = [], problem } = result ?? {};
  const isPattern = mendedAtMs.filter((atMs) => atMs > nowMs - WEEK_MS).length >= TOO_OFTEN;
  return [
    ...(problem ? [`the audit cannot compare it: ${problem}`] : []),
    ...(isPattern
      ? ["it needs repairs again and again: something changes it in ClickHouse, or walhouse is at fault"]
      : []),
  ];
}
