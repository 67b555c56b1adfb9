import { expect, test } from "vitest";
import { begin, lines, migrate } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";

const SESSIONS = `CREATE TABLE sessions (id int PRIMARY KEY, made timestamptz NOT NULL, ends date NOT NULL, epoch int8 NOT NULL, owner text NOT NULL);
  INSERT INTO sessions SELECT n, now(), current_date + 400, extract(epoch FROM now()), 'ann' FROM generate_series(1, 4) n`;

/** With merges stopped, each version stays in a part of its own, where the TTL judges it alone. */
const NO_MERGES = "ALTER TABLE sessions__versions MODIFY SETTING max_bytes_to_merge_at_max_space_in_pool = 1";

async function expire(pipe) {
  await pipe.clickhouse("ALTER TABLE sessions__versions MATERIALIZE TTL SETTINGS mutations_sync = 2");
  return (await lines(pipe, "SELECT id FROM sessions ORDER BY id")).map(Number);
}

test.for([
  ["made + INTERVAL 30 DAY", "made = '2020-01-01'", []],
  ["ends", "ends = '2020-01-01'", []],
  ["ends", "ends = '2020-01-01'", ["owner"]],
  ["toDateTime(epoch) + INTERVAL 30 DAY", "epoch = 5", []],
  ["made - INTERVAL 1 DAY WHERE owner = 'gone', made + INTERVAL 1 DAY RECOMPRESS CODEC(ZSTD)", "owner = 'gone'", []],
  ["day + INTERVAL 30 DAY", "made = '2020-01-01'", ["made"]],
])("under TTL %s, neither a delete nor %s brings a version back (order: %j)", async ([ttl, expiring, orderBy]) => {
  const pipe = await newPipe({ overrides: { sessions: { orderBy } } });
  await begin(pipe, SESSIONS);
  await pipe.clickhouse(NO_MERGES);
  await pipe.clickhouse("ALTER TABLE sessions__versions ADD COLUMN day Date MATERIALIZED toDate(made)");
  await pipe.clickhouse(`ALTER TABLE sessions__versions MODIFY TTL ${String(ttl)} SETTINGS mutations_sync = 2`);
  await migrate(
    pipe,
    `DELETE FROM sessions WHERE id = 1; UPDATE sessions SET ${String(expiring)} WHERE id = 2; UPDATE sessions SET owner = 'bob' WHERE id = 3`,
  );
  expect(await expire(pipe)).toEqual([3, 4]);
  expect(await pipe.api.verify()).toMatchObject([{ differences: [], expired: 1 }]);

  await pipe.clickhouse("ALTER TABLE sessions__versions DELETE WHERE id = 4 SETTINGS mutations_sync = 2");
  expect(await pipe.differences()).toEqual([{ table: "public.sessions", key: ["4"], kind: "missing" }]);
});

test("a version that expires first hides the older ones under a key of many types", async () => {
  const pipe = await newPipe();
  await begin(
    pipe,
    String.raw`CREATE TYPE mood AS ENUM ('it''s');
     CREATE TABLE sessions (id int, a uuid, b bytea, c numeric(20, 3), d timestamptz, e date, f mood, g bool, h float8, i inet,
       j int[], ends date NOT NULL, PRIMARY KEY (id, a, b, c, d, e, f, g, h, i, j));
     INSERT INTO sessions SELECT n, gen_random_uuid(), '\xff005c27', 1.5, now(), '2020-01-01', 'it''s', true, 0.1 + 0.2::float8,
       '10.0.0.1', '{1,2}', '2100-01-01' FROM generate_series(1, 3) n`,
  );
  await pipe.clickhouse(NO_MERGES);
  await pipe.clickhouse("ALTER TABLE sessions__versions MODIFY TTL ends SETTINGS mutations_sync = 2");
  await migrate(pipe, "UPDATE sessions SET ends = '2020-01-01' WHERE id < 3");
  expect(await expire(pipe)).toEqual([3]);
});

test("under a TTL from the time of creation, a delete costs no mutation, and its tombstone holds none of the row", async () => {
  const pipe = await newPipe();
  await begin(pipe, `${SESSIONS}; UPDATE sessions SET made = made - interval '10 days'`);
  await pipe.clickhouse(NO_MERGES);
  await migrate(pipe, "DELETE FROM sessions WHERE id = 1");
  await pipe.clickhouse("ALTER TABLE sessions__versions MODIFY TTL made + INTERVAL 30 DAY SETTINGS mutations_sync = 2");
  await migrate(pipe, "DELETE FROM sessions WHERE id = 2; UPDATE sessions SET owner = 'bob'");
  expect(await expire(pipe)).toEqual([3, 4]);
  const deletes = "SELECT count() FROM system.mutations WHERE database = currentDatabase() AND command LIKE '%DELETE%'";
  expect(await lines(pipe, deletes)).toEqual(["0"]);
  const tombstones =
    "SELECT DISTINCT owner, epoch, made > now() - INTERVAL 1 DAY FROM sessions__versions WHERE _is_deleted";
  expect(await lines(pipe, tombstones)).toEqual([" | 0 | 1"]);
});

