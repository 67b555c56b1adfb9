import type { Override } from "../settings/settings.ts";
import type { ColumnReading, SourceColumn, SourceTable, TableReading } from "./catalog.ts";

type Rules = Pick<SourceColumn, "knownAs" | "excluded" | "typeOverride">;

/**
 * The overrides name columns, but they follow attnums: a column keeps its rule through a rename of itself or of its
 * table, for as long as the settings keep the old name. An exclusion under either name wins.
 */
export function rulesFor(
  table: string,
  column: ColumnReading,
  knownAs: SourceColumn["knownAs"],
  overrides: Map<string, Override>,
): Rules {
  const names: [string, string][] = [...(knownAs ? [knownAs] : []), [table, column.name]];
  const excludedAs = names.find(([owner, name]) => overrides.get(owner)?.exclude?.includes(name));
  if (excludedAs) return { knownAs: excludedAs, excluded: true };
  for (const [owner, name] of names.toReversed()) {
    const types = overrides.get(owner)?.types ?? {};
    if (Object.hasOwn(types, name)) return { knownAs: [owner, name], typeOverride: types[name] };
  }
  return {};
}

/** By column name, what the overrides know an excluded column as. */
export type Inherited = Map<string, SourceColumn["knownAs"]>;

/**
 * A detached partition is a table of its own, which a pattern may select. It keeps its parent's exclusions.
 * Its attnums need not be the parent's, so they go by name: the one last seen, and the one that the parent has now.
 */
export function inheritedExclusions(before: SourceTable[], now: TableReading[]): (table: TableReading) => Inherited {
  const parents = new Map(
    before.flatMap((table) => (table.partitioned ? table.leaves.map((leaf) => [leaf.oid, table] as const) : [])),
  );
  return (table) => {
    const parent = table.leaves.map((leaf) => parents.get(leaf.oid)).find((found) => found && found.oid !== table.oid);
    const inherited: Inherited = new Map();
    for (const { attnum, name, knownAs } of parent?.columns.filter((column) => column.excluded) ?? []) {
      const current = now.find(({ oid }) => oid === parent?.oid)?.columns.find((column) => column.attnum === attnum);
      inherited.set(name, knownAs).set(current?.name ?? name, knownAs);
    }
    return inherited;
  };
}

export function unmatchedNames(override: Override | undefined, columns: SourceColumn[]): SourceTable["unmatched"] {
  const known = new Set(columns.flatMap((column) => [column.name, column.knownAs?.[1]]));
  const unknown = (names: string[] = []): string[] => names.filter((name) => !known.has(name));
  return { exclude: unknown(override?.exclude), types: unknown(Object.keys(override?.types ?? {})) };
}
