import { expect, test } from "vitest";
import { runHistory } from "../integration/differential/history.ts";
import { onDrawnServers } from "../support/drawn-servers.ts";

test.each([1, 2])("random history %i passes on servers with random settings", async (seed) => {
  await expect(onDrawnServers(seed, (env, pipeLogin) => runHistory(env, seed, { pipeLogin }))).resolves.toBeUndefined();
});
