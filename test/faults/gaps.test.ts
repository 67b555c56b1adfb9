import { expect, test } from "vitest";
import { newAwsPipe } from "../support/new-pipe.ts";
import { expectEqual, refreshesOf } from "./support/compare.ts";
import { changeBoth, invoke, pollOnce, withTables } from "./support/fixtures.ts";

const dropSlot = (pipe) => pipe.postgres(`SELECT pg_drop_replication_slot('${pipe.slot}')`);
const s3 = (pipe, key, request) => fetch(`${pipe.env.AWS_ENDPOINT_URL_S3}/walhouse-${pipe.name}-pipe/${key}`, request);

async function spoilObjects(pipe, prefix, request) {
  const keys = await pipe.host.services.stores.blobs.list(prefix, prefix);
  expect(keys).not.toEqual([]);
  for (const key of keys) expect((await s3(pipe, key, request)).ok).toBe(true);
}

async function spoilSegment(pipe, request) {
  await pipe.postgres("INSERT INTO t SELECT i, md5(i::text) FROM generate_series(100, 15000) i");
  await pollOnce(pipe);
  await spoilObjects(pipe, "segments/", request);
}

async function expireMessages(pipe) {
  await pollOnce(pipe);
  const { queue } = pipe.host.services.stores;
  while ((await queue.depth()) > 0) await queue.delete(await queue.receive(60));
}

async function loseItems(pipe, pattern) {
  const { state } = pipe.host.services.stores;
  const ids = (await state.ids()).filter((id) => pattern.test(id));
  expect(ids).not.toEqual([]);
  await state.delete(ids);
  // The old host remembers the bodies that it last read.
  pipe.configure({});
}

/** The document and its index stay. */
async function loseEntries(pipe, id) {
  const { bodyName } = await pipe.host.services.stores.state.read(id);
  await loseItems(pipe, new RegExp(`^(?!${bodyName})${id}#`));
}

