// Takes apart the statements that ClickHouse prints for its own tables. It knows quotes and brackets, and no grammar.
import { quoteName } from "../quote.ts";

const TOKEN = /'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`|\w+|./gs;
const OPENING = new Set(["(", "[", "{"]);
const CLOSING = new Set([")", "]", "}"]);
const ESCAPES: Record<string, string> = { b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", 0: "\0" };

/** The tokens of `sql`, each pair of brackets with all that is in it as one. Joined, they give it back. */
export function topLevel(sql: string): string[] {
  const pieces: string[] = [];
  let depth = 0;
  for (const [token] of sql.matchAll(TOKEN)) {
    if (depth === 0) pieces.push(token);
    else pieces[pieces.length - 1] += token;
    depth += OPENING.has(token) ? 1 : CLOSING.has(token) ? -1 : 0;
  }
  return pieces;
}

/** Splits at each of `marks` that stands outside brackets and quotes. The first part has no mark. */
export function splitAt(sql: string, marks: string[]): { mark: string; text: string }[] {
  const parts = [{ mark: "", pieces: [] as string[] }];
  for (const piece of topLevel(sql)) {
    if (marks.includes(piece)) parts.push({ mark: piece, pieces: [] });
    else parts.at(-1)?.pieces.push(piece);
  }
  return parts.map(({ mark, pieces }) => ({ mark, text: pieces.join("").trim() }));
}

export const splitList = (sql: string): string[] => splitAt(sql, [","]).flatMap(({ text }) => text || []);

const unquoted = (token: string): string =>
  token.slice(1, -1).replace(/\\(.)/gs, (_, char: string) => ESCAPES[char] ?? char);

/** The text that `sql` stands for, if it is one string literal. */
export const textIn = (sql: string): string | undefined =>
  sql.startsWith("'") && topLevel(sql).length === 1 ? unquoted(sql) : undefined;

/** The name that a token stands for, if it is one. */
export function nameIn(token: string): string | undefined {
  if (!token.startsWith("`")) return /^[A-Za-z_]\w*$/.test(token) ? token : undefined;
  return unquoted(token);
}

/** Replaces each name, other than a function's, by what `replace` returns for it. */
function mapNames(sql: string, replace: (name: string) => string | undefined): string {
  return sql.replace(TOKEN, (token, at: number) => {
    const name = sql[at + token.length] === "(" ? undefined : nameIn(token);
    return (name !== undefined && replace(name)) || token;
  });
}

export const renameColumns = (sql: string, renames: ReadonlyMap<string, string>): string =>
  mapNames(sql, (name) => (renames.has(name) ? quoteName(renames.get(name) as string) : undefined));

/** The names in an expression. Beside its columns, they may include keywords. */
export function namesIn(sql: string): Set<string> {
  const names = new Set<string>();
  mapNames(sql, (name) => void names.add(name));
  return names;
}

/** ClickHouse prints every table in a view's query with its database. This finds each such name, by its place. */
function qualifiedIn(tokens: string[], database: string): [place: number, table: string][] {
  return tokens.flatMap((token, place) => {
    const table = nameIn(token) === database && tokens[place + 1] === "." ? nameIn(tokens[place + 2] ?? "") : undefined;
    return table === undefined ? [] : [[place, table]];
  });
}

export const tablesIn = (sql: string, database: string): Set<string> =>
  new Set(qualifiedIn(sql.match(TOKEN) ?? [], database).map(([, table]) => table));

/** Takes the database's name off these tables, so that a WITH clause can stand in for them, and takes out every FINAL. */
export function withoutQualifier(sql: string, database: string, tables: string[]): string {
  const tokens = sql.match(TOKEN) ?? [];
  const dropped = new Set(
    qualifiedIn(tokens, database).flatMap(([place, table]) => (tables.includes(table) ? [place, place + 1] : [])),
  );
  return tokens.filter((token, place) => !dropped.has(place) && token !== "FINAL").join("");
}
