import { expect, test } from "vitest";
import {
  batchMs,
  isBatchDue,
  LAMBDA_PACE,
  PROCESS_PACE,
  pollMs,
  pollsInOneInvocation,
  remainingTicks,
} from "../../packages/engine/schedule/cadence.ts";

test.for([
  [{ syncInterval: 60 }, 0, [10, 20, 30, 40, 50]],
  [{ syncInterval: 60, pollInterval: 25 }, 1000, [24, 49]],
  [{ syncInterval: 20, pollInterval: 30 }, 21_000, [19]],
  [{ syncInterval: 3600, pollInterval: 600 }, 0, []],
])("the ticks under %j, %i ms into the minute", ([settings, elapsedMs, delays]) => {
  expect(remainingTicks(settings, LAMBDA_PACE, elapsedMs)).toEqual(delays);
});

test("only an interval under 5 s has a function wait while it is billed", () => {
  expect([4, 5].map((syncInterval) => pollsInOneInvocation({ syncInterval }, LAMBDA_PACE))).toEqual([true, false]);
});

test.for([
  [{}, 1000, 4700],
  [{ syncInterval: 0.1 }, 100, 100],
  [{ syncInterval: 0.5, pollInterval: 0.1 }, 100, 500],
])("in one process, %j polls each %i ms and ends a batch after %i", ([settings, everyMs, endMs]) => {
  expect([pollMs(settings, PROCESS_PACE), batchMs(settings, PROCESS_PACE)]).toEqual([everyMs, endMs]);
});

test("a batch ends at the poll that is nearest to its interval, and in time to be applied within it", () => {
  expect([50_000, 59_000].map((ageMs) => isBatchDue({ syncInterval: 60 }, LAMBDA_PACE, ageMs))).toEqual([false, true]);
  expect(pollMs({ syncInterval: 1 }, PROCESS_PACE)).toBeLessThan(1000);
});