test("verify says that it leaves out a column with a TTL of its own", async () => {
  const pipe = await newPipe();
  await begin(pipe, SESSIONS);
  await pipe.clickhouse(
    "ALTER TABLE sessions__versions MODIFY COLUMN owner String TTL made - INTERVAL 1 DAY SETTINGS mutations_sync = 2",
  );
  expect(await pipe.api.verify()).toMatchObject([{ differences: [], uncompared: ["owner"] }]);
});

test("a row that will soon expire together with its tombstone is deleted at once", async () => {
  const pipe = await newPipe({ overrides: { sessions: { orderBy: ["made"] } } });
  await begin(pipe, SESSIONS);
  await pipe.clickhouse(NO_MERGES);
  await pipe.clickhouse("ALTER TABLE sessions__versions MODIFY TTL made + INTERVAL 1 HOUR SETTINGS mutations_sync = 2");
  await migrate(pipe, "DELETE FROM sessions WHERE id = 1; UPDATE sessions SET owner = 'bob' WHERE id = 2");
  expect(await lines(pipe, "SELECT id, owner FROM sessions__versions WHERE NOT _is_deleted ORDER BY id")).toEqual([
    "2 | bob",
    "3 | ann",
    "4 | ann",
  ]);
});

test("a row that expires does not uncover its older version when the change was parked", async () => {
  const pipe = await newPipe();
  await begin(pipe, SESSIONS);
  await pipe.clickhouse(NO_MERGES);
  await pipe.clickhouse("ALTER TABLE sessions__versions MODIFY TTL ends SETTINGS mutations_sync = 2");
  await pipe.clickhouse("ALTER TABLE sessions__versions ADD CONSTRAINT not_yet CHECK id != 2");
  await expect(migrate(pipe, "UPDATE sessions SET ends = '2020-01-01' WHERE id = 2")).rejects.toThrow(/not_yet/);
  await pipe.clickhouse("ALTER TABLE sessions__versions DROP CONSTRAINT not_yet");
  await pipe.sync();
  expect(await expire(pipe)).toEqual([1, 3, 4]);
});

test("a row that is inserted again, already expired, does not uncover the one that was deleted", async () => {
  const pipe = await newPipe();
  await begin(pipe, SESSIONS);
  await pipe.clickhouse(NO_MERGES);
  await pipe.clickhouse("ALTER TABLE sessions__versions MODIFY TTL ends SETTINGS mutations_sync = 2");
  await migrate(
    pipe,
    "DELETE FROM sessions WHERE id = 2; INSERT INTO sessions VALUES (2, now(), '2020-01-01', 0, 'bob')",
  );
  expect(await expire(pipe)).toEqual([1, 3, 4]);
});

test("a table that is swapped in gets the TTL and the indexes of the one that it replaces", async () => {
  const pipe = await newPipe();
  await begin(pipe, `${SESSIONS}; CREATE TABLE next (LIKE sessions INCLUDING ALL); INSERT INTO next TABLE sessions`);
  await pipe.clickhouse("ALTER TABLE sessions__versions ADD INDEX by_owner owner TYPE set(9), MODIFY TTL ends");
  await migrate(pipe, "DROP TABLE sessions; ALTER TABLE next RENAME TO sessions");
  expect((await lines(pipe, "SHOW CREATE TABLE sessions__versions")).join()).toMatch(/INDEX by_owner.*TTL ends/s);
  await migrate(pipe, "UPDATE sessions SET ends = '2020-01-01' WHERE id = 2");
  expect(await expire(pipe)).toEqual([1, 3, 4]);
});

test("verify asks about a TTL on long text in pieces", async () => {
  const pipe = await newPipe();
  await begin(
    pipe,
    `CREATE TABLE log (made timestamptz NOT NULL, line text NOT NULL);
     INSERT INTO log SELECT now(), repeat(md5(n::text), 200) FROM generate_series(1, 3000) n`,
  );
  await pipe.clickhouse("ALTER TABLE log__versions MODIFY TTL made + INTERVAL 7 DAY DELETE WHERE line LIKE 'debug%'");
  expect(await pipe.differences()).toEqual([]);
});

test("a column that is named like a virtual one lets others be renamed, and in the key gets a clear error under a TTL", async () => {
  const pipe = await newPipe();
  await begin(
    pipe,
    "CREATE TABLE t (_part int PRIMARY KEY, a int, ends date NOT NULL); INSERT INTO t VALUES (1, 1, '2100-01-01')",
  );
  await migrate(pipe, "ALTER TABLE t RENAME a TO b");
  expect(await lines(pipe, "SELECT _part, b FROM t")).toEqual(["1 | 1"]);
  await pipe.clickhouse("ALTER TABLE t__versions MODIFY SETTING max_bytes_to_merge_at_max_space_in_pool = 1");
  await pipe.clickhouse("ALTER TABLE t__versions MODIFY TTL ends SETTINGS materialize_ttl_after_modify = 0");
  await expect(migrate(pipe, "UPDATE t SET ends = '2020-01-01'")).rejects.toThrow(
    /column _part.*Rename it in Postgres/,
  );
  await migrate(pipe, "ALTER TABLE t RENAME _part TO part");
  expect(await pipe.differences()).toEqual([]);
});
