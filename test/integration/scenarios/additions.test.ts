import { expect, test } from "vitest";
import { begin, expectSame, lines, migrate, tablesOf, withoutCopying } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";

const ORDERS = `CREATE TABLE orders (id int PRIMARY KEY, product int NOT NULL, quantity int, note text, made date NOT NULL DEFAULT now());
  INSERT INTO orders VALUES (1, 7, 2, 'a'), (2, 7, 3, 'b'), (3, 8, 1, 'c')`;

test("a skipping index, a TTL and a codec do not get in a migration's way", async () => {
  const pipe = await newPipe();
  await begin(pipe, ORDERS);
  await pipe.clickhouse(`ALTER TABLE orders__versions ADD INDEX by_quantity quantity TYPE minmax, ADD INDEX by_note note TYPE bloom_filter,
    MODIFY COLUMN note CODEC(ZSTD), MODIFY TTL made + INTERVAL 10 YEAR`);
  await migrate(pipe, "UPDATE orders SET note = 'changed' WHERE id = 2");
  await withoutCopying(pipe, "orders", () =>
    migrate(pipe, "ALTER TABLE orders RENAME note TO remark", "ALTER TABLE orders RENAME made TO day"),
  );
  await migrate(
    pipe,
    "ALTER TABLE orders ALTER quantity TYPE int8",
    "UPDATE orders SET quantity = 5000000000 WHERE id = 3",
  );
  await expectSame(pipe, "SELECT id, quantity, remark, day FROM orders ORDER BY id");
});

test("a view that reads a renamed column pauses the table until it is dropped", async () => {
  const pipe = await newPipe();
  await begin(pipe, ORDERS);
  await pipe.clickhouse(
    "CREATE MATERIALIZED VIEW notes ENGINE = MergeTree ORDER BY id AS SELECT id, note FROM orders__versions",
  );
  await pipe.postgres("ALTER TABLE orders RENAME note TO remark; UPDATE orders SET remark = 'later'");
  await expect(pipe.sync()).rejects.toThrow(/public\.orders is paused: .*notes/);
  await pipe.clickhouse("DROP VIEW notes");
  await pipe.sync();
  await expectSame(pipe, "SELECT id, remark FROM orders ORDER BY id");
});

const ADDITIONS = [
  "MODIFY SETTING deduplicate_merge_projection_mode = 'rebuild', merge_with_ttl_timeout = 600",
  "ADD COLUMN `loud note` String MATERIALIZED upper(ifNull(note, 'a, (b')) COMMENT 'it''s derived', ADD COLUMN twice Int64 ALIAS product * 2",
  "MODIFY COLUMN made COMMENT 'the day' CODEC(Delta, ZSTD(3)), ADD INDEX by_note note TYPE bloom_filter",
  "ADD PROJECTION by_product (SELECT product, sum(id) GROUP BY product), ADD CONSTRAINT positive CHECK id > 0",
  "MODIFY TTL made + INTERVAL 10 YEAR WHERE product > 0",
  "MODIFY COMMENT 'All orders'",
];

