import { expect, test } from "vitest";
import { slotName } from "../../packages/postgres/replication/slot.ts";
import { begin, lines, migrate } from "../support/expectations.ts";
import { newAwsPipe } from "../support/new-pipe.ts";
import { expectEqual, refreshesOf } from "./support/compare.ts";
import { changeBoth, pollOnce, withTables } from "./support/fixtures.ts";
import { interceptCalls } from "./support/outside-calls.ts";

// On PostgreSQL 15.14, a second call on such a connection crashes the server.
test("a connection on which decoding has failed is never used again", async () => {
  const pipe = await withTables(await newAwsPipe());
  await pipe.postgres("INSERT INTO t VALUES (9, repeat('x', 9))");
  const failed = new Set();
  const reused = [];
  interceptCalls(async ({ text, client }, proceed) => {
    if (failed.has(client)) reused.push(text);
    if (failed.size > 0 || !text.includes("pg_logical_slot_peek")) return proceed();
    return client.query("SELECT convert_from('\\xe9', 'UTF8')").finally(() => failed.add(client));
  });
  expect(await pollOnce(pipe)).toMatchObject({ outcome: "reached" });
  expect([failed.size, reused]).toEqual([1, []]);
});

test("once a call has failed, its slot is free for the next", async () => {
  const { host, name } = await withTables(await newAwsPipe());
  const { source } = host.services;
  const peek = `SELECT pg_logical_slot_peek_binary_changes('${slotName(name)}', NULL, NULL, 'nonsense', '')`;
  await source.session(async (other) => {
    for (const call of [(session) => session.query(peek), (session) => session.copyOut(`COPY (${peek}) TO STDOUT`)]) {
      const failing = source.session(async (session) => {
        // Postgres reports the error, rolls back, and only then frees the slot. These tables make the rollback slow.
        await session.query(`BEGIN; DO $$ BEGIN FOR n IN 1..300 LOOP
          EXECUTE format('CREATE TEMP TABLE slow%s (v text)', n); END LOOP; END $$`);
        await call(session);
      });
      await expect(failing).rejects.toThrow("nonsense");
      const slots = await other.query("SELECT active FROM pg_replication_slots WHERE slot_name = $1", [slotName(name)]);
      expect(slots).toEqual([{ active: false }]);
    }
  });
});

const TWO_TABLES = "CREATE TABLE bad (id int PRIMARY KEY, v text); CREATE TABLE good (id int PRIMARY KEY, v text)";

test.for([
  ["SQL_ASCII", "\\xe9"],
  ["WIN1252", "\\x81"],
])(
  "in a %s database, a byte with no Unicode equal holds up its own table alone, until it is mended",
  async ([encoding, byte]) => {
    const pipe = await newAwsPipe({}, {}, `ENCODING '${encoding}' TEMPLATE template0`);
    await begin(pipe, TWO_TABLES);
    await pipe.postgres(
      `INSERT INTO bad VALUES (1, convert_from('${byte}', '${encoding}')); INSERT INTO good VALUES (1, 'café')`,
    );
    await expect(migrate(pipe, "INSERT INTO good VALUES (2, 'später')")).rejects.toThrow(
      /public.bad is paused.*encoding/,
    );
    expect(await lines(pipe, "SELECT v FROM good ORDER BY id")).toEqual(["café", "später"]);
    await migrate(pipe, "UPDATE bad SET v = 'mended'");
    await expectEqual(pipe);
    expect(pipe.metrics).toMatchObject({ Gaps: 0, Refreshes: 0 });
  },
);

test("a value that is too large to print costs a refresh of its own table alone", async () => {
  const pipe = await newAwsPipe();
  await begin(pipe, `${TWO_TABLES}; ALTER TABLE bad ADD bits varbit`);
  // A bit takes a byte to print, and Postgres can print no more than 1 GB.
  await pipe.postgres(`DO $$ DECLARE bits varbit = repeat('0', 67200000)::varbit; BEGIN
    FOR n IN 1..4 LOOP bits = bits || bits; END LOOP; INSERT INTO bad VALUES (1, 'huge', bits); END $$`);
  await migrate(pipe, "UPDATE bad SET bits = NULL", "INSERT INTO good VALUES (1, 'later')");
  await expectEqual(pipe);
  expect(await refreshesOf(pipe)).toEqual([expect.stringMatching(/^public.bad: .*could not be decoded/)]);
});

// Seed 12196 of the differential test makes PostgreSQL 18.6 fail like this. It depends on where catalog rows happen to lie.
test("a slot that Postgres can no longer decode is given up, and the gap heals", async () => {
  const pipe = await withTables(await newAwsPipe());
  await changeBoth(pipe);
  let dropped = false;
  interceptCalls(({ text, client }, proceed) => {
    dropped ||= text.includes("pg_drop_replication_slot");
    if (dropped || !text.includes("pg_logical_slot_peek")) return proceed();
    return client.query(
      "DO $$ BEGIN RAISE internal_error USING MESSAGE = 'unexpected duplicate for tablespace 0, relfilenumber 16725'; END $$",
    );
  });
  await expect(pollOnce(pipe)).rejects.toThrow("The slot was given up");
  await pipe.sync();
  await expectEqual(pipe);
  expect(pipe.metrics.Gaps).toBeGreaterThan(0);
});

test("a publication that is renamed and renamed back does not stop the stream", async () => {
  const pipe = await withTables(await newAwsPipe());
  await pipe.postgres(`ALTER PUBLICATION ${pipe.name} RENAME TO aside`);
  await changeBoth(pipe);
  await migrate(pipe, `ALTER PUBLICATION aside RENAME TO ${pipe.name}`);
  await expectEqual(pipe);
});

test("under temp_file_limit the window shrinks, and a transaction that is too large by itself names the setting", async () => {
  const pipe = await withTables(await newAwsPipe());
  // The limit is met only by what does not fit into work_mem, so the test makes that small.
  interceptCalls(({ text, client }, proceed) =>
    text.includes("'work_mem', '128MB'")
      ? proceed().then(() => client.query("SET work_mem = '64kB'; SET temp_file_limit = '256kB'"))
      : proceed(),
  );
  const rows = (first, count) =>
    `INSERT INTO t SELECT n, repeat('x', 1000) FROM generate_series(${first}, ${first + count - 1}) n`;
  await migrate(pipe, ...Array.from({ length: 10 }, (_, n) => rows(100 * (n + 1), 100)));
  await expectEqual(pipe);
  await expect(migrate(pipe, rows(5000, 1000))).rejects.toMatchObject({
    code: "POSTGRES_LIMIT",
    message: expect.stringContaining("temp_file_limit"),
  });
  expect((await pipe.status()).errors).toMatchObject([{ function: "poller", code: "POSTGRES_LIMIT" }]);
});
