import { safeAlias } from "./quote.ts";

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
