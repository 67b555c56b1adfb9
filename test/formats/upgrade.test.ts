import { expect, onTestFinished, test } from "vitest";
import { expectEqual, refreshesOf } from "../faults/support/compare.ts";
import { newAwsPipe } from "../support/new-pipe.ts";
import { FORMAT_1_RELEASE, unpackRelease } from "../support/release.ts";

const BIG_ROWS = 3000;
const QUIET = ["quiet", "queued", "parked", "altered"];

/** The released code, on the same pipe. It starts no function by itself. */
function releasedPipe(pipe) {
  const { load, remove } = unpackRelease(FORMAT_1_RELEASE);
  const { Host } = load("./packages/cli/host.ts");
  const released = { rows: 0 };
  const metric = (name, value) => (released.rows += name === "Rows" ? value : 0);
  const host = new Host({ env: pipe.env, telemetry: { log() {}, metric }, tuning: { chunkBytes: 8192 } });
  onTestFinished(() => host.close().finally(remove));
  return Object.assign(released, {
    host,
    setup: () =>
      load("./packages/cli/commands/setup.ts")
        .createPipe(host)
        .then(() => load("./packages/cli/catch-up.ts").catchUp(host)),
    poll: () => host.call("poller", { once: true, flush: true }),
    copySome() {
      released.rows = 0;
      const timeLeftMs = () => (released.rows > 0 ? -1 : 1000);
      return load("./packages/pipeline/copy/copy.ts").copy({ runtime: host.runtime, timeLeftMs }, {});
    },
  });
}

test("a pipe that the format 1 release left in mid-flight carries on with no new copy", async () => {
  const pipe = await newAwsPipe();
  await pipe.postgres("CREATE TYPE mood AS ENUM ('fine')");
  for (const table of QUIET)
    await pipe.postgres(
      `CREATE TABLE ${table} (id int PRIMARY KEY, v text, m mood); INSERT INTO ${table} VALUES (1, 'first')`,
    );
  const released = releasedPipe(pipe);
  await released.setup();
  released.host.triggers = false;
  const versions = () =>
    pipe.clickhouse(QUIET.map((table) => `SELECT '${table}', _version FROM ${table} WHERE id = 1`).join(" UNION ALL "));
  const before = await versions();

  await pipe.clickhouse("ALTER TABLE parked ADD CONSTRAINT closed CHECK id < 0");
  const { target } = released.host.runtime;
  const command = target.command.bind(target);
  target.command = (sql) => command(sql.includes("RENAME COLUMN") ? "SELECT nothing" : sql);
  await pipe.postgres(`INSERT INTO parked VALUES (2, 'parked'); ALTER TABLE altered RENAME v TO w;
    CREATE TABLE big (id int PRIMARY KEY, v text); INSERT INTO big SELECT n, md5(n::text) FROM generate_series(1, ${BIG_ROWS}) n`);
  await released.poll();
  await released.host.call("batch-sync", {});
  await released.copySome();
  const copiedBefore = released.rows;
  await pipe.postgres("INSERT INTO queued VALUES (2, 'queued'); ALTER TABLE queued ADD n int DEFAULT 7");
  await released.poll();

  const { aws } = released.host.runtime;
  const replicas = Object.fromEntries(
    (await aws.sync.read()).body.replicas.map((replica) => [replica.target, replica]),
  );
  expect(replicas).toMatchObject({
    parked: { parked: {} },
    altered: { table: { pending: [{}] } },
    big: { copies: [{}] },
  });
  expect(await aws.queue.depth()).toBeGreaterThan(0);
  expect(copiedBefore).toBeLessThan(BIG_ROWS / 2);
  expect((await pipe.table("public.big")).copy.rows).toBe(copiedBefore);

  await pipe.clickhouse("ALTER TABLE parked DROP CONSTRAINT closed");
  await pipe.sync();
  await expectEqual(pipe);
  expect(await refreshesOf(pipe)).toEqual([]);
  expect(new Set(await versions())).toEqual(new Set(before));
  expect(pipe.metrics).toMatchObject({ Gaps: 0, Rows: BIG_ROWS - copiedBefore + 2 });
  await expect(aws.sync.head()).rejects.toMatchObject({ code: "FORMAT_UNKNOWN" });
});
