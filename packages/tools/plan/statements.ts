// Splits SQL into statements, as psql does. It knows quotes, comments and brackets, and leaves the grammar to Postgres.

export interface Statement {
  sql: string;
  line: number;
  /** Its first words in capitals, without comments, such as `ALTER TABLE ONLY`. */
  head: string;
}

const HEAD_WORDS = 8;

/** What a quote or a comment opens is found apart, so that no pattern has to backtrack over a long one. */
const TOKEN = /--[^\n]*|\/\*|\$(?:[\p{L}_][\p{L}\w]*)?\$|[eE]?'|"|[\p{L}\w][\p{L}\w$]*|\\[^\n]*|\S/gu;

/** Drizzle's mark between statements. */
const BREAKPOINT = /^--> statement-breakpoint/;
/** dbmate, goose, sql-migrate, node-pg-migrate and tern keep the way back in the same file. */
const DOWN_SECTION =
  /^--\s*((migrate:down|\+goose down|\+migrate down|-- create above \/ drop below)\b|down migration\s*$)/i;

function indexAfter(text: string, closing: RegExp, from: number, ends: (found: string) => boolean): number {
  closing.lastIndex = from;
  for (let found = closing.exec(text); found; found = closing.exec(text)) if (ends(found[0])) return closing.lastIndex;
  return text.length;
}

/** Where a token ends, with all that it quotes. A doubled quote reads as two strings in a row, which is as good. */
function endOf(token: string, text: string, from: number): number {
  let depth = 1;
  if (token === "/*") return indexAfter(text, /\/\*|\*\//g, from, (mark) => (depth += mark === "/*" ? 1 : -1) === 0);
  if (/^[eE]'$/.test(token)) return indexAfter(text, /\\.|''|'/gs, from, (mark) => mark === "'");
  if (!/^(['"]|\$.*\$)$/.test(token)) return from;
  const closing = text.indexOf(token, from);
  return closing < 0 ? text.length : closing + token.length;
}

/** A command of psql's own, such as `\set`, comes back as a statement whose head starts with a backslash. */
export function splitStatements(text: string): Statement[] {
  const statements: Statement[] = [];
  const tokens = new RegExp(TOKEN);
  let [words, start, last, depth] = [[] as string[], -1, 0, 0];
  let [line, counted, inRoutineBody] = [1, 0, false];
  const finish = (): void => {
    if (start < 0) return;
    for (; counted < start; counted++) if (text[counted] === "\n") line++;
    statements.push({ sql: text.slice(start, last), line, head: words.slice(0, HEAD_WORDS).join(" ") });
    [words, start, depth, inRoutineBody] = [[], -1, 0, false];
  };
  for (let found = tokens.exec(text); found && !DOWN_SECTION.test(found[0]); found = tokens.exec(text)) {
    const [token] = found;
    tokens.lastIndex = endOf(token, text, tokens.lastIndex);
    if (BREAKPOINT.test(token) || (token === ";" && depth <= 0) || token.startsWith("\\")) {
      const takesRows = words[0] === "COPY" && words.includes("STDIN");
      finish();
      if (takesRows) tokens.lastIndex = indexAfter(text, /^\\\.\r?$/gm, tokens.lastIndex, () => true);
    }
    if (token.startsWith("--") || token === "/*" || (token === ";" && start < 0)) continue;
    const word = token.toUpperCase();
    // The body of `BEGIN ATOMIC … END` has statements of its own, in which CASE has an END too.
    const opensBody: boolean = word === "ATOMIC" && words.at(-1) === "BEGIN";
    inRoutineBody ||= opensBody;
    if (word === "(" || opensBody || (inRoutineBody && word === "CASE")) depth++;
    else if (word === ")" || (inRoutineBody && word === "END")) depth--;
    words.push(word);
    [start, last] = [start < 0 ? found.index : start, tokens.lastIndex];
    if (token.startsWith("\\")) finish();
  }
  finish();
  return statements;
}
