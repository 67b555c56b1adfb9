// Splits SQL into statements, as psql does. It knows quotes, comments and brackets, and leaves the grammar to the shadow,
// which has the source's version. A parser such as libpg-query has the grammar of one version, and refuses a whole file
// for one statement of another, for a command of psql's, which even pg_dump writes, or for the rows of a COPY.

export interface Statement {
  sql: string;
  line: number;
  /** Its first words in capitals, without comments, such as `ALTER TABLE ONLY`. */
  head: string;
  /** Whether it is a `COPY … FROM STDIN`. The rows that follow it are passed over. */
  takesRows?: boolean;
}

export interface Script {
  /** Without the way back, which some tools keep in the same file. */
  statements: Statement[];
  /** The line from which statements were left out as the way back, on the word of a comment that may be only that. */
  unclearDownAt?: number;
  /** The lines at which a tool says that it has left out a step. */
  omittedAt: number[];
}

const HEAD_WORDS = 8;

/** What a quote or a comment opens is found apart, so that no pattern has to backtrack over a long one. */
const TOKEN = /--[^\n]*|\/\*|\$(?:[\p{L}_][\p{L}\w]*)?\$|[eE]?'|"|[\p{L}\w][\p{L}\w$]*|\\[^\n]*|\S/gu;

/** Drizzle's mark between statements. */
const BREAKPOINT = /^--> statement-breakpoint/;
/** The marks of dbmate, goose, sql-migrate and tern. */
const DOWN_MARK = /^--\s*(migrate:down|\+goose down|\+migrate down|-- create above \/ drop below)\b/i;
/** node-pg-migrate's marks are plain words, which anyone may write. It heeds the second only after the first. */
const UP_WORDS = /^--\s*up migration\b/i;
const DOWN_WORDS = /^--\s*down migration\s*$/i;
/** What Django's `sqlmigrate` prints in place of a step in Python. */
const OMITTED_MARK = /^--.* CANNOT BE WRITTEN AS SQL/;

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
export function readScript(text: string): Script {
  const statements: Statement[] = [];
  const omittedAt: number[] = [];
  const tokens = new RegExp(TOKEN);
  let words: string[] = [];
  let start = -1;
  let last = 0;
  let depth = 0;
  let line = 1;
  let counted = 0;
  let inRoutineBody = false;
  let sawUp = false;
  const lineAt = (index: number): number => {
    for (; counted < index; counted++) if (text[counted] === "\n") line++;
    return line;
  };
  const finish = (): void => {
    if (start < 0) return;
    const takesRows = words[0] === "COPY" && words.includes("STDIN");
    statements.push({
      sql: text.slice(start, last),
      line: lineAt(start),
      head: words.slice(0, HEAD_WORDS).join(" "),
      takesRows,
    });
    [words, start, depth, inRoutineBody] = [[], -1, 0, false];
    if (takesRows) tokens.lastIndex = indexAfter(text, /^\\\.\r?$/gm, tokens.lastIndex, () => true);
  };
  for (let found = tokens.exec(text); found && !DOWN_MARK.test(found[0]); found = tokens.exec(text)) {
    const [token] = found;
    tokens.lastIndex = endOf(token, text, tokens.lastIndex);
    if (start < 0 && OMITTED_MARK.test(token)) omittedAt.push(lineAt(found.index));
    sawUp ||= UP_WORDS.test(token);
    if (sawUp && DOWN_WORDS.test(token)) {
      finish();
      const hasMore = readScript(text.slice(tokens.lastIndex)).statements.length > 0;
      return { statements, omittedAt, unclearDownAt: hasMore ? lineAt(found.index) : undefined };
    }
    if (BREAKPOINT.test(token) || (token === ";" && depth <= 0) || token.startsWith("\\")) finish();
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
  return { statements, omittedAt };
}
