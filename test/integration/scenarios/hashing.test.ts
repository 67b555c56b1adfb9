import { expect, onTestFinished, test } from "vitest";
import { createPipe } from "../../../packages/index.ts";
import { mutate } from "../../support/audit.ts";
import { begin, columnsOf, lines, migrate } from "../../support/expectations.ts";
import { expectHashed, HASH_KEY, withHashKey } from "../../support/hashing.ts";
import { newPipe } from "../../support/new-pipe.ts";
import { recordTraffic, tracesOf } from "../../support/traces.ts";

const hashing = (hash, more = {}) => ({ overrides: { "*.*": { hash, ...more } } });

test("values of any type are hashed alike by copies, the stream, lookups and repairs, and verify checks them", async () => {
  const pipe = await withHashKey(await newPipe(hashing(["p_*"]), { countersLateMs: 0 }));
  pipe.isDamaged = true;
  const traffic = recordTraffic(pipe);
  const values = `'planted é', 7, '0044-03-15 BC', '{planted,NULL}', '\\x00ff', repeat('planted', 900), 'planted'`;
  await begin(
    pipe,
    `CREATE TABLE t (id int PRIMARY KEY, n int, p_text text, p_int int NOT NULL, p_date date, p_list text[], p_bytes bytea, p_long text);
     ALTER TABLE t ALTER p_long SET STORAGE EXTERNAL, ADD p_char char(9); CREATE TABLE log (LIKE t);
     CREATE TABLE named (id text PRIMARY KEY, p_text text); INSERT INTO named VALUES ('a', 'planted'), ('b', NULL);
     INSERT INTO t VALUES (1, 0, ${values}); INSERT INTO t (id, p_int) VALUES (2, 0); INSERT INTO log TABLE t`,
  );
  await migrate(
    pipe,
    "ALTER TABLE t ADD p_late text DEFAULT 'planted'",
    `INSERT INTO t VALUES (3, 0, ${values}); UPDATE t SET n = 1 WHERE id = 1; INSERT INTO log VALUES (3, 0, ${values})`,
  );
  const columns = "id, n, h(p_text), h(p_int), h(p_date), h(p_list), h(p_bytes), h(p_long), h(p_char)";
  await expectHashed(pipe, `${columns}, h(p_late)`, "t");
  await expectHashed(pipe, columns, "log");
  expect(await pipe.differences()).toEqual([]);

  for (const table of ["t", "log", "named"]) await mutate(pipe, table, "UPDATE p_text = 'x' WHERE isNotNull(p_text)");
  expect(await pipe.api.verify(["t", "named"])).toMatchObject([
    { differences: [1, 3].map((id) => ({ key: [`${id}`], columns: ["p_text"] })) },
    { differences: [{ key: ["a"], columns: ["p_text"] }] },
  ]);
  await pipe.api.verify([], { repair: true });
  await pipe.sync();
  await expectHashed(pipe, columns, "t");
  await expectHashed(pipe, columns, "log");
  await expectHashed(pipe, "id, h(p_text)", "named");
  expect([await tracesOf(pipe, "planted", traffic), await tracesOf(pipe, HASH_KEY, traffic)]).toEqual([[], []]);
});

test("a column that becomes hashed loses its text in queued changes, retained rows, history, dropped columns and stopped tables", async () => {
  const sorted = { sorted: { orderBy: ["email"] }, "public.*": { history: true } };
  const pipe = await withHashKey(await newPipe({ overrides: sorted, truncate: "ignore" }));
  const tables = ["t", "sorted", "dropped", "stopped"];
  const each = (sql) => tables.map((table) => sql.replaceAll("$", table)).join(";");
  await begin(
    pipe,
    each("CREATE TABLE $ (id int PRIMARY KEY, email text NOT NULL); INSERT INTO $ VALUES (1, 'planted')"),
  );
  await migrate(
    pipe,
    `${each("TRUNCATE $; INSERT INTO $ VALUES (2, 'planted')")}; ALTER TABLE t ADD old_email text DEFAULT 'planted'`,
  );
  await migrate(pipe, "ALTER TABLE dropped DROP email; DROP TABLE stopped");
  await pipe.api.pause();
  await pipe.postgres("INSERT INTO t VALUES (3, 'planted')");
  await pipe.host.call("poller", { trigger: "request" });
  expect(await tracesOf(pipe, "planted")).toEqual(
    expect.arrayContaining([
      "status",
      "the queue",
      "the state",
      ...tables.map((table) => `ClickHouse table ${table}__history`),
    ]),
  );

  pipe.configure({ overrides: { ...sorted, "*.*": { hash: ["*email"] } }, truncate: "ignore" });
  await pipe.host.call("poller", { trigger: "request" });
  await pipe.api.resume();
  await pipe.sync();
  const [[hash]] = await pipe.postgres("SELECT h('planted'::text)");
  expect(await lines(pipe, "SELECT id, email FROM t ORDER BY id")).toEqual(["1 | NULL", `2 | ${hash}`, `3 | ${hash}`]);
  expect(await lines(pipe, "SELECT id, email FROM sorted ORDER BY id")).toEqual(["1 | NULL", `2 | ${hash}`]);
  expect([await columnsOf(pipe, "dropped"), await columnsOf(pipe, "stopped")]).toEqual([["id"], ["id"]]);
  expect((await tracesOf(pipe, "planted")).filter((place) => place !== "the state's folder")).toEqual([]);
  await pipe.api.erase("t", { where: "false" });
  expect(await tracesOf(pipe, "planted")).toEqual([]);
});

test("a missing, short or changed key stops a command, a lifted hash too, and setup takes a new key", async () => {
  const pipe = await withHashKey(await newPipe());
  const command = (hashKey, hash = ["email"]) => {
    const env = { ...pipe.env, WALHOUSE_HASH_KEY: "" };
    const api = createPipe({ env, hashKey, settings: { name: pipe.name, ...hashing(hash) } });
    onTestFinished(() => api.close());
    return api;
  };
  const refused = (work, code) => expect(work).rejects.toMatchObject({ code });
  await pipe.postgres("CREATE TABLE t (id int PRIMARY KEY, email text); INSERT INTO t VALUES (1, 'a')");
  await refused(command(undefined).setup(), "HASH_KEY_UNFIT");
  await refused(command("short").setup(), "HASH_KEY_UNFIT");
  expect(await command(HASH_KEY, ["id"]).setup()).toMatchObject({ done: false });
  expect(await pipe.postgres("SELECT FROM pg_publication")).toEqual([]);

  await command(HASH_KEY).setup();
  await command(HASH_KEY).sync();
  const other = "f".repeat(32);
  await refused(command(undefined).sync(), "HASH_KEY_UNFIT");
  await refused(command(other).sync(), "HASH_KEY_CHANGED");
  await refused(command(HASH_KEY, []).sync(), "EXCLUSION_LIFTED");
  await refused(command(HASH_KEY, ["email", "id"]).sync(), "OVERRIDE_INVALID");
  expect((await command(undefined).status()).tables).toMatchObject([{ state: "streaming" }]);
  await expectHashed(pipe, "id, h(email)", "t");

  expect((await command(other).setup()).findings).toContainEqual({
    level: "warning",
    message: expect.stringMatching(/new hash key/),
  });
  await command(other).sync();
  await expectHashed(await withHashKey(pipe, other), "id, h(email)", "t");
  // As a deployed function would, which no command stands in front of.
  await withHashKey(pipe);
  pipe.configure(hashing(["email"]));
  await refused(pipe.host.call("poller", {}), "HASH_KEY_CHANGED");
});
