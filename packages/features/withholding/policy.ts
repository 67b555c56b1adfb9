// What `exclude`, `include` and `hash` mean for each column. In doubt, a column stays out and its table waits.

import {
  type BorrowedRule,
  type ColumnSnapshot,
  type SourceTable,
  type SourceTableSummary,
  type TableSnapshot,
  withheldAttnums,
} from "../../engine/catalog/catalog.ts";

import { type ColumnPast, isTwin, type Original } from "../../engine/catalog/lineage.ts";
import type { ColumnPolicy, PolicyDecision } from "../../engine/catalog/observe-table.ts";
import type { Feature } from "../../engine/extensions.ts";
import { type Alteration, sourceNameOf } from "../../engine/table/alter-plan.ts";
import type { Draft } from "../../engine/table/hooks.ts";
import { placeColumns, storedColumns } from "../../engine/table/layout.ts";
import { queueAlters } from "../../engine/table/lifecycle/follow-source.ts";

import { isNearMiss, type Overrides, type TableRules, withholdsColumns } from "../../settings/overrides.ts";
import { isPattern, matchesName, parseTableName, qualified, type TableName } from "../../settings/table-names.ts";
import { checkHashing } from "./hashing.ts";

type Withholding = Pick<TableRules, "exclude" | "include" | "hash">;

const lists = (patterns: string[] | undefined, name: string): boolean =>
  patterns?.some((pattern) => matchesName(pattern, name)) ?? false;

/** How much of a column is withheld. Where several rules apply, the highest wins. */
export const LEVEL = { plain: 0, hashed: 1, excluded: 2 };

/** For a column with no past. */
export function levelOf({ exclude, include, hash }: Withholding, name: string): number {
  if (lists(exclude, name) || (include !== undefined && !lists(include, name))) return LEVEL.excluded;
  return lists(hash, name) ? LEVEL.hashed : LEVEL.plain;
}

export const highestLevel = (rules: Withholding, names: string[]): number =>
  Math.max(LEVEL.plain, ...names.map((name) => levelOf(rules, name)));

/** Text that was stored before it was to be hashed cannot be hashed afterwards, as the key never goes to ClickHouse. */
const keepsOut = (rules: Withholding, name: string, isHashed: boolean): boolean =>
  levelOf(rules, name) > (isHashed ? LEVEL.hashed : LEVEL.plain);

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
  { exclude, include, hash }: Withholding,
  unmatched: Record<"exclude" | "hash", string[]>,
): PolicyDecision & { doubt?: string } {
  const unlistedAs = pasts.find((past) => past.unlistedAs)?.unlistedAs;
  const names = [...new Set([...pasts.flatMap((past) => past.knownAs), unlistedAs ?? column.name, column.name])];
  const knownAs = names.filter((name) => lists(exclude, name) || lists(include, name) || lists(hash, name));
  const out = { knownAs, excluded: true } as const;

  if (names.some((name) => lists(exclude, name))) return out;
  if (include && !(unlistedAs ? [unlistedAs] : names).some((name) => lists(include, name))) {
    if (!lists(include, column.name)) return { knownAs: [], excluded: true, unlistedAs: column.name };
    const doubt = `column ${unlistedAs} was kept out by \`include\`, and is now named ${column.name}; add ${unlistedAs} to \`include\` or to \`exclude\``;
    return { knownAs: [], excluded: true, unlistedAs, doubt };
  }
  if (column.unpublished) return out;
  const hashed = names.some((name) => lists(hash, name));
  for (const setting of hashed ? (["exclude"] as const) : (["exclude", "hash"] as const)) {
    const meant = unmatched[setting].find((name) => isNearMiss(name, column.name));
    if (meant) return { ...out, doubt: `\`${setting}\` names ${meant}, and the table has only ${column.name}` };
  }
  return { knownAs, hashed };
}

