const escapeByte = (char: string): string => `\\x${char.charCodeAt(0).toString(16).padStart(2, "0")}`;

/** Control characters are escaped too, so that a statement stays on one line in logs. */
const escapeText = (text: string, special: RegExp): string =>
  text.replace(special, "\\$&").replace(/[^ -~\u0080-\uffff]/g, escapeByte);

export const quoteName = (name: string): string => `\`${escapeText(name, /[\\`]/g)}\``;

export const quoteText = (text: string): string => `'${escapeText(text, /[\\']/g)}'`;

/** A string literal in plain ASCII, for bytes that need not be UTF-8. */
export const quoteBytes = (bytes: Buffer): string =>
  quoteText(bytes.toString("latin1")).replace(/[\u0080-\u00ff]/g, escapeByte);

/** For `IN (…)` on names. It has an empty text too, which is no name, since the list may not be empty. */
export const textList = (texts: string[]): string => ["", ...new Set(texts)].map(quoteText).join();

export const nameList = (columns: { name: string }[]): string => columns.map(({ name }) => quoteName(name)).join(", ");

/** Hashes the values of some expressions by their text, in which NULL and NaN equal themselves. */
export const hashOfValues = (values: string[]): string => `sipHash128(toString(tuple(${values.join(", ")})))`;

/** An alias that no column can have, since it is longer than any name in Postgres. */
export const safeAlias = (name: string): string => `walhouse_${name}`.padEnd(64, "_");

/** A user's profile could change how values print. */
const CANONICAL_SETTINGS = `SETTINGS output_format_decimal_trailing_zeros = 0, date_time_output_format = 'simple',
  bool_true_representation = 'true', bool_false_representation = 'false'`;

/**
 * Selects expressions under the given names. An alias would hide a column of the same name from the rest of its query,
 * so the names are given in an outer query, which sees no column of the table.
 */
export function selectSql(expressions: Record<string, string>, from: string): string {
  const inner = Object.entries(expressions).map(([name, expression]) => `${expression} AS ${safeAlias(name)}`);
  const outer = Object.keys(expressions).map((name) => `${safeAlias(name)} AS ${name}`);
  return `SELECT ${outer.join(", ")} FROM (SELECT ${inner.join(", ")} FROM ${from}) ${CANONICAL_SETTINGS}`;
}
