import { expect, inject, test } from "vitest";
import { checkPredictions, newTally } from "./predictions.ts";

test.each([1, 2])("nothing that the random migrations of seed %i bring comes unannounced", async (seed) => {
  const tally = newTally();
  await checkPredictions(inject("stackEnv"), seed, 6, tally);
  expect(tally.migrations).toBeGreaterThan(0);
});
