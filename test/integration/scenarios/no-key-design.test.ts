import { expect, test } from "vitest";
import { applyEvent } from "../../../packages/engine/apply/run.ts";
import { commandOf } from "../../../packages/tools/local-host.ts";
import { begin, columnsOf, expectSame, lines, migrate, tablesOf } from "../../support/expectations.ts";
import { batch, keylessPipe, reloadsOf } from "../../support/keyless.ts";

const EVENTS = `CREATE TABLE events (day int, what text, secret text) PARTITION BY LIST (day);
  CREATE TABLE first PARTITION OF events FOR VALUES IN (1, NULL); CREATE TABLE second PARTITION OF events FOR VALUES IN (2);
  INSERT INTO events VALUES (1, 'a', 's'), (1, 'a', 's'), (NULL, 'b', 's'), (2, 'c', 's'), (2, 'c', 's')`;
const rows = (pipe) => lines(pipe, "SELECT day, what FROM events ORDER BY day, what");
const RETAINED = ["1 | a", "1 | a", "NULL | b"];

test("exclusions, a sort key, additions and retained rows outlive reloads and a rename", async () => {
  const pipe = await keylessPipe({ overrides: { events: { exclude: ["secret"], orderBy: ["day"] } } });
  await begin(pipe, EVENTS);
  await pipe.clickhouse("ALTER TABLE events__versions ADD COLUMN loud String MATERIALIZED upper(ifNull(what, ''))");
  await migrate(pipe, "DROP TABLE first");
  expect(await reloadsOf(pipe, "events")).toBe(0);
  await migrate(pipe, "UPDATE events SET what = 'd'");
  await migrate(
    pipe,
    "ALTER TABLE events RENAME what TO kind; DELETE FROM events WHERE ctid = (SELECT min(ctid) FROM events)",
  );
  expect(await lines(pipe, "SELECT day, kind, loud FROM events ORDER BY day")).toEqual([
    "1 | a | A",
    "1 | a | A",
    "2 | d | D",
    "NULL | b | B",
  ]);
  expect(await columnsOf(pipe, "events")).toEqual(["day", "kind", "loud"]);
  expect((await lines(pipe, "SHOW CREATE events__versions")).join()).toContain("ORDER BY (day, _version, _row_id)");
  expect(await pipe.api.verify()).toMatchObject([{ differences: [], retained: 3 }]);
});

test("a partition that is attached with rows, or truncated and filled again, leaves no row twice", async () => {
  const pipe = await keylessPipe();
  await begin(pipe, EVENTS);
  await migrate(pipe, "TRUNCATE second", "INSERT INTO events VALUES (2, 'new')");
  await migrate(
    pipe,
    "CREATE TABLE third (LIKE events); INSERT INTO third VALUES (3, 'early'); ALTER TABLE events ATTACH PARTITION third FOR VALUES IN (3)",
  );
  expect(await rows(pipe)).toEqual(["1 | a", "1 | a", "2 | c", "2 | c", "2 | new", "3 | early", "NULL | b"]);
});

test("under droppedPartitions: delete, a partition's rows go with it, and those of one in its place stay", async () => {
  const pipe = await keylessPipe({ overrides: { events: { droppedPartitions: "delete" } } });
  await begin(pipe, EVENTS);
  await migrate(pipe, "DROP TABLE first");
  expect([await rows(pipe), await reloadsOf(pipe, "events")]).toEqual([["2 | c", "2 | c"], 0]);
  await migrate(
    pipe,
    "DROP TABLE second; CREATE TABLE again PARTITION OF events FOR VALUES IN (2)",
    "INSERT INTO events VALUES (2, 'e')",
  );
  expect(await rows(pipe)).toEqual(["2 | e"]);
});

