// Runs the statements that docs/querying.md shows.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { startStack } from "../../../packages/dev/stack.ts";
import { createPipe } from "../../../packages/index.ts";
import { begin, expectSame, lines, migrate } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";
import { clickhouse, postgres } from "../../support/pipe.ts";

const MANUAL = fs.readFileSync(new URL("../../../docs/querying.md", import.meta.url), "utf8");
const blocksUnder = (heading) =>
  [
    ...MANUAL.split(`\n## ${heading}\n`)[1]
      .split("\n## ")[0]
      .matchAll(/```\w+\n([^`]+)```/g),
  ].map(([, code]) => code);

/** Returns the last statement's answer. */
async function run(pipe, block) {
  let answer;
  for (const statement of block.split(";").filter((sql) => sql.trim())) {
    answer = await lines(pipe, statement);
    // An added column reaches the view with the next batch.
    if (statement.includes("ADD COLUMN")) await pipe.sync();
  }
  return answer;
}

const [CREATE, SETTINGS, TUNING, QUERY] = blocksUnder("A tuned events table");
const [JSON_RECIPE, POINT_RECIPE] = blocksUnder("Recipes");
const hasExtension = async (pipe, name) =>
  (await pipe.postgres(`SELECT FROM pg_available_extensions WHERE name = '${name}'`)).length > 0;

test("the events table goes from the default to the tuned design, and stays equal through a rebuild", async () => {
  const pipe = await newPipe();
  await begin(
    pipe,
    `${CREATE}; INSERT INTO events SELECT n, n % 10, now() - n * interval '1 hour', 'view',
       jsonb_build_object('plan', (ARRAY['free', 'pro'])[n / 10 % 2 + 1]) FROM generate_series(1, 1000) n`,
  );
  pipe.configure(JSON.parse(SETTINGS));
  await pipe.sync();
  await run(pipe, TUNING);
  expect(await run(pipe, QUERY)).toEqual(["free | 9", "pro | 8"]);

  await migrate(pipe, "UPDATE events SET tenant = 7 WHERE id = 1", "DELETE FROM events WHERE id = 17");
  await migrate(pipe, "ALTER TABLE events ALTER tenant TYPE bigint");
  expect(await run(pipe, QUERY)).toEqual(["free | 10", "pro | 7"]);
  expect((await lines(pipe, "SHOW CREATE TABLE events__versions"))[0]).toMatch(
    /`tenant` Int64.*CODEC\(Delta.*by_kind.*ORDER BY \(tenant, made, id\).*TTL made/s,
  );
  expect(await pipe.differences()).toEqual([]);
});

test("the JSON recipe takes objects, other values, NULL and deletes", async () => {
  const pipe = await newPipe();
  await begin(
    pipe,
    `${CREATE}; INSERT INTO events VALUES (1, 1, now(), 'a', '{"plan": "pro"}'), (2, 1, now(), 'a', '[1]')`,
  );
  expect(await run(pipe, JSON_RECIPE)).toEqual([" | 1", "pro | 1"]);
  await migrate(pipe, "INSERT INTO events VALUES (3, 1, now(), 'a', NULL)", "DELETE FROM events WHERE id = 2");
  await expectSame(pipe, "SELECT id FROM events ORDER BY id");
});

test("the point recipe reads what PostGIS prints", async () => {
  const pipe = await newPipe();
  // Without the extension, a text column holds what PostGIS 3 prints for these two points.
  const [type, near, far] = (await hasExtension(pipe, "postgis"))
    ? ["geography", "SRID=4326;POINT(13.41 52.52)", "SRID=4326;POINT(2.35 48.86)"]
    : [
        "text",
        "0101000020E610000052B81E85EBD12A40C3F5285C8F424A40",
        "0101000020E6100000CDCCCCCCCCCC0240AE47E17A146E4840",
      ];
  if (type !== "text") await pipe.postgres("CREATE EXTENSION postgis");
  await begin(
    pipe,
    `CREATE TABLE shops (id int PRIMARY KEY, place ${type}); INSERT INTO shops VALUES (1, '${near}'), (2, '${far}'), (3, NULL)`,
  );
  expect(await run(pipe, POINT_RECIPE)).toEqual(["1"]);
  expect(await lines(pipe, "SELECT place, location FROM shops WHERE id = 1")).toEqual([
    "0101000020E610000052B81E85EBD12A40C3F5285C8F424A40 | (13.41,52.52)",
  ]);
});

test("a vector is the same Array(Float32) whether it is copied, streamed or a default", async ({ skip }) => {
  const pipe = await newPipe({ overrides: { docs: { types: { v: "Array(Float32)", w: "Array(Float32)" } } } });
  skip(!(await hasExtension(pipe, "vector")), "pgvector is not installed");
  await begin(
    pipe,
    "CREATE EXTENSION vector; CREATE TABLE docs (id int PRIMARY KEY, v vector(3)); INSERT INTO docs VALUES (1, '[0.1,-2,3e-20]'), (2, NULL)",
  );
  await migrate(
    pipe,
    "ALTER TABLE docs ADD w vector(3) DEFAULT '[0.1,-2,3e-20]'",
    "INSERT INTO docs VALUES (3, '[0.1,-2,3e-20]', NULL)",
  );
  expect(await lines(pipe, "SELECT toTypeName(v), v, w FROM docs ORDER BY id")).toEqual([
    "Array(Float32) | [0.1,-2,3e-20] | [0.1,-2,3e-20]",
    "Array(Float32) | [] | [0.1,-2,3e-20]",
    "Array(Float32) | [0.1,-2,3e-20] | []",
  ]);
  expect(await pipe.differences()).toEqual([]);
});

test("the refreshable view counts each live row once", async () => {
  const pipe = await newPipe();
  await begin(
    pipe,
    "CREATE TABLE orders (id int PRIMARY KEY, product int NOT NULL, quantity int); INSERT INTO orders VALUES (1, 7, 2), (2, 7, 3), (3, 8, 1)",
  );
  await migrate(pipe, "UPDATE orders SET quantity = 5 WHERE id = 1", "DELETE FROM orders WHERE id = 3");
  await run(pipe, blocksUnder("Materialized views")[0]);
  await pipe.clickhouse("SYSTEM WAIT VIEW revenue");
  expect(await lines(pipe, "SELECT * FROM revenue")).toEqual(["7 | 8"]);
});

test("the status table has one row per table, which moves on for a quiet table and stands still for a paused one", async () => {
  const pipe = await newPipe({ statusTable: "replication_status" });
  await begin(pipe, `${CREATE}; CREATE TABLE gone (id int PRIMARY KEY); CREATE TABLE stuck (id int PRIMARY KEY)`);
  const query = blocksUnder("Freshness in SQL")[0].replace("loaded_at_query: ", "");
  const stuck = query.replace("events", "stuck");
  await pipe.clickhouse("ALTER TABLE stuck__versions ADD CONSTRAINT small CHECK id < 5");
  await pipe.postgres("DROP TABLE gone; INSERT INTO stuck VALUES (9)");
  await pipe.api.sync();
  const before = [await lines(pipe, query), await lines(pipe, stuck)].flat();
  await pipe.clickhouse("DROP TABLE gone__versions");
  await pipe.api.sync();
  expect((await lines(pipe, query))[0] > before[0]).toBe(true);
  expect(await lines(pipe, stuck)).toEqual([before[1]]);
  expect(await lines(pipe, "SELECT `table`, state FROM replication_status ORDER BY 1")).toEqual([
    "public.events | streaming",
    "public.stuck | paused",
  ]);
});

test("a statusTable that names someone's own table leaves it alone, and fails check", async () => {
  const pipe = await newPipe({ statusTable: "mine" });
  await pipe.clickhouse("CREATE TABLE mine ENGINE = MergeTree ORDER BY id AS SELECT 1 AS id");
  await begin(pipe, CREATE);
  expect(await lines(pipe, "SELECT * FROM mine")).toEqual(["1"]);
  expect((await pipe.api.check()).findings).toContainEqual(
    expect.objectContaining({ level: "error", message: expect.stringMatching(/statusTable.*mine/) }),
  );
});

test("the grants and the row policy let a reader see one tenant's live rows, by either name and after a rebuild", async () => {
  const [first, second, policy] = blocksUnder("Access")[0].replaceAll("replica.", "walhouse.").split(";");
  // The local ClickHouse takes its users' grants and policies only on starting.
  const [, table, filter] = /ON walhouse.(\w+) USING (.*) TO analyst/.exec(policy);
  const grants = [first, second].map((sql) => /GRANT (.*) TO analyst/.exec(sql)[1]);
  const users = {
    analyst: {
      password: "a",
      grants,
      databases: { walhouse: { [table]: { filter } } },
      profile: { apply_row_policy_after_final: 1 },
    },
    viewer: { password: "a", grants: grants.slice(0, 1) },
  };
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "walhouse-test-"));
  const stack = await startStack({ dir, clickhouse: { users } });
  onTestFinished(() => stack.stop().then(() => fs.rmSync(dir, { recursive: true, force: true, maxRetries: 5 })));
  const { WALHOUSE_POSTGRES_URL: postgresUrl, WALHOUSE_CLICKHOUSE_URL: clickhouseUrl } = stack.env;
  await using pipe = createPipe({ postgresUrl, clickhouseUrl, settings: {}, stateDir: path.join(dir, "state") });
  const read = (username, from) =>
    clickhouse(Object.assign(new URL(clickhouseUrl), { username, password: "a" }).href, `SELECT id FROM ${from}`);
  const change = (sql) => postgres(postgresUrl, sql).then(() => pipe.sync());

  await postgres(postgresUrl, "CREATE TABLE orders (id int PRIMARY KEY, tenant int NOT NULL)");
  await pipe.setup();
  await change("INSERT INTO orders VALUES (1, 7), (2, 7), (3, 7), (4, 8)");
  await clickhouse(clickhouseUrl, "SYSTEM STOP MERGES orders__versions");
  await change("UPDATE orders SET tenant = 8 WHERE id = 2; DELETE FROM orders WHERE id = 3");
  expect(await read("analyst", "orders")).toEqual([["1"]]);
  expect(await read("analyst", "orders__versions WHERE id = 4")).toEqual([]);
  await expect(read("viewer", "orders")).rejects.toThrow(/Not enough privileges/);

  await change("ALTER TABLE orders ALTER id TYPE int8");
  expect(await read("analyst", "orders")).toEqual([["1"]]);
});
