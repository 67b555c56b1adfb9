import { expect, inject, test } from "vitest";
import { runDamage } from "./support/damage.ts";

test.each([1, 2])("random damage %i is mended with no command, and retained rows are untouched", async (seed) => {
  await expect(runDamage(inject("stackEnv"), seed)).resolves.toBeUndefined();
});
