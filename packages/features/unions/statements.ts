// A union is a view over a Merge table. That table reads each member as it is at the time of the query: it casts to the
// declared types, gives NULL for a column that a member lacks, and skips the members that a condition on `_table` rules
// out. The `merge` function would give 0 for a missing column, and UNION ALL would plan every member for every query.

import { nameDigest } from "../../clickhouse/ddl/tables.ts";
import { nameList, quoteName, quoteText } from "../../clickhouse/quote.ts";
import { exactly, type ViewColumn } from "../views/statements.ts";
import { SCHEMA_COLUMN } from "./columns.ts";

const UNION_FORMAT = 1;

export const mergeTableName = (union: string): string => `${union}__members`;

/** The view's name comes first. */
export const namesOfUnion = (union: string): string[] => [union, mergeTableName(union)];

/** With the digest of its name, one that a user has copied or renamed does not pass for walhouse's. */
const markOf = (name: string, owner: string): string =>
  `walhouse view of a union, format ${UNION_FORMAT}, pipe ${owner}, name ${nameDigest(name)}, `;

export interface Commented {
  name: string;
  comment: string;
}

export const isOurs = ({ name, comment }: Commented, owner: string): boolean => comment.startsWith(markOf(name, owner));

export interface Definition {
  columns: ViewColumn[];
  /** By the name of each table that it reads, the schema whose rows that holds. */
  schemas: ReadonlyMap<string, string>;
}

const digestOf = ({ columns, schemas }: Definition): string =>
  nameDigest(JSON.stringify([columns.map(({ name, type }) => [name, type]), [...schemas]]));

export const isCurrent = ({ name, comment }: Commented, owner: string, definition: Definition): boolean =>
  comment.startsWith(markOf(name, owner) + digestOf(definition));

/** The view's comment ends with the tables that it reads. */
export function tablesReadBy({ name, comment }: Commented, owner: string): string[] {
  const list = /^\w+ (\[.*\])$/s.exec(comment.slice(markOf(name, owner).length))?.[1];
  return list ? (JSON.parse(list) as string[]) : [];
}

const declared = (columns: ViewColumn[]): string =>
  columns.map(({ name, type }) => `${quoteName(name)} ${type}`).join(", ");

/** OR REPLACE would replace any table, so it is only for a name that was seen to be ours. */
const create = (exists: boolean): string => (exists ? "CREATE OR REPLACE" : "CREATE");

/** It is replaced before the view, so it also has the tables and the columns that the view reads until then. */
export function mergeTableSql(
  union: string,
  owner: string,
  definition: Definition,
  before: { tables: string[]; columns: ViewColumn[] },
  exists: boolean,
): string {
  const name = mergeTableName(union);
  const taken = new Set(definition.columns.map((column) => column.name));
  const columns = [...definition.columns, ...before.columns.filter((column) => !taken.has(column.name))];
  const tables = exactly([...new Set([...definition.schemas.keys(), ...before.tables])]);
  const comment = quoteText(markOf(name, owner) + digestOf(definition));
  return `${create(exists)} TABLE ${quoteName(name)} (${declared(columns)}) ENGINE = Merge(currentDatabase(), ${tables}) COMMENT ${comment}`;
}

export function unionViewSql(union: string, owner: string, definition: Definition, exists: boolean): string {
  const { columns, schemas } = definition;
  // No table has an empty name, and with it neither list is ever empty.
  const [tables, labels] = [schemas.keys(), schemas.values()].map((each) => ["", ...each].map(quoteText).join(", "));
  const select = `SELECT transform(_table, [${tables}], [${labels}], '') AS ${SCHEMA_COLUMN}, ${nameList(columns)} FROM ${quoteName(mergeTableName(union))} FINAL WHERE _table IN (${tables})`;
  const comment = quoteText(`${markOf(union, owner)}${digestOf(definition)} ${JSON.stringify([...schemas.keys()])}`);
  return `${create(exists)} VIEW ${quoteName(union)} (${SCHEMA_COLUMN} String, ${declared(columns)}) AS (${select}) COMMENT ${comment}`;
}
