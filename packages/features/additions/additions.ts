// What users add to a replicated table in ClickHouse, and how a rebuild carries it over.
import { hash } from "node:crypto";
import type { ColumnDefinition, TableDefinition } from "../../clickhouse/ddl/definition.ts";
import { settingsWithoutHold } from "../../clickhouse/ddl/merge-hold.ts";
import { namesIn, renameColumns } from "../../clickhouse/ddl/sql-text.ts";
import { quoteName } from "../../clickhouse/quote.ts";
import { type Layout, metadataColumns } from "../../engine/table/layout.ts";
import type { Predecessor } from "../../engine/table/target-table.ts";

export type Addition =
  /** A codec, say, on a replicated column or a metadata column. */
  | { kind: "option"; column: string; sql: string }
  | { kind: "column"; column: string; sql: string }
  | { kind: "setting" | "element" | "sample" | "ttl" | "comment"; sql: string };

const OUR_ELEMENT = /^(CONSTRAINT|INDEX) walhouse_/;
const OUR_MARK = /^(COMMENT )?'walhouse format \d+, pipe [^']+'$/;
const STANDARD_SETTINGS = ["index_granularity = 8192", "allow_nullable_key = 1", "share_nested_offsets = 0"];

/** In an order in which each needs only those before it. */
export function additionsOf(table: TableDefinition, { layout, sameSource }: Predecessor): Addition[] {
  const ours = new Set([...layout.columns.map(({ name }) => name), ...metadataColumns(layout)]);
  // Without the table's own layout, a plain column, or one with a constant default, may have been replicated once.
  const isDerived = ({ computed }: ColumnDefinition): boolean =>
    computed !== undefined && (computed.kind !== "DEFAULT" || !namesIn(computed.expression).isDisjointFrom(ours));
  const isUsers = (column: ColumnDefinition): boolean =>
    !ours.has(column.name) && (sameSource === "known" || isDerived(column));
  const each = (kind: "setting" | "element" | "sample" | "ttl" | "comment", all: (string | undefined)[]): Addition[] =>
    all.flatMap((sql) => (sql === undefined ? [] : [{ kind, sql }]));
  const additions: Addition[] = [
    ...each("setting", settingsWithoutHold(table)).filter(({ sql }) => !STANDARD_SETTINGS.includes(sql)),
    ...table.columns.filter(isUsers).map(({ name, sql }) => ({ kind: "column", column: name, sql }) as const),
    ...table.columns
      .filter(({ name }) => ours.has(name))
      .flatMap(({ name, options }) => options.map((sql) => ({ kind: "option", column: name, sql }) as const)),
    ...each("element", table.elements).filter(({ sql }) => !OUR_ELEMENT.test(sql)),
    ...each("sample", [table.sampleBy]),
    ...each("ttl", [table.ttl]),
    ...each("comment", [table.comment]),
  ];
  return additions.filter(({ sql }) => !OUR_MARK.test(sql));
}

export const digestOf = (additions: Addition[]): string | undefined =>
  additions.length > 0 ? hash("sha1", JSON.stringify(additions), "base64") : undefined;

/** The new name of each column that two layouts share, metadata columns included, by its old name. */
export function renamesBetween(from: Layout, to: Layout): Map<string, string> {
  const names = new Map(to.columns.map(({ attnum, name }) => [attnum, name]));
  const metadata = metadataColumns(to);
  return new Map([
    ...from.columns.flatMap(({ attnum, name }) =>
      names.has(attnum) ? [[name, names.get(attnum) as string] as const] : [],
    ),
    ...metadataColumns(from).flatMap((name, place) => (metadata[place] ? [[name, metadata[place]] as const] : [])),
  ]);
}

/** Rewrites additions for a table in which columns have other names. A column that is gone takes its options along. */
export function adapt(additions: Addition[], renames: ReadonlyMap<string, string>): Addition[] {
  const changed = new Map([...renames].filter(([from, to]) => from !== to));
  return additions.flatMap((addition): Addition[] => {
    const sql = addition.kind === "setting" ? addition.sql : renameColumns(addition.sql, changed);
    if (addition.kind !== "option") return [{ ...addition, sql }];
    const column = renames.get(addition.column);
    return column === undefined ? [] : [{ ...addition, column, sql }];
  });
}

export function describeAddition(addition: Addition): string {
  switch (addition.kind) {
    case "option":
      return `the ${/^\w+/.exec(addition.sql)?.[0]} of column ${quoteName(addition.column)}`;
    case "column":
      return `the column ${quoteName(addition.column)}`;
    case "element":
      return `the ${/^\w+ (`[^`]*`|\w+)/.exec(addition.sql)?.[0]}`;
    case "setting":
      return `the setting ${/^\w+/.exec(addition.sql)?.[0]}`;
    case "sample":
      return "the SAMPLE BY clause";
    case "ttl":
      return "the TTL";
    case "comment":
      return "the comment";
  }
}
