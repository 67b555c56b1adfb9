import { expect, test } from "vitest";
import { provision } from "../../../packages/tools/setup.ts";
import { walhouse } from "../../support/cli.ts";
import { begin, expectSame, lines, migrate, tablesOf, withoutCopying } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";

const month = (n, name = `m${n}`) =>
  `CREATE TABLE ${name} PARTITION OF events FOR VALUES FROM ('2026-0${n}-01') TO ('2026-0${n + 1}-01')`;
const EVENTS = `CREATE TABLE events (day timestamptz, id int, n text, PRIMARY KEY (day, id)) PARTITION BY RANGE (day);
  ${month(1)}; ${month(2)}; ${month(3)};
  INSERT INTO events VALUES ('2026-03-01', 1, '1'), ('2026-01-01', 2, '2'), ('2026-01-31 23:59:59', 3, '3'), ('2026-02-01', 4, '4')`;
const HASHED = `CREATE TABLE events (id int PRIMARY KEY) PARTITION BY HASH (id);
  CREATE TABLE h0 PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 0);
  CREATE TABLE h1 PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 1);
  INSERT INTO events SELECT generate_series(1, 10)`;
const DELETING = { overrides: { events: { droppedPartitions: "delete" } } };

const ids = async (pipe) => (await lines(pipe, "SELECT id FROM events ORDER BY id")).map(Number);

async function expectRetained(pipe, retained) {
  expect(await pipe.api.verify()).toMatchObject([{ outcome: "compared", differences: [], retained }]);
}

/** Has Postgres lose the row with id 1 while the stream is not looking. */
const missADelete = (pipe) => `ALTER PUBLICATION ${pipe.name} DROP TABLE events; DELETE FROM events WHERE id = 1`;

test.for([
  ["a refresh", (pipe) => pipe.postgres("ALTER TABLE events ADD ref uuid DEFAULT gen_random_uuid()")],
  [
    "a rebuild",
    (pipe) =>
      pipe.postgres(
        "ALTER TABLE events ALTER id TYPE int8, ALTER n TYPE int USING n::int; ALTER TABLE events RENAME day TO made",
      ),
  ],
  ["another sort key", (pipe) => pipe.configure({ overrides: { events: { orderBy: ["n"] } } })],
  ["a lost slot", (pipe) => pipe.postgres(`SELECT pg_drop_replication_slot('${pipe.slot}')`)],
  ["a teardown", (pipe) => pipe.api.teardown().then(() => pipe.setup())],
  [
    "a restore from a dump",
    (pipe) =>
      pipe.postgres(`DROP TABLE events;
        CREATE TABLE events (n text, id int, day timestamptz, PRIMARY KEY (day, id)) PARTITION BY RANGE (day);
        ${month(2)}; ${month(3)}; INSERT INTO events VALUES ('4', 4, '2026-02-01')`),
  ],
])("a dropped partition's rows outlive %s, and stale rows do not", async ([, event]) => {
  const pipe = await newPipe();
  await begin(pipe, EVENTS);
  await migrate(pipe, "DROP TABLE m1");
  await pipe.postgres(missADelete(pipe));
  await event(pipe);
  await pipe.sync();
  expect(await lines(pipe, "SELECT id, n FROM events ORDER BY id")).toEqual(["2 | 2", "3 | 3", "4 | 4"]);
  expect(await tablesOf(pipe)).toEqual(["events"]);
  await expectRetained(pipe, 2);
});

test.for([[], ["n"]].map((orderBy) => ({ orderBy })))(
  "under %j, a partition's last changes are retained, though a rebuild comes with its drop",
  async (override) => {
    const pipe = await newPipe({ overrides: { events: override } });
    await begin(pipe, EVENTS);
    await migrate(
      pipe,
      "INSERT INTO events VALUES ('2026-01-05', 5, '5'); DELETE FROM events WHERE id = 2; UPDATE events SET n = 'moved' WHERE id = 3",
      "DROP TABLE m1; ALTER TABLE events ALTER id TYPE int8",
    );
    expect(await lines(pipe, "SELECT id, n FROM events ORDER BY id")).toEqual(["1 | 1", "3 | moved", "4 | 4", "5 | 5"]);
  },
);

