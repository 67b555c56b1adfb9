// Finds the schemas that have the same shape, as those of tenants do, and a pattern for their names.

import { matchesName, type TableName } from "../../settings/table-names.ts";

export interface Tenants {
  /** With one `*`. It may match other schemas too. */
  pattern: string;
  schemas: string[];
}

/** The share of the smaller schema's columns that both must have. Tenants differ while they are migrated one by one. */
const LEAST_SHARED = 0.5;

/** Two schemas may be alike by chance, unless their names are alike too. */
const LEAST_WITH_ANY_NAMES = 3;

function commonStart(texts: string[]): string {
  return texts.reduce((start, text) => {
    let length = 0;
    while (length < start.length && start[length] === text[length]) length++;
    return start.slice(0, length);
  });
}

const reversed = (text: string): string => text.split("").reverse().join("");

/** What the names share, up to a separator or a number: `tenant_*` for tenant_10 and tenant_11, `org*` for org1 and org2. */
function patternOf(names: string[]): string {
  const shared = commonStart(names);
  const word = /^\D*/.exec(shared)?.[0] ?? "";
  const isNumbered = names.every((name) => /^\d+$/.test(name.slice(word.length)));
  const start = isNumbered ? word : (/^\D*[_-]/.exec(shared)?.[0] ?? "");
  const end = start ? "" : (/[_-]\D*$/.exec(reversed(commonStart(names.map(reversed))))?.[0] ?? "");
  return `${start}*${end}`;
}

function alikeSchemas(tables: (TableName & { columns: { name: string }[] })[]): string[][] {
  const shapes = [...Map.groupBy(tables, ({ schema }) => schema)].map(([schema, own]) => ({
    schema,
    columns: new Set(own.flatMap(({ name, columns }) => columns.map((column) => JSON.stringify([name, column.name])))),
  }));
  const groups: { columns: Set<string>; schemas: string[] }[] = [];
  for (const { schema, columns } of shapes.sort((a, b) => b.columns.size - a.columns.size)) {
    const alike = groups.find((group) => group.columns.intersection(columns).size >= LEAST_SHARED * columns.size);
    if (alike) alike.schemas.push(schema);
    else groups.push({ columns, schemas: [schema] });
  }
  return groups.map(({ schemas }) => schemas.sort());
}

/** The largest group comes first. `public` is never a tenant, though it is often their template. */
export function findTenants(tables: (TableName & { columns: { name: string }[] })[]): Tenants[] {
  const found: Tenants[] = [];
  const groups = alikeSchemas(tables.filter(({ schema }) => schema !== "public"));
  for (const alike of groups.sort((a, b) => b.length - a.length)) {
    // A template or a demo may have the tenants' shape, and a name of another kind.
    const byStart = Map.groupBy(alike, (name) => /^[^\d_-]*/.exec(name)?.[0]);
    const named = [...byStart.values()].find(({ length }) => length > 1 && length > alike.length / 2);
    const pattern = patternOf(named ?? alike);
    const schemas = alike.filter((name) => matchesName(pattern, name));
    const least = pattern === "*" ? LEAST_WITH_ANY_NAMES : 2;
    if (schemas.length >= least && !found.some((each) => each.pattern === pattern)) found.push({ pattern, schemas });
  }
  return found;
}
