import { expect, test } from "vitest";
import { auditDocument } from "../../../packages/features/audit/state.ts";
import { interceptCalls } from "../../faults/support/outside-calls.ts";
import { damagedPipe, mutate, scheduledUntil, untilVerified } from "../../support/audit.ts";
import { walhouse } from "../../support/cli.ts";
import { begin, expectSame, lines, migrate, withoutCopying } from "../../support/expectations.ts";
import { batch } from "../../support/keyless.ts";
import { newPipe } from "../../support/new-pipe.ts";

const TABLE = `CREATE TABLE t (id int PRIMARY KEY, v text, n int);
  INSERT INTO t SELECT g, 'private ' || g, 0 FROM generate_series(1, 3000) g`;
const ROWS = "SELECT id, v, n FROM t ORDER BY id";

async function damaged(settings) {
  const pipe = await damagedPipe(settings);
  await begin(pipe, TABLE);
  await mutate(pipe, "t", "UPDATE v = 'wrong' WHERE id = 7");
  await mutate(pipe, "t", "DELETE WHERE id = 2008");
  await pipe.clickhouse("INSERT INTO t__versions SELECT * REPLACE (-1 AS id) FROM (SELECT * FROM t WHERE id = 9)");
  return pipe;
}

test("the audit mends a changed, a lost and an extra row, writes no other, and names columns but no value", async () => {
  const pipe = await damaged({ statusTable: "health" });
  const written = pipe.metrics.Rows;
  await withoutCopying(pipe, "t", () => untilVerified(pipe));
  await expectSame(pipe, ROWS);
  expect([pipe.metrics.RepairedRows, pipe.metrics.Rows - written, pipe.metrics.Refreshes]).toEqual([3, 2, 0]);
  expect(pipe.logs).toContainEqual({
    level: "warn",
    table: "public.t",
    message: expect.stringMatching(/1 different.*in columns v$/),
  });
  expect(JSON.stringify(pipe.logs)).not.toMatch(/private|wrong|2008/);
  await pipe.sync();
  const { verifiedAt, repairedRows } = await pipe.table("public.t");
  expect([
    repairedRows,
    await lines(pipe, "SELECT toUnixTimestamp64Milli(verified_at), repaired_rows FROM health"),
  ]).toEqual([3, [`${Date.parse(verifiedAt)} | 3`]]);
});

test("verify --repair does the same on demand, and says how many", async () => {
  const pipe = await damaged({ audit: 0 });
  await batch(pipe);
  expect(await walhouse(pipe.env, "verify")).toMatchObject({ code: 1, output: expect.stringContaining("--repair") });
  expect((await pipe.table("public.t")).verifiedAt).toBeNull();
  await withoutCopying(pipe, "t", async () =>
    expect(await walhouse(pipe.env, "verify", "--repair")).toMatchObject({
      code: 0,
      output: expect.stringContaining("3 differed, and were repaired"),
    }),
  );
  await expectSame(pipe, ROWS);
  expect(await pipe.table("public.t")).toMatchObject({ repairedRows: 3, verifiedAt: expect.any(String) });
});

test("a repair overwrites no newer change, and brings back no deleted row", async () => {
  const pipe = await damaged();
  await mutate(pipe, "t", "UPDATE v = 'wrong' WHERE id = 8");
  let overtaken = false;
  // The repair has read its rows. The stream brings later changes to them before they are inserted.
  interceptCalls(async ({ service, text }, proceed) => {
    if (service === "clickhouse" && text.startsWith("INSERT") && pipe.metrics.RepairedRows === 4 && !overtaken) {
      overtaken = true;
      await pipe.postgres(
        "UPDATE t SET v = 'newer' WHERE id = 7; DELETE FROM t WHERE id IN (8, 2008); INSERT INTO t VALUES (-1, 'back', 0)",
      );
      await batch(pipe, ["poller", "batch-sync"]);
    }
    return proceed();
  });
  await untilVerified(pipe);
  expect([overtaken, pipe.metrics.RepairedRows]).toEqual([true, 4]);
  await expectSame(pipe, ROWS);
});

test("it spares retained rows, expired rows and the values of dropped columns", async () => {
  const pipe = await damagedPipe();
  await begin(
    pipe,
    `CREATE TABLE p (id int PRIMARY KEY, old text, v int, day date NOT NULL) PARTITION BY RANGE (id);
     CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10); CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20);
     INSERT INTO p SELECT g, 'kept', g, CASE g WHEN 19 THEN '2001-01-01' ELSE current_date END FROM unnest('{1, 11, 12, 19}'::int[]) g;
     CREATE TABLE brief (id int PRIMARY KEY); INSERT INTO brief VALUES (1);
     CREATE TABLE young (id int PRIMARY KEY); INSERT INTO young VALUES (1)`,
  );
  await migrate(pipe, "DROP TABLE p1; ALTER TABLE p DROP old");
  await mutate(pipe, "p", "MODIFY TTL day + INTERVAL 1 YEAR");
  await mutate(pipe, "brief", "MODIFY TTL toDateTime(_synced_at) - INTERVAL 1 DAY");
  await mutate(pipe, "young", "MODIFY TTL toDateTime(_synced_at) + INTERVAL 1 DAY");
  await mutate(pipe, "young", "DELETE WHERE true");
  await mutate(pipe, "p", "UPDATE v = 0 WHERE id IN (1, 11)");
  await mutate(pipe, "p", "DELETE WHERE id = 12");
  await untilVerified(pipe);
  expect(await lines(pipe, "SELECT id, old, v FROM p ORDER BY id")).toEqual([
    "1 | kept | 0",
    "11 | kept | 11",
    "12 | NULL | 12",
  ]);
  expect([await lines(pipe, "SELECT count() FROM brief"), pipe.metrics.RepairedRows]).toEqual([["0"], 3]);
  await expectSame(pipe, "SELECT id FROM young");
});

