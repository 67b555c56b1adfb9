// What `exclude` and `include` mean for each column. In doubt, a column stays out and its table waits.

import type {
  BorrowedRule,
  ColumnDecision,
  ColumnSnapshot,
  SourceTableSummary,
  TableSnapshot,
} from "../../engine/catalog/catalog.ts";

import { type ColumnPast, isTwin, type Original } from "../../engine/catalog/lineage.ts";
import type { ColumnPolicy } from "../../engine/catalog/observe-table.ts";
import type { Feature } from "../../engine/extensions.ts";
import { type Alteration, sourceNameOf } from "../../engine/table/alter-plan.ts";
import type { Draft } from "../../engine/table/hooks.ts";
import { placeColumns, storedColumns } from "../../engine/table/layout.ts";
import { queueAlters } from "../../engine/table/lifecycle/follow-source.ts";

import { isNearMiss, type Overrides, type TableRules, withholdsColumns } from "../../settings/overrides.ts";
import { isPattern, matchesName, parseTableName, qualified, type TableName } from "../../settings/table-names.ts";

type Withholding = Pick<TableRules, "exclude" | "include">;

const lists = (patterns: string[] | undefined, name: string): boolean =>
  patterns?.some((pattern) => matchesName(pattern, name)) ?? false;

/** For a column with no past. */
export const withholds = ({ exclude, include }: Withholding, name: string): boolean =>
  lists(exclude, name) || (include !== undefined && !lists(include, name));

/** The names in a list that no column has, or had while the settings named it. Patterns are not counted. */
const namesOfNoColumn = (listed: string[], known: ReadonlySet<string>): string[] =>
  listed.filter((name) => !name.includes("*") && !known.has(name));

/**
 * The settings name columns, but their rules follow a column through renames, for as long as the settings keep the
 * old name. `doubt` is set if the column may have been meant to stay out.
 */
function decideColumn(
  column: ColumnSnapshot,
  pasts: ColumnPast[],
  { exclude, include }: Withholding,
  unmatchedExclusions: string[],
): ColumnDecision & { doubt?: string } {
  const unlistedAs = pasts.find((past) => past.unlistedAs)?.unlistedAs;
  const names = [...new Set([...pasts.flatMap((past) => past.knownAs), unlistedAs ?? column.name, column.name])];
  const knownAs = names.filter((name) => lists(exclude, name) || lists(include, name));
  const out = { knownAs, excluded: true } as const;

  if (names.some((name) => lists(exclude, name))) return out;
  if (include && !(unlistedAs ? [unlistedAs] : names).some((name) => lists(include, name))) {
    if (!lists(include, column.name)) return { knownAs: [], excluded: true, unlistedAs: column.name };
    const doubt = `column ${unlistedAs} was kept out by \`include\`, and is now named ${column.name}; add ${unlistedAs} to \`include\` or to \`exclude\``;
    return { knownAs: [], excluded: true, unlistedAs, doubt };
  }
  if (column.unpublished) return out;
  const meant = unmatchedExclusions.find((name) => isNearMiss(name, column.name));
  return meant ? { ...out, doubt: `\`exclude\` names ${meant}, and the table has only ${column.name}` } : { knownAs };
}

/** An entry in `overrides` that seems meant for the table applies to it already, so that nothing leaks while it waits. */
function rulesOf(
  table: TableSnapshot,
  formerNames: TableName[],
  overrides: Overrides,
): { rules: TableRules; doubt?: string } {
  const rules = overrides.rulesFor(table, formerNames);
  const wouldLeak = (name: TableName): boolean =>
    table.columns.some((column) => withholds(overrides.rulesFor(name), column.name) && !withholds(rules, column.name));
  const meant = table.misnamedAs.find(wouldLeak);
  if (!meant) return { rules };
  return {
    rules: overrides.rulesFor(table, [...formerNames, meant]),
    doubt: `\`overrides\` withholds columns of ${qualified(meant)}, and there is no such table; is this one meant?`,
  };
}

export const stillHolds = ({ tables: [table, ...formerNames], names }: BorrowedRule, overrides: Overrides): boolean =>
  table !== undefined && names.some((name) => withholds(overrides.rulesFor(table, formerNames), name));

/** A rule that keeps a column's name out of a table, for any twin of that table. */
interface Lent {
  original: Original;
  column: string;
  rule: BorrowedRule;
}

/** The names that a column has had count too, and those in the settings: a backup is often made just before a drop. */
function rulesLentBy(table: TableSnapshot, known: SourceTableSummary | undefined, overrides: Overrides): Lent[] {
  const { formerNames = [], knownAs = {} } = known?.excluded ?? {};
  const rules = overrides.rulesFor(table, formerNames);
  if (!withholdsColumns(rules)) return [];
  const namesOf = ({ attnum, name }: ColumnSnapshot): string[] => [...new Set([...(knownAs[attnum] ?? []), name])];
  const original = { ...table, columns: table.columns.filter((column) => namesOf(column).length === 1) };
  const tables = [{ schema: table.schema, name: table.name }, ...formerNames];
  // A key cannot be withheld, so such a rule pauses its own table and no other.
  const key = new Set(table.columns.flatMap(({ attnum, name }) => (table.key.includes(attnum) ? name : [])));
  return [...table.columns.map(namesOf), ...Object.values(knownAs), ...rules.exclude.map((name) => [name])].flatMap(
    (all) => {
      const names = all.filter((name) => withholds(rules, name) && !key.has(name));
      return names.length > 0 ? all.map((column) => ({ original, column, rule: { tables, names } })) : [];
    },
  );
}

