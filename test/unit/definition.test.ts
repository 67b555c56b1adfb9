import { expect, test } from "vitest";
import { parseCreate } from "../../packages/clickhouse/ddl/definition.ts";
import { nameIn, renameColumns, splitList, topLevel } from "../../packages/clickhouse/ddl/sql-text.ts";
import { quoteName, quoteText } from "../../packages/clickhouse/quote.ts";
import { expirySql } from "../../packages/features/additions/expiry.ts";
import { fc } from "./support/fixtures.ts";

const awkward = fc.string({ unit: fc.constantFrom("a", "'", "`", "\\", ",", "(", ")", "]", " ", "TTL"), minLength: 1 });

test("no name or text can hide a comma or a bracket, or pass for one", async () => {
  await fc.assert(
    fc.property(awkward, awkward, (name, text) => {
      const items = [`${quoteName(name)} DEFAULT f(${quoteText(text)}, [1, 2])`, quoteText(text)];
      expect(splitList(items.join(", "))).toEqual(items);
      expect(nameIn(topLevel(items[0])[0])).toBe(name);
    }),
  );
});

test("a rename reaches columns, and partitions functions and text alone", () => {
  const renames = new Map([
    ["lower", "x y"],
    ["b", "lower"],
  ]);
  expect(renameColumns("lower(lower) || `b` || 'b'", renames)).toBe("lower(`x y`) || `lower` || 'b'");
});

test("a table's statement is taken apart into what a rebuild must carry", () => {
  const sql =
    "CREATE TABLE d.`t (1)` (`a` Nullable(String) DEFAULT 'TTL' CODEC(ZSTD(1)) TTL d + toIntervalDay(1), INDEX i a TYPE set(1) GRANULARITY 1) " +
    "ENGINE = ReplacingMergeTree(v) ORDER BY (a, b) TTL d WHERE a = 'x' SETTINGS p = 1, q = 'a, b' COMMENT 'SETTINGS'";
  expect(parseCreate(sql)).toMatchObject({
    columns: [{ name: "a", type: "Nullable(String)", options: ["CODEC (ZSTD(1))", "TTL d + toIntervalDay(1)"] }],
    elements: ["INDEX i a TYPE set(1) GRANULARITY 1"],
    ttl: "d WHERE a = 'x'",
    settings: ["p = 1", "q = 'a, b'"],
    comment: "'SETTINGS'",
  });
});

test("only the rules of a TTL that remove rows give an expiry", () => {
  expect(expirySql("a TO VOLUME 'cold', b RECOMPRESS CODEC(ZSTD(3))")).toBeUndefined();
  expect(
    expirySql("a TO DISK 'x', b WHERE c = 1, d GROUP BY k, l SET m = max(m)").match(/toDateTime64\(\w+,/g),
  ).toEqual(["toDateTime64(b,", "toDateTime64(d,"]);
});