/** The table's statement, without what is walhouse's own. */
async function designOf(pipe, table = "orders") {
  const [sql] = await lines(
    pipe,
    `SELECT create_table_query FROM system.tables WHERE database = currentDatabase() AND name = '${table}__versions'`,
  );
  return sql
    .replace(/^[^(]*/, "")
    .replace(/, CONSTRAINT walhouse_\w+ CHECK .*?walhouse_\w+'\)+| COMMENT 'walhouse format[^']*'/g, "");
}

async function designed() {
  const pipe = await newPipe();
  await begin(pipe, ORDERS);
  for (const addition of ADDITIONS)
    await pipe.clickhouse(`ALTER TABLE orders__versions ${addition} SETTINGS mutations_sync = 2`);
  return { pipe, design: await designOf(pipe) };
}

/** ClickHouse lists a table's settings in the order in which they were given. */
const words = (sql) => sql.split(/[\s,]+/).sort();

test("every addition outlives a rebuild, and follows the columns that are renamed with it", async () => {
  const { pipe, design } = await designed();
  await migrate(
    pipe,
    "ALTER TABLE orders ALTER id TYPE int8; ALTER TABLE orders RENAME made TO day; ALTER TABLE orders RENAME TO sales",
  );
  expect(words(await designOf(pipe, "sales"))).toEqual(
    words(design.replace("`id` Int32", "`id` Int64").replaceAll("made", "day")),
  );
  expect(await lines(pipe, "SELECT `loud note`, twice FROM sales WHERE id = 3")).toEqual(["C | 16"]);
  expect(await tablesOf(pipe)).toEqual(["sales"]);
});

test.for([
  ["a teardown", (pipe) => pipe.api.teardown().then(() => pipe.setup())],
  ["a swap", (pipe) => migrate(pipe, `DROP TABLE orders; ${ORDERS}`)],
])("every addition outlives %s", async ([, event]) => {
  const { pipe, design } = await designed();
  await pipe.sync();
  await event(pipe);
  expect(words(await designOf(pipe))).toEqual(words(design));
  expect(await tablesOf(pipe)).toEqual(["orders"]);
});

test("an addition that the new table cannot have is named, and readers keep the old table until it is removed", async () => {
  const { pipe } = await designed();
  await expect(
    migrate(pipe, "ALTER TABLE orders ALTER made DROP DEFAULT, ALTER made TYPE uuid USING gen_random_uuid()"),
  ).rejects.toThrow(/the TTL cannot be carried over.*ADDITION_BLOCKS|CODEC of column `made` cannot.*ADDITION_BLOCKS/);
  expect(await tablesOf(pipe)).toEqual(["orders"]);
  expect(await lines(pipe, "SELECT DISTINCT toTypeName(made) FROM orders")).toEqual(["Date32"]);
  await pipe.clickhouse("ALTER TABLE orders__versions REMOVE TTL");
  await pipe.clickhouse("ALTER TABLE orders__versions MODIFY COLUMN made REMOVE CODEC");
  await pipe.sync();
  await expectSame(pipe, "SELECT id, made FROM orders ORDER BY id");
  expect(await designOf(pipe)).toContain("by_note");
});

test("an addition that is made during a rebuild is kept too", async () => {
  const pipe = await newPipe();
  await begin(pipe, ORDERS);
  const { target } = pipe.host.services;
  const insert = target.insert.bind(target);
  target.insert = async (...args) => {
    delete target.insert;
    await pipe.clickhouse("ALTER TABLE orders__versions ADD INDEX late note TYPE bloom_filter");
    return insert(...args);
  };
  await migrate(pipe, "ALTER TABLE orders ALTER id TYPE int8");
  expect(await designOf(pipe)).toMatch(/`id` Int64.*INDEX late/);
  expect(await tablesOf(pipe)).toEqual(["orders"]);
});

test("under manual refreshes, a retyped column keeps its old values until the new ones are ready", async () => {
  const pipe = await newPipe({ refresh: "manual" });
  await begin(pipe, ORDERS);
  await migrate(pipe, "ALTER TABLE orders ALTER note TYPE int USING ascii(note)");
  expect(await lines(pipe, "SELECT note FROM orders ORDER BY id")).toEqual(["a", "b", "c"]);
  await pipe.refresh("orders");
  await pipe.sync();
  await expectSame(pipe, "SELECT note FROM orders ORDER BY id");
});

test("a table that a newer release has made is left alone", async () => {
  const pipe = await newPipe();
  await begin(pipe, ORDERS);
  await pipe.clickhouse(`ALTER TABLE orders__versions MODIFY COMMENT 'walhouse format 3, pipe ${pipe.name}'`);
  await expect(migrate(pipe, "DELETE FROM orders")).rejects.toMatchObject({ code: "FORMAT_UNKNOWN" });
  expect(await lines(pipe, "SELECT count() FROM orders")).toEqual(["3"]);
});

test("a new type that ClickHouse refuses for the sake of an index is reached by a rebuild", async () => {
  const pipe = await newPipe();
  await begin(pipe, "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL); INSERT INTO t VALUES (1, 1)");
  // This is what servers before 25.12 always do.
  await pipe.clickhouse("ALTER TABLE t__versions MODIFY SETTING alter_column_secondary_index_mode = 'throw'");
  await pipe.clickhouse("ALTER TABLE t__versions ADD INDEX by_n n TYPE minmax");
  await migrate(pipe, "ALTER TABLE t ALTER n TYPE int8", "INSERT INTO t VALUES (2, 5000000000)");
  await expectSame(pipe, "SELECT id, n FROM t ORDER BY id");
  expect((await lines(pipe, "SHOW CREATE TABLE t__versions")).join()).toMatch(/`n` Int64.*INDEX by_n/s);
  expect((await pipe.table("public.t")).history).toContainEqual(
    expect.objectContaining({ refresh: expect.stringMatching(/cannot alter it.*by_n/) }),
  );
});
