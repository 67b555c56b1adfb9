/** Quoted text and comments are single tokens, so that a keyword inside one is never taken for syntax. */
const TOKEN = /'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`(?:[^`\\]|\\.)*`|--[^\n]*|\/\*.*?\*\/|\w+|\S/gs;
const COMMENT = /^(--|\/\*)/;

/** Parameters of the HTTP interface that are not settings. */
const NOT_SETTINGS = new Set([
  "query",
  "query_id",
  "database",
  "default_format",
  "user",
  "password",
  "quota_key",
  "buffer_size",
  "wait_end_of_query",
]);

const quote = (text: string, mark: string): string => mark + text.replace(/[\\'`]/g, "\\$&") + mark;

/**
 * The statements that give a session the database, settings and `param_*` values of a request. With
 * `compatibility`, the other settings take the defaults of that release.
 */
export function preamble(parameters: URLSearchParams, compatibility?: string): string {
  const database = parameters.get("database");
  const settings = [...parameters]
    .filter(([name]) => !NOT_SETTINGS.has(name))
    .map(([name, value]) => `${quote(name, "`")} = ${quote(value, "'")}`);
  if (compatibility) settings.unshift(`compatibility = ${quote(compatibility, "'")}`);
  // The embedded engine would take a bare expression for a SELECT, where a server reports a syntax error.
  const set = `SET ${["implicit_select = 0", ...settings].join(", ")}`;
  return database ? `USE ${quote(database, "`")}; ${set}` : set;
}

/**
 * For `INSERT INTO … [SETTINGS …] FORMAT name`, a way to write the same statement with its rows in a file.
 * Nothing for any other statement.
 */
export function insertFromFile(sql: string): ((file: string) => string) | undefined {
  const tokens = [...sql.matchAll(TOKEN)].filter(([text]) => !COMMENT.test(text));
  const words = tokens.map(([text]) => text.toUpperCase());
  const format = words.length - 2;
  if (words[0] !== "INSERT" || words[format] !== "FORMAT") return undefined;

  // The search starts after the table's name, which may itself be `settings`.
  let afterName = words[2] === "TABLE" ? 4 : 3;
  if (words[afterName] === ".") afterName += 2;
  const afterColumns = words[afterName] === "(" ? words.indexOf(")", afterName) + 1 : afterName;
  if (afterColumns !== format && words[afterColumns] !== "SETTINGS") return undefined;

  const at = tokens[afterColumns]?.index;
  return (file) => `${sql.slice(0, at)} FROM INFILE ${quote(file, "'")} ${sql.slice(at)}`;
}