/** Each strikes while some changes are on their way. The pattern is what the log must say. */
const GAPS = {
  "the slot is dropped": [dropSlot, /slot was dropped/],
  "the slot is made again": [
    async (pipe) => {
      await dropSlot(pipe);
      await pipe.postgres(`SELECT pg_create_logical_replication_slot('${pipe.slot}', 'pgoutput')`);
    },
    /slot was made again/,
  ],
  "the publication is dropped": [(pipe) => pipe.postgres(`DROP PUBLICATION ${pipe.name}`), /publication was dropped/],
  "a message expires": [expireMessages, /expired/],
  "a segment is missing from the bucket": [(pipe) => spoilSegment(pipe, { method: "DELETE" }), /was lost/],
  "a segment is damaged": [(pipe) => spoilSegment(pipe, { method: "PUT", body: Buffer.alloc(99, 1) }), /damaged/],
  "all state is lost": [(pipe) => loseItems(pipe, /./), /state was lost/],
  "the poller's item is lost": [(pipe) => loseItems(pipe, /^poller$/), /state was lost/],
  "the poller's catalog is lost": [(pipe) => loseItems(pipe, /^poller#/), /catalog was lost/],
  "the poller's entries for the tables are lost": [(pipe) => loseEntries(pipe, "poller"), /catalog was lost/],
  "batch-sync's entries for the tables are lost": [(pipe) => loseEntries(pipe, "batch-sync"), /schemas were lost/],
  "batch-sync's item is lost": [(pipe) => loseItems(pipe, /^batch-sync$/), /was lost/],
  "batch-sync's schemas are lost": [(pipe) => loseItems(pipe, /^batch-sync#/), /schemas were lost/],
};

const copies = (pipe) => pipe.logs.filter(({ message }) => message.startsWith("Copied")).map(({ table }) => table);

test.for(Object.entries(GAPS))("there is an alarm and a refresh when %s", async ([, [strike, cause]]) => {
  const pipe = await withTables(await newAwsPipe());
  await changeBoth(pipe);
  pipe.logs.length = 0;
  await strike(pipe);
  await pipe.sync();
  await expectEqual(pipe);
  expect(pipe.metrics.Gaps).toBeGreaterThan(0);
  expect(pipe.logs.find(({ message }) => message.startsWith("Changes were missed")).message).toMatch(cause);
  expect(copies(pipe).sort()).toEqual(["public.t", "public.u"]);

  const { Gaps } = pipe.metrics;
  await changeBoth(pipe, 2);
  await pipe.sync();
  await expectEqual(pipe);
  expect(pipe.metrics.Gaps).toBe(Gaps);
  expect(copies(pipe)).toHaveLength(2);
});

test.for([/^control$/, /^copy$/, /^copy#/])("losing %s costs no change, and raises no alarm", async (pattern) => {
  const pipe = await withTables(await newAwsPipe());
  await changeBoth(pipe);
  await pipe.refresh("t");
  await pollOnce(pipe);
  await invoke(pipe, "batch-sync");
  expect(await invoke(pipe, "copy")).toEqual({ outcome: "done" });
  await loseItems(pipe, pattern);
  await pipe.sync();
  await expectEqual(pipe);
  expect(pipe.metrics.Gaps).toBe(0);
  expect(await invoke(pipe, "batch-sync")).toEqual({ outcome: "idle" });
});

test("a scheduled poller that meets a lost entry fails once, and then reads the table's schema again", async () => {
  const pipe = await withTables(await newAwsPipe());
  await changeBoth(pipe);
  await loseEntries(pipe, "poller");
  await expect(invoke(pipe, "poller", { trigger: "tick" })).rejects.toMatchObject({ code: "STATE_DAMAGED" });
  expect(await invoke(pipe, "poller", { trigger: "tick" })).toMatchObject({ outcome: "reached" });
  expect(pipe.metrics.Gaps).toBe(1);
  await pipe.sync();
  await expectEqual(pipe);
});

test("parked changes that expire refresh their table alone", async () => {
  const pipe = await withTables(await newAwsPipe());
  await pipe.clickhouse("ALTER TABLE t__versions ADD CONSTRAINT closed CHECK id > 0");
  await changeBoth(pipe);
  await expect(pipe.sync()).rejects.toThrow("public.t is paused");
  await spoilObjects(pipe, "parked/", { method: "DELETE" });
  await pipe.clickhouse("ALTER TABLE t__versions DROP CONSTRAINT closed");
  await pipe.sync();
  await expectEqual(pipe);
  expect(pipe.metrics.Gaps).toBe(1);
  expect(await refreshesOf(pipe)).toEqual([expect.stringMatching(/^public.t: .*no longer in the bucket/)]);
});

test("with manual refreshes, a gap is reported until one is asked for", async () => {
  const pipe = await withTables(await newAwsPipe({ refresh: "manual" }));
  await changeBoth(pipe);
  await expireMessages(pipe);
  await pipe.sync();
  expect((await pipe.status()).tables.map(({ state }) => state)).toEqual(["needs-refresh", "needs-refresh"]);
  await pipe.refresh("t", "u");
  await pipe.sync();
  await expectEqual(pipe);
});

test("from Postgres 17 on, the slot follows a failover", async ({ skip }) => {
  const pipe = await withTables(await newAwsPipe());
  const [[version]] = await pipe.postgres("SHOW server_version_num");
  skip(Number(version) < 170_000, "older servers have no failover slots");
  const rows = await pipe.postgres(`SELECT failover FROM pg_replication_slots WHERE slot_name = '${pipe.slot}'`);
  expect(rows).toEqual([["t"]]);
});

test("a slot that another tool has named after the database is left alone", async () => {
  const pipe = await newAwsPipe();
  const position = `SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = '${pipe.name}'`;
  await pipe.postgres("CREATE TABLE t (id int PRIMARY KEY)");
  await pipe.postgres(`SELECT pg_create_logical_replication_slot('${pipe.name}', 'pgoutput')`);
  const before = await pipe.postgres(position);
  await pipe.setup();
  expect(await pipe.postgres(position)).toEqual(before);
  expect(pipe.metrics.Gaps).toBe(0);
  await pipe.postgres(`SELECT pg_drop_replication_slot('${pipe.name}')`);
});
