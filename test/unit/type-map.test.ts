import { expect, test } from "vitest";
import { columnType, targetType, widens } from "../../packages/clickhouse/ddl/type-map.ts";

const plain = (base) => ({ base, typmod: -1 });
const arrayOf = (base) => ({ ...plain(base), delimiter: "," });
const numeric = (precision, scale) => ({ base: "numeric", typmod: ((precision << 16) | (scale & 0x7ff)) + 4 });

test.each([
  [plain("int2"), "Int16"],
  [plain("timestamptz"), "DateTime64(6, 'UTC')"],
  [plain("numeric"), "Decimal(76, 20)"],
  [numeric(18, 2), "Decimal(18, 2)"],
  [numeric(19, 2), "Decimal(76, 2)"],
  [numeric(38, 18), "Decimal(76, 18)"],
  [numeric(76, 2), "Decimal(76, 2)"],
  [numeric(77, 2), "String"],
  [numeric(5, -2), "Decimal(7, 0)"],
  [numeric(70, -7), "String"],
  [numeric(2, 5), "Decimal(5, 5)"],
  [plain("constructor"), "String"],
  [arrayOf("uuid"), "Array(Nullable(UUID))"],
])("%j maps to %s", (source, target) => {
  expect(targetType(source)).toBe(target);
});

test.each([
  [plain("numeric"), " Decimal( 20,4 )", "Decimal(20, 4)"],
  [plain("numeric"), "Decimal(20)", "Decimal(20, 0)"],
  [plain("int8"), "Nullable(UInt32)", "UInt32"],
  [plain("enum"), "LowCardinality(Nullable(String))", "LowCardinality(String)"],
  [arrayOf("date"), "String", "String"],
  [arrayOf("numeric"), "Array(Float64)", "Array(Nullable(Float64))"],
  [arrayOf("enum"), "Array(LowCardinality(String))", "Array(LowCardinality(Nullable(String)))"],
])("%j takes the override %s", (source, override, target) => {
  expect(targetType(source, override)).toBe(target);
  expect(targetType(source, target)).toBe(target);
});

test.each([
  [plain("text"), "Int32"],
  [plain("float8"), "Float32"],
  [plain("numeric"), "Decimal(77, 0)"],
  [plain("numeric"), "Decimal(2, 3)"],
  [plain("date"), "DateTime"],
  [plain("date"), "DateTime64(0, 'UTC')"],
  [plain("int4"), "Array(Int32)"],
  [arrayOf("int4"), "Int32"],
  [plain("text"), "String); DROP TABLE t; --"],
  [plain("text"), ""],
])("%j refuses the override %j and names the choices", (source, override) => {
  expect(() => targetType(source, override)).toThrow(
    expect.objectContaining({ code: "OVERRIDE_INVALID", message: expect.stringMatching(/allowed: .*String/) }),
  );
});

test.each([
  ["Int32", true, "Nullable(Int32)"],
  ["Int32", false, "Int32"],
  ["LowCardinality(String)", true, "LowCardinality(Nullable(String))"],
  ["Array(Nullable(Bool))", true, "Array(Nullable(Bool))"],
])("%s with nullable %s is declared as %s", (target, nullable, declared) => {
  expect(columnType({ source: plain("other"), target, nullable })).toBe(declared);
});

test.each([
  ["Int16", "Int64", true],
  ["Int64", "Int32", false],
  ["UInt32", "Int64", true],
  ["UInt32", "Int32", false],
  ["Int8", "UInt64", false],
  ["Int32", "Decimal(12, 2)", true],
  ["Int32", "Decimal(11, 2)", false],
  ["Decimal(9, 2)", "Decimal(76, 38)", true],
  ["Decimal(9, 2)", "Decimal(9, 3)", false],
  ["Decimal(9, 2)", "Decimal(20, 1)", false],
  ["Decimal(50, 0)", "Decimal(76, 38)", false],
  ["Float32", "Float64", true],
  ["Int64", "Float64", false],
  ["String", "LowCardinality(String)", true],
  ["Date32", "DateTime64(0, 'UTC')", true],
  ["DateTime64(0, 'UTC')", "Date32", false],
  ["Bool", "String", false],
  ["Array(Nullable(Int16))", "Array(Nullable(Int32))", true],
  ["Int16", "Array(Nullable(Int16))", false],
])("%s to %s widens: %s", (from, to, expected) => {
  expect(widens({ source: plain("other"), target: from }, { source: plain("other"), target: to })).toBe(expected);
});

test.each([
  [numeric(9, 2), numeric(30, 2), true],
  [numeric(20, 2), numeric(30, 4), true],
  [numeric(20, 2), plain("numeric"), true],
  [numeric(30, 2), numeric(20, 2), false],
  [numeric(50, 2), plain("numeric"), false],
  [numeric(30, 25), plain("numeric"), false],
])("%j to %j widens, whatever room their Decimals have to spare: %s", (from, to, expected) => {
  const [before, after] = [from, to].map((source) => ({ source, target: targetType(source) }));
  expect(widens(before, after)).toBe(expected);
});
