import { expect, test } from "vitest";
import { FAULTS, playEveryCall } from "../support/every-call.ts";
import { MIGRATIONS } from "../support/history.ts";

test.for(FAULTS)("the tables stay equal when every call is %s", { timeout: 600_000 }, async ([, fault]) => {
  const queue = await playEveryCall(MIGRATIONS, fault);
  expect(queue.largestReceive).toBe(10);
  expect(queue.repeats).toBeGreaterThan(0);
});
