import { expect, test } from "vitest";
import { copy } from "../../packages/engine/backfill/copy.ts";
import { newAwsPipe } from "../support/new-pipe.ts";
import { expectEqual } from "./support/compare.ts";
import { changeBoth, invoke, pollOnce, withTables } from "./support/fixtures.ts";
import { interceptCalls, lapseLeases } from "./support/outside-calls.ts";

/** Starts batch-sync, and holds up its first call that matches. Its lease lapses. Returns a function that wakes it. */
async function freezeAt(pipe, pattern) {
  const [frozen, thaw] = [Promise.withResolvers(), Promise.withResolvers()];
  let armed = true;
  interceptCalls(async ({ text }, proceed) => {
    if (armed && pattern.test(text)) {
      armed = false;
      frozen.resolve();
      await thaw.promise;
    }
    return proceed();
  });
  const ended = Object.assign(pipe.newHost({ leaseMs: 1000 }), { triggers: false })
    .call("batch-sync", {})
    .catch((error) => error);
  await Promise.race([frozen.promise, ended.then(() => expect.fail("The call was never made"))]);
  // Its renewals go on, so the lease is taken from it between two of them.
  do await lapseLeases(pipe.host.services);
  while ((await pipe.host.services.state.sync.hold(async () => "taken")) === "busy");
  return () => {
    thaw.resolve();
    return ended;
  };
}

const SWAP = "ALTER TABLE t RENAME TO x; ALTER TABLE u RENAME TO t; ALTER TABLE x RENAME TO u";

/** The change that the frozen worker has in hand, its call, and what happens before the call lands. */
const LATE_CALLS = {
  "an insert cannot undo a TRUNCATE": ["INSERT INTO t VALUES (9, 'late')", /^INSERT/, "TRUNCATE t"],
  "an ALTER cannot repeat a rename": [
    "ALTER TABLE t RENAME v TO w",
    /RENAME COLUMN/,
    "ALTER TABLE t RENAME w TO v; UPDATE t SET v = 'new'",
  ],
  "a TRUNCATE cannot empty the table that has its name now": ["TRUNCATE t", /DELETE WHERE/, SWAP],
  "an EXCHANGE is undone": [`DELETE FROM t WHERE id = 1; ${SWAP}`, /^EXCHANGE/, "DELETE FROM t WHERE id = 2"],
  "a RENAME is undone": ["ALTER TABLE t RENAME TO x", /^RENAME/, "ALTER TABLE x RENAME TO t"],
};

test.for(Object.entries(LATE_CALLS))("from a frozen worker, %s", async ([, [before, call, after]]) => {
  const pipe = await withTables(await newAwsPipe());
  await pipe.postgres(before);
  await pollOnce(pipe);
  const wake = await freezeAt(pipe, call);
  await pipe.sync();
  await pipe.postgres(after);
  await pipe.sync();

  expect(await wake()).toMatchObject({ code: "LEASE_LOST" });
  await expect
    .poll(() => pipe.clickhouse("SELECT 1 FROM system.mutations WHERE database = currentDatabase() AND NOT is_done"), {
      timeout: 30_000,
    })
    .toEqual([]);
  await invoke(pipe, "batch-sync");
  await expectEqual(pipe);
  expect(pipe.metrics.Gaps).toBe(0);
});

test("a copy stops at its deadline, and the next run starts at its last chunk", async () => {
  const rows = 2000;
  const pipe = await withTables(await newAwsPipe({}, { chunkBytes: 8192 }), rows);
  await changeBoth(pipe);
  await pipe.sync();
  await pipe.refresh("t");
  await pollOnce(pipe);
  await invoke(pipe, "batch-sync");

  pipe.metrics.Rows = 0;
  await copy({ services: pipe.newHost().services, timeLeftMs: () => (pipe.metrics.Rows > 0 ? -1 : 1000) }, {});
  const progress = (await pipe.table("public.t")).copy;
  expect(progress.rows).toBeGreaterThan(0);
  expect(progress.percent).toBeLessThan(50);

  expect(await invoke(pipe, "copy")).toEqual({ outcome: "done" });
  expect(pipe.metrics.Rows).toBe(rows);
  await pipe.sync();
  await expectEqual(pipe);
});
