export interface TableName {
  schema: string;
  name: string;
}

export const qualified = ({ schema, name }: TableName): string => `${schema}.${name}`;

const unquote = (part: string): string => (/^".*"$/s.test(part) ? part.slice(1, -1).replaceAll('""', '"') : part);

/** Reads `name`, `schema.name` or `"sche.ma"."name"`. Case is kept, and the schema defaults to public. */
export function parseTableName(text: string): TableName {
  const [, schema = "public", name = ""] = /^(?:("(?:[^"]|"")*"|[^".]+)\.)?(.*)$/s.exec(text.trim()) ?? [];
  return { schema: unquote(schema), name: unquote(name) };
}

export const isPattern = (text: string): boolean => text.includes("*");

const glob = (part: string): RegExp =>
  new RegExp(
    `^${part
      .split("*")
      .map((piece) => RegExp.escape(piece))
      .join(".*")}$`,
    "s",
  );

export function matcher(pattern: string): (table: TableName) => boolean {
  const { schema, name } = parseTableName(pattern);
  const inSchema = glob(schema);
  const named = glob(name);
  return (table) => inSchema.test(table.schema) && named.test(table.name);
}

/** For a column's name, which may have `*` for any text. */
export const matchesName = (pattern: string, name: string): boolean =>
  isPattern(pattern) ? glob(pattern).test(name) : pattern === name;

/** An entry of `tables` that starts with `!` leaves tables out. */
export const isNegated = (entry: string): boolean => entry.trimStart().startsWith("!");

/** `target` and `union` may hold `{schema}` and `{table}`. */
export const fillName = (template: string, { schema, name }: TableName): string =>
  template.replace(/\{(schema|table)\}/g, (_, part) => (part === "schema" ? schema : name));

export const defaultTarget = ({ schema, name }: TableName): string =>
  schema === "public" ? name : `${schema}_${name}`;
