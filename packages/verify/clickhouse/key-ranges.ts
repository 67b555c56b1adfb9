import { quoteName, quoteText } from "../../clickhouse/quote.ts";
import type { LayoutColumn } from "../../core/table/layout.ts";
import { isSeekable, type Query } from "../checksums.ts";
import { selectSql } from "./canonical.ts";

/** Compares column by column, because the primary index does not serve a comparison of tuples. */
function compare(columns: LayoutColumn[], hexTexts: string[], strict: "<" | ">", last: "<=" | ">"): string {
  return columns.reduceRight((rest, { name, target }, i) => {
    const [column, value] = [quoteName(name), `CAST(unhex('${hexTexts[i]}'), ${quoteText(target)})`];
    return rest ? `(${column} ${strict} ${value} OR (${column} = ${value} AND ${rest}))` : `${column} ${last} ${value}`;
  }, "");
}

/** Yields conditions that divide a table into ranges of its sorting key, each of about `rows` stored rows. */
export async function* keyRanges(
  query: Query,
  table: string,
  key: LayoutColumn[],
  rows: number,
): AsyncGenerator<string> {
  // NaN and NULL elements sort but do not compare, so only the columns before a float or an array can divide.
  const columns = key.filter((_, i) => key.slice(0, i + 1).every(isSeekable));
  const names = columns.map((column) => quoteName(column.name));
  let above = "1";
  while (columns.length > 0) {
    const [last] = await query<{ bound: string[] }>(
      selectSql(
        { bound: `[${names.map((name) => `hex(toString(${name}))`).join()}]` },
        `(SELECT ${names.join()} FROM ${table} WHERE ${above} ORDER BY ${names.join()} LIMIT 1 OFFSET ${rows - 1})`,
      ),
    );
    if (!last) break;
    yield `${above} AND ${compare(columns, last.bound, "<", "<=")}`;
    above = compare(columns, last.bound, ">", ">");
  }
  yield above;
}
