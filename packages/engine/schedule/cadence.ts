// When the slot is looked at, and when a batch ends.
import type { Settings } from "../../settings/schema.ts";

/** Schedules are a minute apart at the finest. */
export const SCHEDULE_MS = 60_000;

/** The longest that Lambda lets a function run. */
export const FUNCTION_TIMEOUT_SECONDS = 900;

/** Below this, one invocation that waits between its polls costs less than an invocation for each. */
const SHORTEST_TICK_MS = 5000;

/** A batch ends this much early, so that it is in ClickHouse when its interval is over. */
const APPLY_MS = 300;

type Intervals = Pick<Settings, "syncInterval" | "pollInterval">;

export const batchMs = ({ syncInterval }: Intervals): number => syncInterval * 1000 - APPLY_MS;

/** The time between two polls on Lambda. */
export const lambdaPollMs = ({ syncInterval, pollInterval = 10 }: Intervals): number =>
  Math.min(pollInterval * 1000, syncInterval * 1000, SCHEDULE_MS);

/** The same in a process that runs anyway, where a poll costs nothing. */
export const localPollMs = (settings: Intervals): number =>
  Math.min((settings.pollInterval ?? 1) * 1000, batchMs(settings));

export const pollsInOneInvocation = (settings: Intervals): boolean => lambdaPollMs(settings) < SHORTEST_TICK_MS;

/** In seconds from now, the polls that are still to come before the next scheduled run. */
export function remainingTicks(settings: Intervals, elapsedMs: number): number[] {
  const pollMs = lambdaPollMs(settings);
  return Array.from(
    { length: Math.ceil(SCHEDULE_MS / pollMs) - 1 },
    (_, tick) => ((tick + 1) * pollMs - elapsedMs) / 1000,
  ).filter((delay) => delay >= 0);
}

/** Polls come a little early or late. One that is nearly due ends the batch, or that would wait for a whole poll more. */
export const isBatchDue = (settings: Intervals, pollMs: number, ageMs: number): boolean =>
  ageMs >= batchMs(settings) - pollMs / 2;
