import { expect, test } from "vitest";
import { begin, expectSame, lines, migrate } from "../../support/expectations.ts";
import { newAwsPipe, newPipe } from "../../support/new-pipe.ts";

test("existing rows are copied in chunks, and inserts, updates and deletes follow", async () => {
  const pipe = await newPipe({}, { chunkBytes: 32_768 });
  await begin(
    pipe,
    `CREATE TABLE items (id int PRIMARY KEY, label text, cost numeric(7,2));
    INSERT INTO items SELECT n, E'item\\t\\\\' || n, n / 7.0 FROM generate_series(1, 3000) n`,
  );
  await expectSame(pipe, "SELECT id, label, cost FROM items ORDER BY id");
  await migrate(
    pipe,
    "INSERT INTO items VALUES (-1, NULL, NULL), (-2, E'line\\nbreak ''é'' 🦆', -0.05)",
    "UPDATE items SET label = 'sold' WHERE id % 11 = 0",
    "DELETE FROM items WHERE id % 13 = 0",
    "BEGIN; DELETE FROM items; ROLLBACK",
    "DELETE FROM items WHERE id = 2; INSERT INTO items VALUES (2, 'back', 1); UPDATE items SET cost = 3 WHERE id = 2",
  );
  await expectSame(pipe, "SELECT id, label, cost FROM items ORDER BY id");
});

test("keys that change, or trade places, leave no row behind", async () => {
  const pipe = await newPipe();
  await begin(pipe, "CREATE TABLE seats (id int PRIMARY KEY, guest text); INSERT INTO seats VALUES (1, 'x'), (2, 'y')");
  await migrate(
    pipe,
    "UPDATE seats SET id = 0 WHERE id = 1; UPDATE seats SET id = 1 WHERE id = 2; UPDATE seats SET id = 2 WHERE id = 0",
  );
  expect(await lines(pipe, "SELECT id, guest FROM seats ORDER BY id")).toEqual(["1 | y", "2 | x"]);
});

test.each(["DEFAULT", "FULL", "USING INDEX docs_code"])(
  "an unchanged TOAST value is kept under identity %s",
  async (identity) => {
    const pipe = await newPipe();
    await begin(
      pipe,
      `CREATE TABLE docs (id int PRIMARY KEY, code int NOT NULL, views int, body text);
    CREATE UNIQUE INDEX docs_code ON docs (code);
    ALTER TABLE docs ALTER body SET STORAGE EXTERNAL, REPLICA IDENTITY ${identity};
    INSERT INTO docs SELECT n, n, 0, repeat(n::text, 30000) FROM generate_series(1, 3) n`,
    );
    await migrate(
      pipe,
      "UPDATE docs SET views = 1 WHERE id = 1",
      "UPDATE docs SET id = 12, code = 12 WHERE id = 2",
      "INSERT INTO docs VALUES (2, 2, 0, repeat('z', 30000)); UPDATE docs SET views = 5 WHERE id IN (2, 3)",
      "DELETE FROM docs WHERE id = 3",
    );
    await expectSame(pipe, "SELECT id, code, views, body FROM docs ORDER BY id");
  },
);

test("TRUNCATE applies at its place, even inside a transaction", async () => {
  const pipe = await newPipe();
  await begin(pipe, "CREATE TABLE feed (id int PRIMARY KEY); INSERT INTO feed VALUES (1)");
  await migrate(pipe, "INSERT INTO feed VALUES (2); TRUNCATE feed; INSERT INTO feed VALUES (3)");
  expect(await lines(pipe, "SELECT id FROM feed")).toEqual(["3"]);
  expect(pipe.metrics.Refreshes).toBe(0);
});

test("an ignored TRUNCATE keeps the rows, and is reported", async () => {
  const pipe = await newPipe({ truncate: "ignore" });
  await begin(pipe, "CREATE TABLE feed (id int PRIMARY KEY); INSERT INTO feed VALUES (1)");
  await migrate(pipe, "TRUNCATE feed; INSERT INTO feed VALUES (2)");
  expect(await lines(pipe, "SELECT id FROM feed ORDER BY id")).toEqual(["1", "2"]);
  expect((await pipe.table("public.feed")).notes.join()).toMatch(/TRUNCATE was ignored/);
});