/** An entry in `overrides` that seems meant for the table applies to it already, so that nothing leaks while it waits. */
function rulesOf(
  table: TableSnapshot,
  formerNames: TableName[],
  overrides: Overrides,
): { rules: TableRules; doubt?: string } {
  const rules = overrides.rulesFor(table, formerNames);
  const wouldLeak = (name: TableName): boolean =>
    table.columns.some((column) => levelOf(overrides.rulesFor(name), column.name) > levelOf(rules, column.name));
  const meant = table.misnamedAs.find(wouldLeak);
  if (!meant) return { rules };
  return {
    rules: overrides.rulesFor(table, [...formerNames, meant]),
    doubt: `\`overrides\` withholds columns of ${qualified(meant)}, and there is no such table; is this one meant?`,
  };
}

/** Under the settings of now. */
export const borrowedLevel = (
  { tables: [table, ...formerNames], names }: BorrowedRule,
  overrides: Overrides,
): number => (table ? highestLevel(overrides.rulesFor(table, formerNames), names) : LEVEL.plain);

/** A rule that withholds a column of a table by its name, for any twin of that table. */
interface Lent {
  original: Original;
  column: string;
  rule: BorrowedRule;
  level: number;
}

const listedIn = ({ exclude, hash = [] }: Withholding): string[] => [...exclude, ...hash];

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
  return [...table.columns.map(namesOf), ...Object.values(knownAs), ...listedIn(rules).map((name) => [name])].flatMap(
    (all) => {
      const names = all.filter((name) => levelOf(rules, name) > LEVEL.plain && !key.has(name));
      const level = highestLevel(rules, names);
      return names.length > 0 ? all.map((column) => ({ original, column, rule: { tables, names }, level })) : [];
    },
  );
}

/** Of a table that the settings name and Postgres lacks, only the name is left to go by. */
function rulesOfGone(tables: TableSnapshot[], overrides: Overrides): Lent[] {
  const gone = overrides.unused(tables).flatMap((key) => (isPattern(key) ? [] : parseTableName(key)));
  return gone.flatMap((original) => {
    const rules = overrides.rulesFor(original);
    return listedIn(rules).map((column) => ({
      original,
      column,
      rule: { tables: [original], names: [column] },
      level: levelOf(rules, column),
    }));
  });
}

/** Tenants' tables have the same names and columns, and so the same twins. Two of a kind stay, as none is its own twin. */
function withoutRepeats(lent: Lent[]): Lent[] {
  const kindOf = ({ original, column, level }: Lent): string =>
    JSON.stringify([column, level, original.name, original.columns?.map(({ name }) => name)]);
  const kept = [...Map.groupBy(lent, kindOf).values()].flatMap((alike) => [
    alike[0],
    alike.find(({ original }) => original !== alike[0]?.original),
  ]);
  const wanted = new Set(kept);
  return lent.filter((each) => wanted.has(each));
}

/** A migration often makes a twin of a table and fills it, before anyone thinks of the settings. */
function borrowRules(
  tables: TableSnapshot[],
  known: ReadonlyMap<number, SourceTableSummary>,
  overrides: Overrides,
): TableSnapshot[] {
  const lent = withoutRepeats([
    ...tables.flatMap((table) => rulesLentBy(table, known.get(table.oid), overrides)),
    ...rulesOfGone(tables, overrides),
  ]);
  const [hashes, exclusions] = [LEVEL.hashed, LEVEL.excluded].map((wanted) =>
    Map.groupBy(
      lent.filter(({ level }) => level === wanted),
      ({ column }) => column,
    ),
  );
  return tables.map((table) => {
    const borrowed = table.columns.flatMap(({ name }): [string, BorrowedRule][] => {
      const found = [exclusions?.get(name), hashes?.get(name)]
        .filter((all) => all?.[0] && all[0].level > levelOf(overrides.rulesFor(table), name))
        .map((all) => all?.find(({ original }) => isTwin(table, original)))
        .find(Boolean);
      return found ? [[name, found.rule]] : [];
    });
    return borrowed.length > 0 ? { ...table, borrowed } : table;
  });
}