test.for([
  ["auto", "streaming"],
  ["manual", "needs-refresh"],
])("if much of a table differs, it is refreshed, which under %s leaves it %s", async ([refresh, state]) => {
  const pipe = await damagedPipe({ refresh });
  await begin(pipe, TABLE);
  await mutate(pipe, "t", "UPDATE n = 1 WHERE true");
  await scheduledUntil(pipe, async () => {
    expect(pipe.metrics.RepairedRows).toBeGreaterThan(1000);
    expect(await pipe.table("public.t")).toMatchObject({ state });
    expect(pipe.metrics.Refreshes).toBe(refresh === "auto" ? 1 : 0);
  });
  expect(await lines(pipe, "SELECT sum(n) = 0 FROM t")).toEqual([refresh === "auto" ? "1" : "0"]);
});

test("a row whose version is beyond the stream outranks its repair, so the table is rebuilt", async () => {
  const pipe = await damagedPipe();
  await begin(pipe, TABLE);
  await pipe.clickhouse(
    "INSERT INTO t__versions SELECT * REPLACE ('undone' AS v, _version + bitShiftLeft(toUInt128(1), 80) AS _version) FROM t__versions WHERE id = 1",
  );
  expect(await pipe.api.verify([], { repair: true })).toMatchObject([{ differences: [] }]);
  await expectSame(pipe, ROWS);
  expect(pipe.metrics.Refreshes).toBe(1);
});

test("a table with no key is reloaded, by the audit and by verify", async () => {
  const pipe = await damagedPipe();
  await begin(pipe, "CREATE TABLE log (n int); INSERT INTO log VALUES (1), (1), (2)");
  await mutate(pipe, "log", "DELETE WHERE n = 1");
  await untilVerified(pipe);
  await expectSame(pipe, "SELECT n FROM log ORDER BY n");
  await mutate(pipe, "log", "UPDATE n = 3 WHERE n = 2");
  expect(await pipe.api.verify([], { repair: true })).toMatchObject([{ differences: [], repaired: 1 }]);
  expect(await pipe.table("public.log")).toMatchObject({ repairedRows: 3, keyless: { reloads: 2 } });
});

test("a table that needs repairs again and again is reported as such", async () => {
  const pipe = await damagedPipe();
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)");
  const notes = [];
  for (let round = 0; round < 3; round++) {
    await mutate(pipe, "t", "UPDATE n = 1 WHERE true");
    await untilVerified(pipe);
    notes.push((await pipe.table("public.t")).notes);
  }
  expect(notes).toEqual([[], [], [expect.stringContaining("again and again")]]);
});

const PARTS = (
  key,
) => `CREATE TABLE p (id int ${key}) PARTITION BY RANGE (id); CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10);
  CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20); INSERT INTO p VALUES (1), (11)`;

test("a partition that is dropped while verify --repair runs keeps its rows", async () => {
  const pipe = await newPipe();
  await begin(pipe, PARTS("PRIMARY KEY"));
  let dropped;
  interceptCalls(async ({ text }, proceed) => {
    if (text.includes("OFFSET")) await (dropped ??= pipe.postgres("DROP TABLE p1"));
    return proceed();
  });
  expect(await pipe.api.verify([], { repair: true })).toMatchObject([{ differences: [], repaired: 0, retained: 1 }]);
  expect(await lines(pipe, "SELECT id FROM p ORDER BY id")).toEqual(["1", "11"]);
});

test("a partition that is dropped between the two reads of a table with no key is no difference", async () => {
  const pipe = await newPipe({ audit: 0.5 });
  await begin(pipe, PARTS(""));
  await batch(pipe, ["copy", "poller", "batch-sync"]);
  const passes = async () => (await auditDocument(pipe.host.services).read((all) => all.keys())).entries;
  await scheduledUntil(pipe, async () => expect((await passes()).size).toBe(1));
  await pipe.postgres("DROP TABLE p1");
  await untilVerified(pipe);
  expect(await pipe.table("public.p")).toMatchObject({ repairedRows: 0, keyless: { reloads: 0 } });
});

test("an older version that a TTL has uncovered goes for good, and a TTL's sums are never overwritten", async () => {
  const pipe = await damagedPipe();
  await begin(
    pipe,
    `CREATE TABLE t (id int PRIMARY KEY, ends date NOT NULL); INSERT INTO t VALUES (1, '2001-01-01');
     CREATE TABLE sums (id int PRIMARY KEY, day date NOT NULL, n int NOT NULL); INSERT INTO sums VALUES (1, '2001-01-01', 1)`,
  );
  await mutate(pipe, "t", "UPDATE ends = '2200-01-01' WHERE true");
  await mutate(pipe, "t", "MODIFY TTL ends");
  await mutate(pipe, "sums", "MODIFY TTL day GROUP BY id SET n = sum(n) + 1");
  expect(await pipe.api.verify([], { repair: true })).toMatchObject([
    { table: "public.t", differences: [], repaired: 1 },
    { table: "public.sums", outcome: "unproven", reason: expect.stringContaining("GROUP BY") },
  ]);
  await mutate(pipe, "t", "MATERIALIZE TTL");
  expect([await lines(pipe, "SELECT count() FROM t"), pipe.metrics.Refreshes]).toEqual([["0"], 0]);
});
