// The one decision about which columns are replicated. The stream, copies, lookups, defaults and `verify` all go by
// its result: the poller blanks excluded cells, and the others read only the columns of the layout that is made from it.

import type { ColumnDecision, ColumnSnapshot, SourceColumn, SourceTable } from "../../engine/catalog/catalog.ts";
import { expressionTokens, isNearMiss, type TableRules } from "../../settings/overrides.ts";
import { matchesName } from "../../settings/table-names.ts";

export type Withholding = Pick<TableRules, "exclude" | "include">;

/** What was decided about a column before, and the name that it had then. */
export type ColumnPast = ColumnDecision & { name: string };

const lists = (patterns: string[] | undefined, name: string): boolean =>
  patterns?.some((pattern) => matchesName(pattern, name)) ?? false;

/** For a column with no past, such as one that Postgres has dropped. */
export const withholds = ({ exclude, include }: Withholding, name: string): boolean =>
  lists(exclude, name) || (include !== undefined && !lists(include, name));

/**
 * The settings name columns, but their rules follow a column through renames, for as long as the settings keep the
 * old name. `doubt` is set if the column may have been meant to stay out. It then does, and its table waits.
 */
export function decideColumn(
  column: ColumnSnapshot,
  pasts: ColumnPast[],
  rules: TableRules,
  unmatchedExclusions: string[],
): ColumnDecision & { doubt?: string } {
  const { exclude, include, types } = rules;
  const unlistedAs = pasts.find((past) => past.unlistedAs)?.unlistedAs;
  const names = [...new Set([...pasts.flatMap((past) => past.knownAs), unlistedAs ?? column.name, column.name])];
  const placing = [...(rules.orderBy ?? []), ...expressionTokens(rules.partitionBy ?? "").map(({ name }) => name)];
  const knownAs = names.filter(
    (name) => lists(exclude, name) || lists(include, name) || Object.hasOwn(types, name) || placing.includes(name),
  );
  const out = { knownAs, excluded: true } as const;

  if (names.some((name) => lists(exclude, name))) return out;
  if (include && !(unlistedAs ? [unlistedAs] : names).some((name) => lists(include, name))) {
    if (!lists(include, column.name)) return { knownAs: [], excluded: true, unlistedAs: column.name };
    const doubt = `column ${unlistedAs} was kept out by \`include\`, and is now named ${column.name}; add ${unlistedAs} to \`include\` or to \`exclude\``;
    return { knownAs: [], excluded: true, unlistedAs, doubt };
  }
  if (column.unpublished) return out;
  const meant = unmatchedExclusions.find((name) => isNearMiss(name, column.name));
  if (meant) return { ...out, doubt: `\`exclude\` names ${meant}, and the table has only ${column.name}` };
  const typed = names.findLast((name) => Object.hasOwn(types, name));
  return { knownAs, typeOverride: typed && types[typed] };
}

/** The names in a list that no column has, or had while the settings named it. Patterns are not counted. */
export const namesOfNoColumn = (listed: string[], known: ReadonlySet<string>): string[] =>
  listed.filter((name) => !name.includes("*") && !known.has(name));

export function unmatchedNames(rules: TableRules, columns: SourceColumn[]): SourceTable["unmatched"] {
  const known = new Set(columns.flatMap((column) => [column.name, ...column.knownAs]));
  return {
    exclude: namesOfNoColumn(rules.exclude, known),
    include: namesOfNoColumn(rules.include ?? [], known),
    types: namesOfNoColumn(Object.keys(rules.types), known),
  };
}

export const withheldAttnums = ({ columns }: SourceTable): number[] =>
  columns.flatMap(({ attnum, excluded }) => (excluded ? [attnum] : []));
