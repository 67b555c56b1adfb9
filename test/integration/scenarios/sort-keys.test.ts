import { expect, test, vi } from "vitest";
import { begin, expectSame, lines, migrate } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";

const ORDERS = `CREATE TABLE orders (id int PRIMARY KEY, tenant int, made date NOT NULL, note text);
  INSERT INTO orders SELECT n, nullif(n % 4, 0), date '2026-01-01' + n, 'n' || n FROM generate_series(1, 400) n`;
const ALL = "SELECT id, tenant, made, note FROM orders ORDER BY id";
const SORTED = { orderBy: ["tenant", "made"], partitionBy: "toYYYYMM(made)" };

test.for([SORTED, { orderBy: ["tenant"] }, { partitionBy: "toYYYYMM(made)" }])(
  "under %j, rows that move, return and are deleted stay equal, before and after merges",
  async (override) => {
    const pipe = await newPipe({ overrides: { orders: override } });
    await begin(pipe, ORDERS);
    await migrate(
      pipe,
      "UPDATE orders SET tenant = NULL WHERE id = 1; UPDATE orders SET tenant = 9 WHERE id IN (2, 4)",
      "UPDATE orders SET made = made + 90 WHERE id IN (2, 3); DELETE FROM orders WHERE id = 5",
      "UPDATE orders SET id = 1000, tenant = 8 WHERE id = 6",
    );
    await expectSame(pipe, ALL);
    await migrate(
      pipe,
      "UPDATE orders SET tenant = 1 WHERE id = 1; UPDATE orders SET made = made - 90 WHERE id = 3",
      "INSERT INTO orders VALUES (5, 3, '2020-01-01', 'again'); DELETE FROM orders WHERE id = 2",
    );
    await expectSame(pipe, ALL);
    await expectSame(pipe, "SELECT id FROM orders WHERE made >= '2026-04-01' AND made < '2026-05-01' ORDER BY id");
    await pipe.clickhouse("OPTIMIZE TABLE orders__versions FINAL");
    await expectSame(pipe, ALL);
    expect(await pipe.differences()).toEqual([]);
  },
);

test("a copy that lands a row in a place that it has already left leaves no duplicate", async () => {
  const pipe = await newPipe({ overrides: { orders: SORTED } });
  await begin(pipe, ORDERS);
  pipe.host.triggers = false;
  const round = async () => {
    await pipe.host.call("poller", { trigger: "request" });
    await pipe.host.call("batch-sync", {});
  };
  // Only the copy has these places: the stream misses them along with the table's publication.
  await pipe.postgres(`ALTER PUBLICATION ${pipe.name} DROP TABLE orders; UPDATE orders SET tenant = 50 WHERE id <= 2`);
  await round();
  await round();
  const { target } = pipe.host.services;
  const insert = target.insert.bind(target);
  let overtaken = false;
  target.insert = async (...args) => {
    delete target.insert;
    await pipe.postgres("UPDATE orders SET tenant = 60 WHERE id = 1; DELETE FROM orders WHERE id = 2");
    await round();
    overtaken = true;
    return insert(...args);
  };
  await pipe.host.call("copy", {});
  expect(overtaken).toBe(true);
  pipe.host.triggers = true;
  await pipe.sync();
  await expectSame(pipe, ALL);
});

test("the sort key follows its columns through a rename, a wider type and a dropped NOT NULL", async () => {
  const pipe = await newPipe({ overrides: { orders: SORTED } });
  await begin(pipe, ORDERS);
  await migrate(pipe, "ALTER TABLE orders RENAME made TO day", "ALTER TABLE orders ALTER tenant TYPE int8");
  await migrate(pipe, "ALTER TABLE orders ALTER day DROP NOT NULL", "UPDATE orders SET day = NULL WHERE id = 1");
  await expectSame(pipe, "SELECT id, tenant, day FROM orders ORDER BY id");
  expect(
    await lines(pipe, "SELECT sorting_key FROM system.tables WHERE database = currentDatabase() AND engine != 'View'"),
  ).toEqual(["tenant, day, id"]);
  await expect(migrate(pipe, "ALTER TABLE orders DROP tenant")).rejects.toThrow(/orderBy names tenant.*no such column/);
});

test("verify names a key that has two live rows", async () => {
  const pipe = await newPipe({ overrides: { orders: SORTED } });
  await begin(pipe, ORDERS);
  await pipe.clickhouse("INSERT INTO orders__versions (id, tenant, made, _version) VALUES (7, 99, '2026-01-08', 1)");
  expect(await pipe.differences()).toEqual([{ table: "public.orders", key: ["7"], kind: "duplicate" }]);
});

test("a table that is ordered by its key gets no index and no statement for moved rows", async () => {
  const pipe = await newPipe();
  await begin(pipe, ORDERS);
  const { target } = pipe.host.services;
  const command = vi.spyOn(target, "command");
  await migrate(pipe, "UPDATE orders SET tenant = 9");
  await expectSame(pipe, ALL);
  expect(command.mock.calls.filter(([sql]) => sql.includes("INSERT"))).toEqual([]);
  expect(
    await lines(pipe, "SELECT count() FROM system.data_skipping_indices WHERE database = currentDatabase()"),
  ).toEqual(["0"]);
});
