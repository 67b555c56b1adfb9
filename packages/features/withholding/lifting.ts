// A settings file that lacks an exclusion is more often an old file, or the wrong one, than a decision. So only `setup`
// and a deploy may let in what the pipe has been withholding. This works out what new settings would let in.

import type { SourceColumn, SourceTable } from "../../engine/catalog/catalog.ts";
import { isNearMiss, Overrides, seemsMeantFor } from "../../settings/overrides.ts";
import type { Settings } from "../../settings/schema.ts";
import { isNegated, matcher, parseTableName, qualified } from "../../settings/table-names.ts";
import { borrowedLevel, highestLevel, LEVEL, levelOf } from "./policy.ts";

type Selection = Pick<Settings, "tables" | "overrides">;

/** A pattern stands for itself: another one covers it if it matches its text, stars and all. */
function liftedColumns(before: Selection, after: Selection): string[] {
  const was = new Overrides(before.overrides);
  const now = new Overrides(after.overrides);
  const entries = [before, after].flatMap(({ overrides }) => Object.entries(overrides));
  const tables = new Map(entries.map(([key]) => [qualified(parseTableName(key)), parseTableName(key)]));
  return [...tables].flatMap(([text, table]) => {
    const respelled = Object.keys(after.overrides)
      .map(parseTableName)
      .filter((other) => seemsMeantFor(text.replace(/^public\./, ""), other));
    const old = was.rulesFor(table);
    const rules = now.rulesFor(table, respelled);
    const names = new Set([...old.exclude, ...(old.hash ?? []), ...(rules.include ?? ["*"])]);
    // Correcting the spelling of a name lifts nothing: the column that nearly had it was kept out, and stays out.
    const spellingsOf = (name: string): string[] => [
      name,
      ...[...rules.exclude, ...(rules.hash ?? [])].filter((other) => isNearMiss(name, other)),
    ];
    return [...names]
      .filter((name) => levelOf(old, name) > highestLevel(rules, spellingsOf(name)))
      .map((name) => (name === "*" ? `the unlisted columns of ${text}` : `column ${name} of ${text}`));
  });
}

function liftedTables(before: Selection, after: Selection): string[] {
  const exceptionsOf = ({ tables }: Selection): string[] =>
    tables.filter(isNegated).map((entry) => entry.trim().slice(1));
  const staysOut = (entry: string): boolean =>
    exceptionsOf(after).some((other) => matcher(other)(parseTableName(entry)) || isNearMiss(entry, other));
  return exceptionsOf(before).flatMap((entry) => (staysOut(entry) ? [] : `table ${qualified(parseTableName(entry))}`));
}

const levelNow = ({ excluded, hashedWith }: SourceColumn): number =>
  excluded ? LEVEL.excluded : hashedWith ? LEVEL.hashed : LEVEL.plain;

/** The columns that the catalog shows to be withheld, and that `after` has no rule for, or a weaker one. */
function liftedNow(entries: SourceTable[], after: Selection): string[] {
  const overrides = new Overrides(after.overrides);
  return entries.flatMap((table) => {
    if (table.absent || table.doubt) return [];
    const rules = overrides.rulesFor(table, table.formerNames);
    const levelAfter = ({ name, knownAs, borrowed, unlistedAs = name }: SourceColumn): number =>
      Math.max(
        borrowed && !rules.include ? borrowedLevel(borrowed, overrides) : LEVEL.plain,
        highestLevel(rules, [...knownAs, unlistedAs]),
      );
    return table.columns
      .filter((column) => !column.unpublished && levelNow(column) > levelAfter(column))
      .map(({ name }) => `column ${name} of ${qualified(table)}`);
  });
}

/**
 * In words, what the pipe withholds and `after` does not. The rules are compared, so that one for a column that is yet to
 * come counts too. The catalog has the last word, and the only one if the pipe's settings are not known.
 */
export function liftedBy(before: Selection | undefined, after: Selection, entries: SourceTable[]): string[] {
  const byRules = before ? [...liftedColumns(before, after), ...liftedTables(before, after)] : [];
  return [...new Set([...byRules, ...liftedNow(entries, after)])];
}