test("retained rows stay when a key is lost, and hold up a new key that they would break", async () => {
  const pipe = await keylessPipe();
  await begin(
    pipe,
    `CREATE TABLE events (day int, what text, PRIMARY KEY (day, what)) PARTITION BY LIST (day);
     CREATE TABLE first PARTITION OF events FOR VALUES IN (1); CREATE TABLE second PARTITION OF events FOR VALUES IN (2);
     CREATE TABLE third PARTITION OF events FOR VALUES IN (3); INSERT INTO events VALUES (1, 'a'), (1, 'b'), (2, 'c')`,
  );
  await migrate(pipe, "DROP TABLE first");
  await migrate(pipe, "ALTER TABLE events DROP CONSTRAINT events_pkey");
  await migrate(pipe, "INSERT INTO events VALUES (2, 'c')");
  await migrate(pipe, "DROP TABLE second");
  await expect(migrate(pipe, "ALTER TABLE events ADD PRIMARY KEY (day, what)")).rejects.toThrow(/RETAINED_ROWS_BLOCK/);
  expect(await rows(pipe)).toEqual(["1 | a", "1 | b", "2 | c", "2 | c"]);
});

test("retained rows that cannot be told by a withheld column make a reload wait to be asked", async () => {
  const pipe = await keylessPipe({ overrides: { events: { exclude: ["day"] } } });
  await begin(pipe, EVENTS);
  await migrate(pipe, "DROP TABLE first");
  expect((await pipe.api.sync()).waiting).toEqual([
    expect.stringMatching(/may lack its latest updates.*retained rows/),
  ]);
  await pipe.postgres("DELETE FROM events");
  await expect
    .poll(async () => (await pipe.api.sync()).waiting, { timeout: 30_000 })
    .toEqual([expect.stringMatching(/needs a refresh/)]);
  expect(await lines(pipe, "SELECT count() FROM events")).toEqual(["5"]);
});

test("after a teardown, the rows of dropped partitions stay, and no live row is doubled", async () => {
  const pipe = await keylessPipe();
  await begin(pipe, EVENTS);
  await migrate(pipe, "DROP TABLE first");
  await pipe.api.teardown();
  await pipe.setup();
  expect(await rows(pipe)).toEqual([...RETAINED, "2 | c", "2 | c"].sort());
});

test("rows from before an ignored TRUNCATE outlive a reload", async () => {
  const pipe = await keylessPipe({ truncate: "ignore" });
  await begin(pipe, "CREATE TABLE events (day int, what text); INSERT INTO events VALUES (1, 'a')");
  await migrate(
    pipe,
    "INSERT INTO events VALUES (1, 'a')",
    "TRUNCATE events",
    "INSERT INTO events VALUES (2, 'b'), (3, 'c')",
  );
  await migrate(pipe, "DELETE FROM events WHERE day = 3");
  expect(await rows(pipe)).toEqual(["1 | a", "1 | a", "2 | b"]);
});

test("rows that a TTL has removed are no difference, and cause no reload", async () => {
  const pipe = await keylessPipe();
  await begin(
    pipe,
    "CREATE TABLE log (made date NOT NULL); INSERT INTO log VALUES ('2001-01-01'), ('2001-01-01'), (current_date)",
  );
  await pipe.clickhouse("ALTER TABLE log__versions MODIFY TTL made + INTERVAL 1 YEAR SETTINGS mutations_sync = 2");
  await migrate(pipe, "INSERT INTO log VALUES (current_date)");
  expect(await pipe.api.verify()).toMatchObject([{ differences: [], rows: 4, expired: 2 }]);
  await expectSame(pipe, "SELECT count(*) FROM log WHERE made > '2002-01-01'");
  expect(await reloadsOf(pipe, "log")).toBe(0);
});

const ALL = "SELECT day, what FROM events ORDER BY day, what";

