// Arithmetic on replicated numbers and dates gives what Postgres gives, or ClickHouse refuses it.
import { expect, test } from "vitest";
import { begin, expectSame, lines, migrate } from "../../support/expectations.ts";
import { newPipe } from "../../support/new-pipe.ts";
import { Random } from "../../support/random.ts";
import * as texts from "./texts.ts";

const SEED = process.env.WALHOUSE_SEED ?? "1";
const ROWS = 40;

/** The whole digits are the most that docs/types.md promises for any product of two, and `small` for one of three. */
const NUMBERS = {
  bare: { sql: "numeric", whole: 18, scale: 20 },
  other: { sql: "numeric", whole: 18, scale: 20 },
  small: { sql: "numeric", whole: 5, scale: 20 },
  coins: { sql: "numeric(38,18)", whole: 20, scale: 18 },
  big: { sql: "numeric(30,2)", whole: 28, scale: 2 },
  money: { sql: "numeric(18,2)", whole: 16, scale: 2 },
  cents: { sql: "numeric(9,2)", whole: 7, scale: 2 },
};
const NAMES = Object.keys(NUMBERS);

async function replicated(random, columns, values) {
  const rows = (from) =>
    Array.from({ length: ROWS / 2 }, (_, id) => `(${from + id}, '${values(random).join("', '")}')`).join();
  const pipe = await newPipe();
  await begin(pipe, `CREATE TABLE t (id int PRIMARY KEY, ${columns}); INSERT INTO t VALUES ${rows(0)}`);
  await migrate(pipe, `INSERT INTO t VALUES ${rows(ROWS / 2)}`);
  return pipe;
}

/** A number's text as a count of units of 10^-80. */
function units(text) {
  const [whole, fraction = ""] = text.split(".");
  return BigInt(whole + fraction.padEnd(80, "0").slice(0, 80));
}

test(`sums, products, quotients and comparisons of numbers are right, or an error (seed ${SEED})`, async () => {
  const columns = NAMES.map((name) => `${name} ${NUMBERS[name].sql}`).join();
  const pipe = await replicated(new Random(SEED), columns, (random) =>
    NAMES.map((name) => texts.decimal(NUMBERS[name].whole, NUMBERS[name].scale)(random)),
  );
  const refused = [];
  /** With `scale`, the answer may be cut off after that many decimals. */
  async function check(expression, { rest = "ORDER BY id", inPostgres = expression, scale = 80 } = {}) {
    const got = await pipe.clickhouse(`SELECT ${expression} FROM t ${rest}`).catch((error) => {
      expect(error.message).toMatch(/DECIMAL_OVERFLOW|ARGUMENT_OUT_OF_BOUND/);
      refused.push(expression);
    });
    if (!got) return;
    const wanted = await pipe.postgres(`SELECT ${inPostgres} FROM t ${rest}`);
    expect(got).toHaveLength(wanted.length);
    const errors = got.map(([text], row) => (units(text) - units(wanted[row][0])) / 10n ** BigInt(80 - scale));
    expect([expression, errors.filter((error) => error !== 0n)]).toEqual([expression, []]);
  }

  for (const a of NAMES) {
    await check(`sum(${a})`, { rest: "" });
    for (const b of NAMES) {
      if (a <= b) for (const operator of "+-*") await check(`${a} ${operator} ${b}`);
      if (a < b) await check(`CASE WHEN ${a} < ${b} THEN -1 WHEN ${a} = ${b} THEN 0 ELSE 1 END`);
      const quotient = { rest: `WHERE ${b} <> 0 ORDER BY id`, inPostgres: `round(${a}, 80) / ${b}` };
      await check(`${a} / ${b}`, { ...quotient, scale: NUMBERS[a].scale });
    }
  }
  await check("small * small * small");
  await check("small * small * small * small");

  expect(refused).toContain("small * small * small * small");
  for (const answered of ["bare * other", "bare / other", "coins * coins", "coins / coins", "small * small * small"])
    expect(refused).not.toContain(answered);
});

test("the functions that the docs name are right beyond the reach of the operators", async () => {
  const pipe = await newPipe();
  await begin(pipe, "CREATE TABLE t (a numeric PRIMARY KEY, day date); INSERT INTO t VALUES (1e25, '1066-10-14')");
  const square = "multiplyDecimal(a, a, 20)";
  expect(await lines(pipe, `SELECT toInt256(${square}), toInt256(divideDecimal(${square}, a, 20)) FROM t`)).toEqual([
    `${10n ** 50n} | ${10n ** 25n}`,
  ]);
  await expect(pipe.clickhouse(`SELECT multiplyDecimal(${square}, a, 20) FROM t`)).rejects.toThrow(/DECIMAL_OVERFLOW/);
  const extended = "SETTINGS enable_extended_results_for_datetime_functions = 1";
  expect(await lines(pipe, `SELECT toDate32(day), toStartOfMonth(day) FROM t ${extended}`)).toEqual([
    "1066-10-14 | 1066-10-01",
  ]);
});

test(`dates and times of any year compare and subtract as in Postgres (seed ${SEED})`, async () => {
  const random = new Random(SEED);
  const time = texts.timestamp();
  const pipe = await replicated(random, "a date, b date, at timestamp", () => [
    texts.date(random),
    texts.date(random),
    time(random),
  ]);
  const days = ["0001-01-01", "9999-12-31", ...random.list(4, 4, () => texts.farDay(random))];
  const conditions = [
    "a < b",
    "a = b",
    "a < at",
    ...days.flatMap((day) => [`a = '${day}'`, `b < '${day}'`, `at >= '${day}'`]),
  ];
  await expectSame(
    pipe,
    `SELECT ${conditions.map((each) => `CASE WHEN ${each} THEN 1 ELSE 0 END`).join()} FROM t ORDER BY id`,
  );
  await expectSame(
    pipe,
    "SELECT id, extract(year FROM a), extract(month FROM at), extract(day FROM b) FROM t ORDER BY at, id",
  );
  expect(await pipe.clickhouse("SELECT dateDiff('day', a, b) FROM t ORDER BY id")).toEqual(
    await pipe.postgres("SELECT b - a FROM t ORDER BY id"),
  );
});
