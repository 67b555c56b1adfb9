import type { Problem } from "../errors.ts";

/** Work that has failed, and when it is tried again. */
export interface RetryState {
  problem: Problem;
  attempts: number;
  retryAtMs: number;
}

const LONGEST_BACKOFF_MS = 15 * 60_000;

/** The wait doubles with each failure in a row. */
export function nextRetry(problem: Problem, previous: RetryState | undefined, nowMs: number): RetryState {
  const attempts = (previous?.attempts ?? 0) + 1;
  return { problem, attempts, retryAtMs: nowMs + Math.min(1000 * 2 ** attempts, LONGEST_BACKOFF_MS) };
}
