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

/** The name that a token stands for, if it is one. */
export function nameIn(token: string): string | undefined {
  if (!token.startsWith("`")) return /^[A-Za-z_]\w*$/.test(token) ? token : undefined;
  return token.slice(1, -1).replace(/\\(.)/gs, (_, char: string) => ESCAPES[char] ?? char);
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
