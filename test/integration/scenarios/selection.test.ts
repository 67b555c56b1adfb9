// Tables that the catalog lists as if they were replicated, and that are not.
import { expect, test } from "vitest";
import { begin, expectSame, migrate } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";
import { openSession } from "../../support/session.ts";

test("a partition whose concurrent detach was interrupted counts as detached", async () => {
  const pipe = await newPipe({ overrides: { t: { droppedPartitions: "delete" } } });
  await begin(
    pipe,
    `CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
     CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20);
     INSERT INTO t VALUES (1, 0), (11, 0)`,
  );
  const [reader, migration] = [await openSession(pipe), await openSession(pipe)];
  await reader.query("BEGIN; SELECT count(*) FROM t");
  await migration.query("SET lock_timeout = '100ms'");
  await expect(migration.query("ALTER TABLE t DETACH PARTITION low CONCURRENTLY")).rejects.toThrow(/lock timeout/);
  await reader.query("COMMIT");
  expect(await pipe.postgres("SELECT count(*) FROM pg_inherits WHERE inhdetachpending")).toEqual([["1"]]);

  await migrate(pipe, "UPDATE t SET n = 1");
  await expectSame(pipe, "SELECT id, n FROM t");
  await migrate(pipe, "ALTER TABLE t DETACH PARTITION low FINALIZE");
  await expectSame(pipe, "SELECT id, n FROM low");
  expect(await pipe.differences()).toEqual([]);
});
