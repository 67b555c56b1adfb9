import { targetType } from "../../../packages/clickhouse/ddl/type-map.ts";

/** Postgres text, what ClickHouse then prints once the column is widened for it, and whether its text is kept beside it. */
type Case = [text: string, stored: string | null, unfit?: "unfit"];

const NUMERIC_9_2 = ((9 << 16) | 2) + 4;
const FIRST_INSTANT = "0001-01-01 00:00:00.000000";
const LAST_INSTANT = "9999-12-31 23:59:59.999999";

const same = (...texts: string[]): Case[] => texts.map((text) => [text, text]);
const refused = (...texts: string[]): Case[] => texts.map((text) => [text, null, "unfit"]);
const become = (stored: string, ...texts: string[]): Case[] => texts.map((text) => [text, stored, "unfit"]);

function group(
  base: string,
  cases: Case[],
  { typmod = -1, delimiter, as, nullable = true }: { typmod?; delimiter?; as?; nullable? } = {},
) {
  const source = { base, typmod, delimiter };
  const format = { source, target: targetType(source, as), nullable };
  return { name: `${base}${delimiter ? "[]" : ""} as ${format.target}${nullable ? "" : " NOT NULL"}`, format, cases };
}

export const EDGE_CASES = [
  group("bool", [["t", "true"], ["f", "false"], ...refused("", "true", "1")]),
  group("int2", [
    ...same("-32768", "32767", "0"),
    ...refused("32768", "-32769", "", "-", "1e3", "1.", ".5", "1.2.3", "x"),
  ]),
  group("int8", [
    ...same("-9223372036854775808", "9223372036854775807", "9007199254740993", "-4294967296", "-1"),
    ...refused("9223372036854775808", "-9223372036854775809", "9".repeat(400)),
  ]),
  group("int4", [...same("0"), ...refused("NaN", "2147483648")], { nullable: false }),
  group("int4", [...same("0", "255"), ...refused("256", "-1")], { as: "UInt8" }),
  group("numeric", [...same(String(2n ** 256n - 1n)), ...refused(String(2n ** 256n), "-0.5"), ...become("0", "-0.4")], {
    as: "UInt256",
  }),
  group("numeric", [...same(String(-(2n ** 127n))), ...refused(String(2n ** 127n)), ...become("-3", "-2.5")], {
    as: "Int128",
  }),
  group(
    "numeric",
    [
      ...same("19.99", "-0.01", "9999999.99"),
      ["1.50000", "1.5"],
      ...become("1", "0.995", "1.004"),
      ...become("-0.01", "-0.005"),
      ...refused("NaN", "10000000", "9999999.995"),
    ],
    { typmod: NUMERIC_9_2 },
  ),
  group("numeric", [
    ...same(`-${"9".repeat(38)}.${"9".repeat(20)}`),
    ...become(`0.${"0".repeat(19)}1`, `0.${"0".repeat(20)}5`),
    ...refused(`1${"0".repeat(38)}`, `${"9".repeat(38)}.${"9".repeat(21)}`, "Infinity", "-Infinity"),
  ]),
  group(
    "numeric",
    [
      ...same("0.1", "0.30000000000000004"),
      ["NaN", "nan"],
      ...become("9007199254740992", "9007199254740993"),
      ...become("18014398509481990", "18014398509481990"),
      ...become("0", `0.${"0".repeat(400)}1`),
      ...refused(`1${"0".repeat(400)}`),
    ],
    { as: "Float64" },
  ),
  group("float4", [
    ...same("7.038531e-26", "-7.038531e-26", "1e-45", "-0", "0.1"),
    ["3.4028235e+38", "3.4028235e38"],
    ...refused("1e+39"),
  ]),
  group("float4", [["0.1", "0.10000000149011612"]], { as: "Float64" }),
  group("float8", [
    ...same("5e-324", "-2.225073858507201e-308", "-0", "0.30000000000000004", "123456.789"),
    ["1.152921504606847e+18", "1152921504606847000"],
    ["1.7976931348623157e+308", "1.7976931348623157e308"],
    ["NaN", "nan"],
    ["-Infinity", "-inf"],
    ...refused("", "-", "0x10", " 1", "1e", "infinity"),
  ]),
  group("uuid", [
    ...same("00112233-4455-6677-8899-aabbccddeeff"),
    ...refused("00112233-4455-6677-8899-aabbccddeefg", "0".repeat(36), ""),
  ]),
  group("date", [
    ...same("1900-01-01", "1969-12-31", "2000-02-29", "2011-12-30", "2299-12-31"),
    ...["0001-01-01", "0400-02-29", "1582-10-10", "1899-12-31", "2300-01-01", "9999-12-31"].map(
      (text): Case => [text, `${text} 00:00:00`],
    ),
    ...become("0001-01-01 00:00:00", "-infinity", "2020-01-01 BC", "0001-12-31 BC"),
    ...become("9999-12-31 00:00:00", "10000-01-01", "infinity", "5874897-12-31"),
    ...refused("2100-02-29", "0100-02-29", "0000-01-01", "2020-13-01", "2020-01-01 00:00:00", "soon", ""),
  ]),
  group("timestamptz", [
    ["1969-12-31 23:59:59.5+00", "1969-12-31 23:59:59.500000"],
    ["1900-01-01 00:00:00.000001+00", "1900-01-01 00:00:00.000001"],
    ["1970-01-01 00:00:00+00", "1970-01-01 00:00:00.000000"],
    ...same(FIRST_INSTANT, LAST_INSTANT, "2262-04-11 23:47:16.854777", "1899-12-31 23:59:59.999999"),
    ...become(FIRST_INSTANT, "-infinity", "2020-01-01 00:00:00+00 BC"),
    ...become(LAST_INSTANT, "infinity", "294276-12-31 23:59:59.999999+00"),
    ...refused("2020-01-01", "2020-01-01 25:00:00+00", "2020-01-01 00:00:00+02", "2020-01-01 00:00:00.1234567"),
  ]),
  group("text", same("", "NULL", "\\N", "\ufeffit's \\ `x` {a:String}\n🐘", "x".repeat(20_000))),
  group("enum", same("a", ""), { as: "LowCardinality(String)" }),
  group("bytea", [["\\x", ""], ["\\x00275c", "\0'\\"], ...refused("\\x0", "\\x00zz", "abc", "")]),
  group("hstore", [
    ["", "{}"],
    ['"a"=>NULL, "b"=>"NULL"', '{"a": null, "b": "NULL"}'],
    ['"q\\""=>"\\\\\n\x01", "=>"=>", "', '{"q\\"": "\\\\\\n\\u0001", "=>": ", "}'],
    ...refused("a=>b", '"a"=>', '"a"=>"b', '"a"=>"b", ', '"a"=>"b\\'),
  ]),
  group(
    "text",
    [
      ["{}", "[]"],
      ['{"NULL",NULL,"","a,\\"b}","\\\\","\\\\\\\\"}', "['NULL',NULL,'','a,\"b}','\\\\','\\\\\\\\']"],
      ...become("['a','b']", "[0:1]={a,b}", "{{a},{b}}", "[-1:0][2:2]={{a},{b}}"),
      ...become("[]", "", "a", "{", "{a", "{a,}", '{"a}', "{a}b", "{a}}", "{{a},b}", "[1:2]", '{"a"b}'),
    ],
    { delimiter: "," },
  ),
  group("box", [["{(1,1),(0,0);(3,3),(2,2)}", "['(1,1),(0,0)','(3,3),(2,2)']"]], { delimiter: ";" }),
  group("bytea", [['{"\\\\x41","\\\\x",NULL}', "['A','',NULL]"]], { delimiter: "," }),
  group("bytea", same('{"\\\\x41"}', "[0:0]={NULL}"), { delimiter: ",", as: "String" }),
  group("enum", [["{a,NULL}", "['a',NULL]"]], { delimiter: ",", as: "Array(LowCardinality(String))" }),
  group("hstore", [['{"\\"a\\"=>NULL",""}', "['{\"a\": null}','{}']"]], { delimiter: "," }),
  group("numeric", become("[1.5,NULL,NULL]", "{1.50,NaN,NaN}"), { delimiter: ",", typmod: NUMERIC_9_2 }),
  group(
    "float8",
    [
      ["{1,NaN,NULL,5e-324,-0,1e+300}", "[1,nan,NULL,5e-324,-0,1e300]"],
      ["{NULL}", "[NULL]"],
    ],
    { delimiter: "," },
  ),
  group("timestamp", become(`['2020-01-01 00:00:00.000000','${LAST_INSTANT}']`, '{"2020-01-01 00:00:00",infinity}'), {
    delimiter: ",",
  }),
];