test("a row larger than a queue message goes through the bucket", async () => {
  const pipe = await newAwsPipe();
  await begin(pipe, "CREATE TABLE blobs (id int PRIMARY KEY, body text)");
  await migrate(pipe, "INSERT INTO blobs SELECT 1, string_agg(md5(n::text), '') FROM generate_series(1, 150000) n");
  expect(await pipe.clickhouse("SELECT lower(hex(MD5(body))) FROM blobs")).toEqual(
    await pipe.postgres("SELECT md5(body) FROM blobs"),
  );
  expect(await pipe.host.services.stores.blobs.list("segments/", "segments/")).toHaveLength(1);
});

test("a change past the size limit pauses its table alone, and a refresh ends the pause", async () => {
  const pipe = await newPipe();
  await begin(pipe, "CREATE TABLE blobs (id int PRIMARY KEY, body text); CREATE TABLE other (id int PRIMARY KEY)");
  await expect(
    migrate(pipe, "INSERT INTO blobs VALUES (1, repeat('x', 270000000)); INSERT INTO other VALUES (1)"),
  ).rejects.toThrow(/blobs is paused.*256 MiB.*ROW_TOO_LARGE/);
  await expectSame(pipe, "SELECT id FROM other");
  await pipe.postgres("UPDATE blobs SET body = 'small'");
  await pipe.refresh("blobs");
  await pipe.sync();
  await expectSame(pipe, "SELECT id, body FROM blobs");
});

test("the first copy waits for a transaction that wrote before the table was published", async () => {
  const pipe = await newPipe();
  await begin(pipe, "CREATE SCHEMA late; CREATE TABLE late.notes (id int PRIMARY KEY)");
  await pipe.host.services.source.session(async (writer) => {
    await writer.query("BEGIN; INSERT INTO late.notes VALUES (1)");
    pipe.configure({ tables: ["late.*"] });
    const syncing = pipe.sync();
    await expect
      .poll(async () => (await pipe.table("late.notes"))?.copy?.waitingForTransactions, { timeout: 14_000 })
      .toBe(1);
    await writer.query("COMMIT");
    await syncing;
  });
  expect(await lines(pipe, "SELECT id FROM late_notes")).toEqual(["1"]);
});

test("a row past the size limit pauses its copy too", async () => {
  const pipe = await newPipe();
  const sql =
    "CREATE TABLE blobs (id int PRIMARY KEY, body text); INSERT INTO blobs VALUES (1, repeat('x', 280000000))";
  await expect(begin(pipe, sql)).rejects.toThrow(/blobs is paused.*ROW_TOO_LARGE/);
});

test("a value is not read again while its column has another type", async () => {
  const pipe = await newPipe();
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY, gone int)");
  await pipe.postgres("ALTER TABLE t DROP gone, ADD n int; INSERT INTO t VALUES (1, -1)");
  pipe.host.triggers = false;
  await pipe.host.call("poller", { trigger: "request" });
  await pipe.postgres("ALTER TABLE t ALTER n TYPE oid");
  await pipe.host.call("batch-sync", {});
  pipe.host.triggers = true;
  await migrate(pipe, "ALTER TABLE t ALTER n TYPE int");
  await expectSame(pipe, "SELECT id, n FROM t");
});

test("a sweep that a failing mutation holds up pauses the table, and ends once that is killed", async () => {
  const pipe = await newPipe();
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)");
  await pipe.clickhouse("ALTER TABLE t__versions UPDATE n = throwIf(id = 1) WHERE 1 SETTINGS mutations_sync = 0");
  await expect(migrate(pipe, "TRUNCATE t")).rejects.toThrow(
    /t is paused.*mutation of t__versions fails with FUNCTION_THROW/,
  );
  await pipe.clickhouse(`KILL MUTATION WHERE database = '${pipe.name}' AND command LIKE '%UPDATE%'`);
  await expect.poll(() => lines(pipe, "SELECT count() FROM t"), { timeout: 60_000 }).toEqual(["0"]);
  await pipe.sync();
});
