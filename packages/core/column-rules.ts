import type { ColumnReading, SourceColumn, SourceTable } from "./catalog.ts";
import type { Override } from "./settings.ts";

type Rules = Pick<SourceColumn, "knownAs" | "excluded" | "typeOverride">;

/**
 * The overrides name columns, but they follow attnums: a column keeps its rule through a rename of itself or of its
 * table, for as long as the settings keep the old name. An exclusion under either name wins.
 */
export function rulesFor(
  table: string,
  column: ColumnReading,
  before: SourceColumn | undefined,
  overrides: Map<string, Override>,
): Rules {
  const names: [string, string][] = [...(before?.knownAs ? [before.knownAs] : []), [table, column.name]];
  const excludedAs = names.find(([owner, name]) => overrides.get(owner)?.exclude?.includes(name));
  if (excludedAs) return { knownAs: excludedAs, excluded: true };
  for (const [owner, name] of names.toReversed()) {
    const types = overrides.get(owner)?.types ?? {};
    if (Object.hasOwn(types, name)) return { knownAs: [owner, name], typeOverride: types[name] };
  }
  return {};
}

export function unmatchedNames(override: Override | undefined, columns: SourceColumn[]): SourceTable["unmatched"] {
  const known = new Set(columns.flatMap((column) => [column.name, column.knownAs?.[1]]));
  const unknown = (names: string[] = []): string[] => names.filter((name) => !known.has(name));
  return { exclude: unknown(override?.exclude), types: unknown(Object.keys(override?.types ?? {})) };
}
