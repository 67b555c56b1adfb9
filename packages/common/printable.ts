// Whoever can create a table or raise an error in a database chooses text that walhouse prints. A line break in it
// could forge a line of a report or end a comment in a script, and a control character can steer a terminal. So every
// line of output passes through `printable`, and a line break comes only from printing another line.

/** Control characters, Unicode's own line breaks, and the marks that reverse the text after them. */
const UNPRINTABLE = /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;

const hex = (char: string): string => char.charCodeAt(0).toString(16).padStart(4, "0");

const SHORT_ESCAPES: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

/** The text as one harmless line. Its escapes are JSON's, so a line of JSON keeps its meaning. */
export const printable = (text: string): string =>
  text.replace(UNPRINTABLE, (char) => SHORT_ESCAPES[char] ?? `\\u${hex(char)}`);

/** Spells the names and strings of Postgres SQL so that `printable` leaves them alone, and the SQL still runs. */
export const printableSql = (sql: string): string =>
  sql.replace(/'(?:[^']|'')*'|"(?:[^"]|"")*"/g, (quoted) =>
    printable(quoted) === quoted
      ? quoted
      : `U&${quoted.replaceAll("\\", "\\\\").replace(UNPRINTABLE, (char) => `\\${hex(char)}`)}`,
  );

/** Spells a name as one argument of a shell command, which `printable` leaves alone. */
export function shellWord(name: string): string {
  if (/^[\w./-]+$/.test(name)) return name;
  if (printable(name) === name) return `'${name.replaceAll("'", "'\\''")}'`;
  return `$'${printable(name.replace(/['\\]/g, "\\$&"))}'`;
}

/** A command of walhouse's on one table, ready to be pasted. */
export const commandOn = (command: string, table: string): string =>
  `walhouse ${command} ${table.startsWith("-") ? "-- " : ""}${shellWord(table)}`;