test("a rewrite of the partitions does not pass for their truncation, and doubles no row", async () => {
  const pipe = await keylessPipe({ overrides: { events: { exclude: ["secret"] } } });
  await begin(pipe, EVENTS);
  await migrate(pipe, "ALTER TABLE events ADD twice int GENERATED ALWAYS AS (day * 2) STORED");
  await migrate(pipe, "ALTER TABLE events ALTER secret TYPE int USING 0");
  await expectSame(pipe, ALL);
  await pipe.postgres("ALTER TABLE second SET UNLOGGED; ALTER TABLE second SET LOGGED");
  expect((await pipe.api.sync()).waiting).toContainEqual(expect.stringMatching(/needs a refresh/));
  await expectSame(pipe, ALL);
  await pipe.refresh("events");
  expect(await pipe.differences()).toEqual([]);
});

test("the rows that a default partition has taken over stay live when the next range is dropped", async () => {
  const pipe = await keylessPipe();
  await begin(
    pipe,
    `CREATE TABLE events (day int, what text) PARTITION BY RANGE (day); CREATE TABLE rest PARTITION OF events DEFAULT;
     CREATE TABLE first PARTITION OF events FOR VALUES FROM (1) TO (2); CREATE TABLE second PARTITION OF events FOR VALUES FROM (2) TO (3)`,
  );
  await migrate(pipe, "DROP TABLE first");
  await migrate(pipe, "INSERT INTO events VALUES (1, 'late'), (9, 'old')");
  await migrate(pipe, "DROP TABLE second");
  await migrate(pipe, "UPDATE events SET what = 'new' WHERE day = 9");
  await expectSame(pipe, ALL);
});

test("a partition that a subtransaction has filled before it was attached is noticed without a scan", async () => {
  const pipe = await keylessPipe();
  await begin(pipe, EVENTS);
  await pipe.postgres(`BEGIN; CREATE TABLE third (LIKE events); SAVEPOINT s; INSERT INTO third VALUES (3, 'early'); RELEASE s;
    ALTER TABLE events ATTACH PARTITION third FOR VALUES IN (3); COMMIT`);
  await batch(pipe, ["poller", "batch-sync"]);
  expect((await pipe.table("public.events")).state).toMatch(/stale|copying/);
});

test("a new enum label causes no reload, unless it is renamed before a poll has seen it", async () => {
  const pipe = await keylessPipe();
  await begin(pipe, "CREATE TYPE kind AS ENUM ('a'); CREATE TABLE events (day int, what kind)");
  await migrate(pipe, "ALTER TYPE kind ADD VALUE 'b'", "INSERT INTO events VALUES (1, 'a'), (2, 'b'), (3, NULL)");
  expect(await reloadsOf(pipe, "events")).toBe(0);
  await pipe.postgres("ALTER TYPE kind ADD VALUE 'c'");
  await pipe.postgres("INSERT INTO events VALUES (4, 'c'); ALTER TYPE kind RENAME VALUE 'c' TO 'd'");
  await batch(pipe, ["poller", "batch-sync"]);
  expect(await rows(pipe)).toEqual(["1 | a", "2 | b", "3 | NULL"]);
  await pipe.sync();
  await expectSame(pipe, ALL);
});

test("a table that is left out during a reload keeps its place and its retained rows", async () => {
  const pipe = await keylessPipe();
  await begin(pipe, EVENTS);
  await migrate(pipe, "DROP TABLE first");
  const [[oid]] = await pipe.postgres("SELECT 'events'::regclass::oid");
  pipe.host.triggers = false;
  await applyEvent(commandOf(pipe.host), [Number(oid)], { kind: "difference-found" });
  await pipe.host.call("batch-sync", {});
  expect(await tablesOf(pipe)).toHaveLength(2);
  pipe.configure({ keyless: "replicate", tables: ["public.*", "!events"] });
  await pipe.sync();
  expect([await tablesOf(pipe), (await pipe.table("public.events")).state]).toEqual([["events"], "stopped"]);
  pipe.configure({ keyless: "replicate" });
  await pipe.sync();
  expect(await rows(pipe)).toEqual([...RETAINED, "2 | c", "2 | c"].sort());
});