export const withholdingPolicy: ColumnPolicy = {
  keepsOut,
  compare: borrowRules,
  decide(table, { overrides, formerNames, pastsOf }) {
    const { rules, doubt } = rulesOf(table, formerNames, overrides);
    const known = table.columns.flatMap((column) => [column.name, ...pastsOf(column).flatMap((past) => past.knownAs)]);
    const unmatched = {
      exclude: namesOfNoColumn(rules.exclude, new Set(known)),
      hash: namesOfNoColumn(rules.hash ?? [], new Set(known)),
    };
    const decisions = table.columns.map((column): ReturnType<typeof decideColumn> => {
      const decision = decideColumn(column, pastsOf(column), rules, unmatched);
      // A rule that was borrowed once still holds when the other table has gone, or the column has another name.
      const offered = (table.borrowed ?? []).flatMap(([name, rule]) => (name === column.name ? rule : []));
      if (decision.excluded || rules.include) return decision;
      const all = [...pastsOf(column).flatMap((past) => past.borrowed ?? []), ...offered];
      const [excluding, hashing] = [LEVEL.excluded, LEVEL.hashed].map((level) =>
        all.find((rule) => borrowedLevel(rule, overrides) === level),
      );
      if (excluding) return { ...decision, excluded: true, borrowed: excluding };
      return hashing && !decision.hashed ? { ...decision, hashed: true, borrowed: hashing } : decision;
    });
    return {
      rules,
      columns: decisions.map(({ doubt: _doubt, ...decision }) => decision),
      doubt: doubt ?? decisions.find((decision) => decision.doubt)?.doubt,
    };
  },
};

/** `status` lists the table's past DDL, in which a default is the value of all the rows that are older than its column. */
function forgetDefaults(draft: Draft): void {
  const hasDefault = (sql: string): boolean => sql.startsWith("ALTER ") && sql.includes(" DEFAULT ");
  draft.set({ log: draft.table.log.map((entry) => ({ ...entry, ddl: entry.ddl.filter((sql) => !hasDefault(sql)) })) });
}

function withholdsMore({ table }: Draft, source: SourceTable): boolean {
  const withheld = new Set(withheldAttnums(source));
  return table.target?.layout.columns.some(({ attnum, hashedWith }) => !hashedWith && withheld.has(attnum)) ?? false;
}

/** For a ClickHouse table that is not altered to follow its source. `exclude` and `hash` reach it all the same, by name. */
function removeWithheld(draft: Draft, { exclude, hash }: TableRules): void {
  const layout = draft.table.target?.layout;
  if (!layout) return;
  // A column that orders the table goes with the rebuild. With none to come, ClickHouse's refusal tells the user.
  const waits = draft.table.stopped ? [] : placeColumns(layout);
  const excluded = layout.columns.filter(
    (column) =>
      !waits.includes(column) && keepsOut({ exclude, hash }, sourceNameOf(column), column.hashedWith !== undefined),
  );
  const removals = storedColumns({ columns: excluded }).map(({ name }): Alteration => ({ kind: "remove", name }));
  if (removals.length === 0 || draft.context.dialect.whyUnalterable(layout, removals)) return;
  forgetDefaults(draft);
  queueAlters(draft, {
    layout: { ...layout, columns: layout.columns.filter((column) => !excluded.includes(column)) },
    steps: [removals],
    changes: excluded.map(({ name }) => `column ${name} is withheld, and was removed`),
  });
}

export const withholding: Feature = {
  following(draft, source) {
    if (withholdsMore(draft, source)) forgetDefaults(draft);
  },
  unfollowed: removeWithheld,
  checkSource: checkHashing,
  sourceNotes({ rules, columns }) {
    const known = new Set(columns.flatMap((column) => [column.name, ...column.knownAs]));
    const unmatched = (["exclude", "include", "hash"] as const).flatMap((setting) =>
      namesOfNoColumn(rules[setting] ?? [], known).map(
        (name) => `\`${setting}\` names ${name}, and the table has no such column`,
      ),
    );
    const borrowed = columns.flatMap(({ name, borrowed, excluded }) => {
      const original = borrowed?.tables[0];
      return original
        ? `column ${name} is ${excluded ? "withheld, as it is from" : "hashed, as it is in"} ${qualified(original)}, which this table resembles; \`include\` lets it in`
        : [];
    });
    return [...unmatched, ...borrowed];
  },
};
