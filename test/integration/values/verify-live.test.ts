import { expect, test } from "vitest";
import { newPipe } from "../../support/new-pipe.ts";
import { Random } from "../../support/random.ts";

test("while the source is being written, verify reports the planted difference and nothing else", async () => {
  const pipe = await newPipe();
  await pipe.postgres(`CREATE TABLE t (id text PRIMARY KEY, n int);
    INSERT INTO t SELECT 'k' || g, 0 FROM generate_series(0, 3000) g; INSERT INTO t VALUES ('quiet', 0)`);
  await pipe.setup();
  await pipe.clickhouse("ALTER TABLE t__versions UPDATE n = 1 WHERE id = 'quiet' SETTINGS mutations_sync = 2");

  const random = new Random("writes");
  const stop = new AbortController();
  const write = async () => {
    while (!stop.signal.aborted) {
      await pipe.postgres(`UPDATE t SET n = n + 1 WHERE id IN ('k0', 'k${random.int(1, 3000)}');
        DELETE FROM t WHERE id = 'k${random.int(1, 20)}';
        INSERT INTO t VALUES ('k${random.int(1, 20)}', 0) ON CONFLICT DO NOTHING`);
    }
  };
  const writing = write();
  try {
    for (let round = 0; round < 2; round++) {
      expect(await pipe.differences()).toEqual([
        { table: "public.t", key: ["quiet"], kind: "different", columns: ["n"] },
      ]);
    }
  } finally {
    stop.abort();
    await writing;
  }
  expect(Number((await pipe.postgres("SELECT n FROM t WHERE id = 'k0'"))[0][0])).toBeGreaterThan(1);
});
