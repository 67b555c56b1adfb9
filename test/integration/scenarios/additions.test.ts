import fs from "node:fs";
import { expect, test } from "vitest";
import { begin, expectSame, lines, migrate, withoutCopying } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";

const ORDERS = `CREATE TABLE orders (id int PRIMARY KEY, product int NOT NULL, quantity int, note text, made date NOT NULL DEFAULT now());
  INSERT INTO orders VALUES (1, 7, 2, 'a'), (2, 7, 3, 'b'), (3, 8, 1, 'c')`;

test("the refreshable view in the manual counts each live row once", async () => {
  const manual = fs.readFileSync(new URL("../../../docs/querying.md", import.meta.url), "utf8");
  const pipe = await newPipe();
  await begin(pipe, ORDERS);
  await migrate(pipe, "UPDATE orders SET quantity = 5 WHERE id = 1", "DELETE FROM orders WHERE id = 3");
  await pipe.clickhouse(manual.match(/CREATE MATERIALIZED VIEW[^;]+/)[0]);
  await pipe.clickhouse("SYSTEM WAIT VIEW revenue");
  expect(await lines(pipe, "SELECT * FROM revenue")).toEqual(["7 | 8"]);
});

test("a skipping index, a TTL and a codec do not get in a migration's way", async () => {
  const pipe = await newPipe();
  await begin(pipe, ORDERS);
  await pipe.clickhouse(`ALTER TABLE orders ADD INDEX by_quantity quantity TYPE minmax, ADD INDEX by_note note TYPE bloom_filter,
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
  await pipe.clickhouse("CREATE MATERIALIZED VIEW notes ENGINE = MergeTree ORDER BY id AS SELECT id, note FROM orders");
  await pipe.postgres("ALTER TABLE orders RENAME note TO remark; UPDATE orders SET remark = 'later'");
  await expect(pipe.sync()).rejects.toThrow(/public\.orders is paused: .*notes/);
  await pipe.clickhouse("DROP VIEW notes");
  await pipe.sync();
  await expectSame(pipe, "SELECT id, remark FROM orders ORDER BY id");
});
