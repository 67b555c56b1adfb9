import pg from "pg";
import { expect, test } from "vitest";
import { useWorkbench } from "./workbench.ts";

const bench = useWorkbench();

async function ledger(rows: number) {
  await bench.postgres.query(`DROP TABLE IF EXISTS public.t CASCADE; CREATE TABLE public.t (id int PRIMARY KEY, v text, n int);
    INSERT INTO public.t SELECT g, 'v' || g, 0 FROM generate_series(1, ${rows}) g`);
  return bench.mirror("t");
}

/** Stands in for the pipeline: brings the rows with the given ids up to date. */
async function replicate(layout, ids: number[]) {
  const rows = await bench.read("t", layout, `id IN (${ids.join()})`);
  await bench.insert(
    "t",
    layout,
    ids.map((id) => [String(id), null, null]),
    true,
  );
  if (rows.length > 0) await bench.insert("t", layout, rows);
}

test("an empty table passes", async () => {
  await ledger(1);
  await bench.postgres.query("TRUNCATE public.t");
  await bench.clickhouse.command("ALTER TABLE t DELETE WHERE 1 SETTINGS mutations_sync = 1");
  expect(await bench.verify("t", await bench.layoutOf("t", ["id"]))).toEqual({
    rows: 0,
    differences: [],
    more: false,
    unsettled: 0,
    retained: 0,
    expired: 0,
    uncompared: [],
  });
});

test("differences are found across regions, and progress is reported", async () => {
  const layout = await ledger(20_000);
  await bench.postgres.query(`UPDATE public.t SET v = 'x', n = 1 WHERE id = 4321; DELETE FROM public.t WHERE id = 19999;
    INSERT INTO public.t VALUES (-5, '', 0)`);
  const seen = [];
  const limits = { firstRows: 700, mostRows: 700, mostSuspects: 2 };
  expect(await bench.verify("t", layout, { limits, progress: (rows) => seen.push(rows) })).toEqual({
    rows: 20_000,
    differences: [
      { key: ["-5"], kind: "missing" },
      { key: ["4321"], kind: "different", columns: ["v", "n"] },
      { key: ["19999"], kind: "extra" },
    ],
    more: false,
    unsettled: 0,
    retained: 0,
    expired: 0,
    uncompared: [],
  });
  expect([seen.length > 1, seen.at(-1)]).toEqual([true, 20_000]);
});

test("values swapped between two rows are found", async () => {
  const layout = await ledger(2);
  await bench.postgres.query("UPDATE public.t SET v = 'v' || 3 - id");
  expect((await bench.verify("t", layout)).differences).toHaveLength(2);
});

test("the listing is capped", async () => {
  const layout = await ledger(30_000);
  await bench.clickhouse.command("ALTER TABLE t DELETE WHERE 1 SETTINGS mutations_sync = 1");
  const { differences, more } = await bench.verify("t", layout);
  expect([differences.length, more]).toEqual([100, true]);
});

test("dropped columns and the rows of child tables are left out", async () => {
  const layout = await ledger(3);
  await bench.postgres.query(`ALTER TABLE public.t DROP v; CREATE TABLE public.child () INHERITS (public.t);
    INSERT INTO public.child VALUES (9, 9)`);
  layout.columns[1].dropped = true;
  expect(await bench.verify("t", layout)).toMatchObject({ rows: 3, differences: [] });
});

test("a partitioned table is read through all its levels", async () => {
  await bench.postgres.query(`CREATE TABLE public.p (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
    CREATE TABLE public.p1 PARTITION OF public.p FOR VALUES FROM (0) TO (10);
    CREATE TABLE public.p2 PARTITION OF public.p DEFAULT PARTITION BY HASH (id);
    CREATE TABLE public.p3 PARTITION OF public.p2 FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    INSERT INTO public.p SELECT g, g FROM generate_series(1, 5000) g`);
  const layout = await bench.mirror("p");
  await bench.postgres.query("UPDATE public.p SET v = 0 WHERE id IN (1, 5000)");
  const { rows, differences } = await bench.verify("p", layout);
  expect([rows, ...differences.map(({ key }) => key)]).toEqual([5000, ["1"], ["5000"]]);
});

test("names stay names, even those that verify uses itself", async () => {
  const table = 'x`"); DROP TABLE y; --';
  const names = [
    "key",
    "digest",
    "bucket",
    "rows",
    "sum",
    "stamp",
    "columns",
    "bound",
    "k",
    "k0",
    "t",
    "element",
    "a.b",
    "$1",
    table,
  ];
  await bench.postgres.query(`CREATE TABLE public.${pg.escapeIdentifier(table)} AS
    SELECT ${names.map((name) => `g::text AS ${pg.escapeIdentifier(name)}`).join()}, ARRAY[g] AS u FROM generate_series(1, 9) g`);
  const layout = await bench.mirror(table, ["bound", "k", "key"]);
  await bench.postgres.query(
    `UPDATE public.${pg.escapeIdentifier(table)} SET digest = '', "a.b" = '', u = NULL WHERE k = '7'`,
  );
  expect((await bench.verify(table, layout, { limits: { firstRows: 4, mostRows: 4 } })).differences).toEqual([
    { key: ["7", "7", "7"], kind: "different", columns: ["digest", "a.b", "u"] },
  ]);
});

test("changes in flight are no differences, but a real one among them is", async () => {
  const layout = await ledger(10);
  await bench.insert("t", layout, [["9", "wrong", "0"]]);
  const catchUp = async () => {
    await replicate(layout, [1, 2, 11]);
    await bench.postgres.query(`UPDATE public.t SET n = 1 WHERE id = 1; DELETE FROM public.t WHERE id = 2;
      INSERT INTO public.t VALUES (11, '', 0) ON CONFLICT DO NOTHING`);
  };
  await catchUp();
  expect(await bench.verify("t", layout, { catchUp })).toMatchObject({
    differences: [{ key: ["9"], kind: "different", columns: ["v"] }],
    unsettled: 1,
    retained: 0,
    expired: 0,
    uncompared: [],
  });
});

test("a row that is always ahead of the replica is counted, not reported", async () => {
  const layout = await ledger(3);
  const bump = () => bench.postgres.query("UPDATE public.t SET n = n + 1 WHERE id = 1");
  const catchUp = async () => {
    await bump();
    await replicate(layout, [1]);
    await bump();
  };
  await catchUp();
  expect(await bench.verify("t", layout, { catchUp })).toMatchObject({ differences: [], unsettled: 1 });
});

test("a row that comes and goes between the reads of Postgres is not extra", async () => {
  const layout = await ledger(3);
  const catchUp = async () => {
    await bench.postgres.query("INSERT INTO public.t VALUES (4, 'brief', 0)");
    await replicate(layout, [4]);
    await bench.postgres.query("DELETE FROM public.t WHERE id = 4");
  };
  await catchUp();
  expect(await bench.verify("t", layout, { catchUp })).toMatchObject({ differences: [], unsettled: 1 });
});
