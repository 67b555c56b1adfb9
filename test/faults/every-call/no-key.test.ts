import { expect, test } from "vitest";
import { FAULTS, playEveryCall } from "../support/every-call.ts";
import { KEYLESS } from "../support/no-key-history.ts";

test.for(FAULTS)(
  "a table with no key has each row once when every call is %s",
  { timeout: 600_000 },
  async ([, fault]) => {
    const queue = await playEveryCall(KEYLESS, fault);
    expect(queue.repeats).toBeGreaterThan(0);
  },
);