test("rows from before an ignored TRUNCATE outlive a refresh and a rebuild, but for a key that is used again", async () => {
  const pipe = await newPipe({ truncate: "ignore", overrides: { events: { orderBy: ["n"] } } });
  await begin(
    pipe,
    "CREATE TABLE events (id int PRIMARY KEY, n int); INSERT INTO events VALUES (1, 1), (2, 2), (3, 3)",
  );
  await migrate(pipe, "TRUNCATE events; INSERT INTO events VALUES (2, 20), (3, 30)", "DELETE FROM events WHERE id = 3");
  for (const migration of ["ADD r float8 DEFAULT random()", "ALTER id TYPE int8"]) {
    await migrate(pipe, `ALTER TABLE events ${migration}`);
    expect(await lines(pipe, "SELECT id, n FROM events ORDER BY id")).toEqual(["1 | 1", "2 | 20"]);
  }
  await expectRetained(pipe, 1);
});

test("refresh says how many retained rows it will remove, and removes them", async () => {
  const pipe = await newPipe();
  await begin(pipe, EVENTS);
  await migrate(pipe, "ALTER TABLE events DETACH PARTITION m1; DROP TABLE m1");
  await pipe.postgres("DROP TABLE m2");
  expect((await walhouse(pipe.env, "refresh", "events")).output).toMatch(
    /remove 3 retained rows from public.events.*m1.*m2/,
  );
  await pipe.sync();
  expect(await ids(pipe)).toEqual([1]);
  expect((await pipe.table("public.events")).notes).toEqual([]);
});

test("a range that a new partition covers is retained no more, and one beside it still is", async () => {
  const pipe = await newPipe();
  await begin(pipe, EVENTS);
  await migrate(pipe, "DROP TABLE m1, m2");
  await migrate(
    pipe,
    "CREATE TABLE rest PARTITION OF events DEFAULT",
    "INSERT INTO events VALUES ('2026-02-02', 6, '6')",
  );
  expect(await ids(pipe)).toEqual([1, 2, 3, 4, 6]);
  await migrate(pipe, `${month(1, "again")}; INSERT INTO events VALUES ('2026-01-01', 2, 'new')`);
  expect(await ids(pipe)).toEqual([1, 2, 4, 6]);
  await expectRetained(pipe, 1);
});

test("a TRUNCATE of the whole table spares the partitions that had left", async () => {
  const pipe = await newPipe();
  await begin(pipe, EVENTS);
  await migrate(pipe, "DROP TABLE m1");
  await migrate(pipe, "TRUNCATE events");
  expect(await ids(pipe)).toEqual([2, 3]);
});

test.for([
  ["as standard", {}, [6], 0],
  ["under delete", DELETING, [6], 0],
  ["when a TRUNCATE is ignored", { truncate: "ignore" }, [1, 2, 3, 4, 5, 6], 5],
])("%s, a TRUNCATE of the table does not hide a later one of a partition", async ([, settings, left, retained]) => {
  const pipe = await newPipe(settings);
  await begin(pipe, EVENTS);
  await migrate(
    pipe,
    "TRUNCATE events; INSERT INTO events VALUES ('2026-01-05', 5, ''), ('2026-02-06', 6, '')",
    "TRUNCATE m1",
  );
  expect(await ids(pipe)).toEqual(left);
  await expectRetained(pipe, retained);
});

test("a refresh that could not spare a hash partition's rows waits to be asked", async () => {
  const pipe = await newPipe();
  await begin(pipe, HASHED);
  await migrate(pipe, "DROP TABLE h0");
  await expectRetained(pipe, 2);
  await migrate(pipe, "ALTER TABLE events ADD r float8 DEFAULT random()");
  expect(await pipe.table("public.events")).toMatchObject({
    state: "needs-refresh",
    waitsFor: expect.stringMatching(/delete retained rows: partition public.h0/),
  });
  expect(await ids(pipe)).toHaveLength(10);
  await pipe.refresh("events");
  await pipe.sync();
  await expectSame(pipe, "SELECT id FROM events ORDER BY id");
});

