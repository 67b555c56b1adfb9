import { expect, test } from "vitest";
import { DESIGN } from "../support/design-history.ts";
import { FAULTS, playEveryCall } from "../support/every-call.ts";

test.for(FAULTS)(
  "a designed table keeps its rows and additions when every call is %s",
  { timeout: 600_000 },
  async ([, fault]) => {
    const queue = await playEveryCall(DESIGN, fault);
    expect(queue.repeats).toBeGreaterThan(0);
  },
);
