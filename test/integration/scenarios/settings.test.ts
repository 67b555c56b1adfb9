import { expect, test, vi } from "vitest";
import { allEntries } from "../../../packages/state/document.ts";
import { unpackSegment } from "../../../packages/state/segments.ts";
import { begin, columnsOf, expectSame, lines, migrate, tablesOf } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";

const USERS =
  "CREATE TABLE users (org int, id int, pin text, name text, PRIMARY KEY (org, id)); INSERT INTO users VALUES (1, 1, 'hush', 'n1')";

test("an excluded column reaches neither the queue nor ClickHouse, whatever it or its table is renamed to", async () => {
  const pipe = await newPipe({ overrides: { "public.users": { exclude: ["pin", "later"] } } });
  const { queue, blobs } = pipe.host.services.stores;
  const send = vi.spyOn(queue, "send");
  await begin(pipe, `${USERS}; ALTER TABLE users REPLICA IDENTITY FULL`);
  await migrate(
    pipe,
    "ALTER TABLE users RENAME pin TO code",
    "INSERT INTO users VALUES (1, 2, 'hush', 'n2')",
    "ALTER TABLE users ADD later text DEFAULT 'hush'",
  );
  await migrate(
    pipe,
    "ALTER TABLE users RENAME TO people",
    "UPDATE people SET name = 'N' || id",
    "ALTER TABLE people DROP later, ADD nick text",
    "UPDATE people SET nick = 'k'",
  );
  const segments = await Promise.all(send.mock.calls.map(([body]) => unpackSegment(body, blobs)));
  const queued = Buffer.concat(
    segments.flatMap((segment) => segment.sections.flatMap((section) => section.records)),
  ).toString();
  expect(queued).toContain("N2");
  const { entries } = await pipe.host.services.state.poller.read(allEntries);
  const catalog = JSON.stringify([...entries.values()]);
  expect(catalog).toContain("nick");
  expect(queued + catalog).not.toContain("hush");
  expect(await columnsOf(pipe, "people")).toEqual(["org", "id", "name", "nick"]);
  await expectSame(pipe, "SELECT id, name, nick FROM people ORDER BY id");
});

test("changed settings take effect: a table added, a table removed, a column excluded and let back", async () => {
  const pipe = await newPipe({ tables: ["users", "public.old"] });
  await begin(
    pipe,
    `${USERS}; CREATE TABLE old (id int PRIMARY KEY); CREATE SCHEMA crm; CREATE TABLE crm.leads (id int PRIMARY KEY); INSERT INTO crm.leads VALUES (4)`,
  );
  pipe.configure({ tables: ["users", "crm.*"], overrides: { users: { exclude: ["pin"] } } });
  await pipe.sync();
  expect(await columnsOf(pipe, "users")).toEqual(["org", "id", "name"]);
  expect(await lines(pipe, "SELECT id FROM crm_leads")).toEqual(["4"]);
  expect(await pipe.postgres("SELECT tablename FROM pg_publication_tables ORDER BY 1")).toEqual([["leads"], ["users"]]);
  pipe.configure({ tables: ["users"] });
  await pipe.sync();
  await expectSame(pipe, "SELECT id, pin, name FROM users");
  expect(await tablesOf(pipe)).toEqual(["crm_leads", "old", "users"]);
});

test("target, orderBy, partitionBy and metadataPrefix shape the table", async () => {
  const pipe = await newPipe({
    metadataPrefix: "_peerdb",
    overrides: { users: { target: "members", orderBy: ["id", "org"], partitionBy: "intDiv(org, 10)" } },
  });
  await begin(pipe, USERS);
  await migrate(pipe, "UPDATE users SET org = 25");
  expect(
    await lines(
      pipe,
      "SELECT org, name FROM members WHERE _peerdb_is_deleted = 0 AND _peerdb_version > 0 AND _peerdb_synced_at > 0",
    ),
  ).toEqual(["25 | n1"]);
  expect(
    await lines(
      pipe,
      "SELECT sorting_key, partition_key FROM system.tables WHERE database = currentDatabase() AND engine != 'View'",
    ),
  ).toEqual([expect.stringMatching(/^\(?id, org\)? \| \(?intDiv\(org, 10\)\)?$/)]);
});

test.each([
  [{ orderBy: ["nome"] }, /orderBy names nome, and the table has no such column/],
  [{ partitionBy: "length(name)", exclude: ["name"] }, /partitionBy names name, which is not replicated/],
  [{ partitionBy: "org) ORDER BY (org" }, /partitionBy cannot hold/],
  [{ exclude: ["id"] }, /id is a key column/],
  [{ types: { name: "Blob" } }, /OVERRIDE_INVALID/],
])("the override %j is refused with its reason", async (override, reason) => {
  const pipe = await newPipe({ overrides: { users: override } });
  await expect(begin(pipe, USERS)).rejects.toThrow(reason);
  expect(await tablesOf(pipe)).toEqual([]);
});

test("a clash of names pauses the newcomer alone", async () => {
  const pipe = await newPipe({ tables: ["*.*"] });
  await begin(pipe, "CREATE TABLE crm_leads (id int PRIMARY KEY); CREATE SCHEMA crm");
  await expect(
    migrate(
      pipe,
      "CREATE TABLE crm.leads (id int PRIMARY KEY); CREATE TABLE odd (id int PRIMARY KEY, _version int); INSERT INTO crm_leads VALUES (1)",
    ),
  ).rejects.toThrow(/crm.leads and public.crm_leads would both be crm_leads[^]*Column _version of public.odd/);
  await expectSame(pipe, "SELECT id FROM crm_leads");
});

test("a ClickHouse table that someone else made is never written to", async () => {
  const pipe = await newPipe();
  await pipe.clickhouse("CREATE TABLE users (id Int32) ENGINE = MergeTree ORDER BY id");
  await expect(begin(pipe, USERS)).rejects.toThrow(/TARGET_FOREIGN/);
  await pipe.clickhouse("RENAME TABLE users TO theirs");
  await pipe.sync();
  await expectSame(pipe, "SELECT id, name FROM users");
  expect(await lines(pipe, "SELECT count() FROM theirs")).toEqual(["0"]);
});