test.for([
  ["ALTER n TYPE int USING length(n)", /do not convert to the new type of n/],
  ["DROP CONSTRAINT events_pkey, ADD PRIMARY KEY (day)", /id has left the key/],
])("after %s, the rebuild waits rather than lose retained rows", async ([migration, reason]) => {
  const pipe = await newPipe();
  await begin(pipe, `${EVENTS}; UPDATE events SET n = 'secret'`);
  await migrate(pipe, "DROP TABLE m1");
  await expect(migrate(pipe, `ALTER TABLE events ${migration}`)).rejects.toThrow(reason);
  expect(JSON.stringify(pipe.logs)).not.toContain("secret");
  expect(await ids(pipe)).toEqual([1, 2, 3, 4]);
  expect(await pipe.refresh("events")).toMatchObject([{ removes: { rows: 2 } }]);
  await pipe.sync();
  await expectSame(pipe, "SELECT id, n FROM events ORDER BY id");
});

test("under delete, a partition that is dropped, truncated or replaced takes its rows along, with no copy", async () => {
  const pipe = await newPipe(DELETING);
  await begin(pipe, `${EVENTS}; CREATE TABLE rest PARTITION OF events DEFAULT`);
  await withoutCopying(pipe, "events", async () => {
    await migrate(
      pipe,
      "INSERT INTO events VALUES ('2026-01-09', 7, '')",
      "DROP TABLE m1",
      "INSERT INTO events VALUES ('2026-01-10', 8, '')",
    );
    expect(await ids(pipe)).toEqual([1, 4, 8]);
    await migrate(pipe, "TRUNCATE m2; INSERT INTO events VALUES ('2026-02-10', 9, '')");
    expect(await ids(pipe)).toEqual([1, 8, 9]);
    await migrate(pipe, `DROP TABLE m2; ${month(2)}; INSERT INTO events VALUES ('2026-02-11', 10, '')`);
    expect(await ids(pipe)).toEqual([1, 8, 10]);
  });
  await expectRetained(pipe, 0);
});

test.for([
  ["LIST (a)", "IN ('it''s', 'x, (y)')", "IN ('z')"],
  ["LIST (c)", "IN (true)", "DEFAULT"],
  ["LIST (c)", "DEFAULT", "IN (false)"],
  ["RANGE (b, id)", "FROM (MINVALUE, MINVALUE) TO (-5, 3)", "FROM (-5, 3) TO (0, MAXVALUE)"],
  ["RANGE (a)", "FROM ('a') TO ('y')", "FROM ('y') TO (MAXVALUE)"],
])("under delete, the rows of a partition by %s, %s, are told from the rest", async ([by, dropped, kept]) => {
  const pipe = await newPipe(DELETING);
  const bound = (text) => (text === "DEFAULT" ? text : `FOR VALUES ${text}`);
  await begin(
    pipe,
    `CREATE TABLE events (id int, a text, b int8, c bool, PRIMARY KEY (id, a, b, c)) PARTITION BY ${by};
     CREATE TABLE dropped PARTITION OF events ${bound(dropped)}; CREATE TABLE kept PARTITION OF events ${bound(kept)};
     INSERT INTO events VALUES (1, 'it''s', -9, true), (2, 'x, (y)', -5, true), (3, 'z', -5, false), (4, 'z', 0, false)`,
  );
  await migrate(pipe, "DROP TABLE dropped");
  expect(await ids(pipe)).toEqual([3, 4]);
});

test.for([
  ["a swap", async () => {}],
  ["a teardown", (pipe) => pipe.api.teardown()],
])("after %s, a table of another shape takes no rows from the one that had its name", async ([, event]) => {
  const pipe = await newPipe();
  await begin(pipe, "CREATE TABLE events (id int PRIMARY KEY); INSERT INTO events VALUES (99)");
  await event(pipe);
  await pipe.postgres(`DROP TABLE events; ${EVENTS}`);
  await provision(pipe.host);
  pipe.host.triggers = false;
  await pipe.host.call("poller", { trigger: "request" });
  await pipe.host.call("batch-sync", {});
  pipe.host.triggers = true;
  await migrate(pipe, "DROP TABLE m1");
  await expectSame(pipe, "SELECT id FROM events ORDER BY id");
});
