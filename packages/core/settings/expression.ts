export interface ExpressionToken {
  /** A "stray" is something that no `partitionBy` may hold, such as a comment or a semicolon. */
  kind: "column" | "other" | "stray";
  text: string;
  /** A column's name, without quotes. */
  name?: string;
}

/** A function name, a column name (plain or quoted), a number, simple string or operator, or anything else. */
const TOKEN =
  /[A-Za-z_]\w*\s*\(|([\p{L}_][\p{L}\w]*)|`([^`\\]+)`|"([^"\\]+)"|\d+|'[\w /:+-]*'|[\s(),+%]|[*/-](?![*/-])|(.)/gsu;

/** Splits a `partitionBy` expression. Joined, the tokens give it back. */
export const expressionTokens = (expression: string): ExpressionToken[] =>
  [...expression.matchAll(TOKEN)].map(([text, plain, ticked, quoted, stray]) => {
    const name = plain ?? ticked ?? quoted;
    return name ? { kind: "column", text, name } : { kind: stray ? "stray" : "other", text };
  });