/** Of a table that the settings name and Postgres lacks, only the name is left to go by. */
function rulesOfGone(tables: TableSnapshot[], overrides: Overrides): Lent[] {
  const gone = overrides.unused(tables).flatMap((key) => (isPattern(key) ? [] : parseTableName(key)));
  return gone.flatMap((original) =>
    overrides
      .rulesFor(original)
      .exclude.map((column) => ({ original, column, rule: { tables: [original], names: [column] } })),
  );
}

/** A migration often makes a twin of a table and fills it, before anyone thinks of the settings. */
function borrowRules(
  tables: TableSnapshot[],
  known: ReadonlyMap<number, SourceTableSummary>,
  overrides: Overrides,
): TableSnapshot[] {
  const lent = [
    ...tables.flatMap((table) => rulesLentBy(table, known.get(table.oid), overrides)),
    ...rulesOfGone(tables, overrides),
  ];
  const byColumn = Map.groupBy(lent, ({ column }) => column);
  return tables.map((table) => {
    const borrowed = table.columns.flatMap(({ name }): [string, BorrowedRule][] => {
      if (!byColumn.has(name) || withholds(overrides.rulesFor(table), name)) return [];
      const found = byColumn.get(name)?.find(({ original }) => isTwin(table, original));
      return found ? [[name, found.rule]] : [];
    });
    return borrowed.length > 0 ? { ...table, borrowed } : table;
  });
}

export const withholdingPolicy: ColumnPolicy = {
  keepsOut: withholds,
  compare: borrowRules,
  decide(table, { overrides, formerNames, pastsOf }) {
    const { rules, doubt } = rulesOf(table, formerNames, overrides);
    const known = table.columns.flatMap((column) => [column.name, ...pastsOf(column).flatMap((past) => past.knownAs)]);
    const unmatched = namesOfNoColumn(rules.exclude, new Set(known));
    const decisions = table.columns.map((column): ReturnType<typeof decideColumn> => {
      const decision = decideColumn(column, pastsOf(column), rules, unmatched);
      // A rule that was borrowed once still holds when the other table has gone, or the column has another name.
      const offered = (table.borrowed ?? []).flatMap(([name, rule]) => (name === column.name ? rule : []));
      const borrowed = [...pastsOf(column).flatMap((past) => past.borrowed ?? []), ...offered].find((rule) =>
        stillHolds(rule, overrides),
      );
      return decision.excluded || rules.include || !borrowed ? decision : { ...decision, excluded: true, borrowed };
    });
    return {
      rules,
      columns: decisions.map(({ knownAs, excluded, unlistedAs, borrowed }) => ({
        knownAs,
        excluded,
        unlistedAs,
        borrowed,
      })),
      doubt: doubt ?? decisions.find((decision) => decision.doubt)?.doubt,
    };
  },
};

/** For a ClickHouse table that is not altered to follow its source. An exclusion reaches it all the same, by name. */
function removeExcluded(draft: Draft, { exclude }: TableRules): void {
  const layout = draft.table.target?.layout;
  if (!layout) return;
  // A column that orders the table goes with the rebuild. With none to come, ClickHouse's refusal tells the user.
  const waits = draft.table.stopped ? [] : placeColumns(layout);
  const excluded = layout.columns.filter(
    (column) => !waits.includes(column) && withholds({ exclude }, sourceNameOf(column)),
  );
  const removals = storedColumns({ columns: excluded }).map(({ name }): Alteration => ({ kind: "remove", name }));
  if (removals.length === 0 || draft.context.dialect.whyUnalterable(layout, removals)) return;
  queueAlters(draft, {
    layout: { ...layout, columns: layout.columns.filter((column) => !excluded.includes(column)) },
    steps: [removals],
    changes: excluded.map(({ name }) => `column ${name} is excluded, and was removed`),
  });
}

export const withholding: Feature = {
  unfollowed: removeExcluded,
  sourceNotes({ rules, columns }) {
    const known = new Set(columns.flatMap((column) => [column.name, ...column.knownAs]));
    const unmatched = (["exclude", "include"] as const).flatMap((setting) =>
      namesOfNoColumn(rules[setting] ?? [], known).map(
        (name) => `\`${setting}\` names ${name}, and the table has no such column`,
      ),
    );
    const borrowed = columns.flatMap(({ name, borrowed }) => {
      const original = borrowed?.tables[0];
      return original
        ? `column ${name} is withheld, as it is from ${qualified(original)}, which this table resembles; \`include\` lets it in`
        : [];
    });
    return [...unmatched, ...borrowed];
  },
};
