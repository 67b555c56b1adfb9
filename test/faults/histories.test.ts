import { expect, inject, test } from "vitest";
import { runHistory } from "../integration/differential/history.ts";

test.each([1, 2, 3, 4, 5, 6, 7, 8])("random history %i leaves ClickHouse equal to Postgres", async (seed) => {
  await expect(runHistory(inject("stackEnv"), seed)).resolves.toBeUndefined();
});

test.each([11, 12, 13, 14])("in random history %i, __at gives the rows that Postgres had", async (seed) => {
  await expect(runHistory(inject("stackEnv"), seed, { keepsHistory: true })).resolves.toBeUndefined();
});
