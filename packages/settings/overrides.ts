import { isDeepStrictEqual } from "node:util";
import * as z from "zod/mini";
import { strings } from "../common/stored.ts";
import type { Override, Settings } from "./schema.ts";
import { fillName, isPattern, matcher, parseTableName, qualified, type TableName } from "./table-names.ts";

/** All that `overrides` says about one table. */
export const tableRules = z.object({
  target: z.optional(z.string()),
  /** Unset if it is in none. */
  unions: z.optional(strings),
  exclude: strings,
  include: z.optional(strings),
  hash: z.optional(strings),
  types: z.record(z.string(), z.string()),
  orderBy: z.optional(strings),
  partitionBy: z.optional(z.string()),
  droppedPartitions: z.optional(z.enum(["keep", "delete"])),
  history: z.optional(z.boolean()),
  /** Set if two entries of equal rank disagree. */
  conflict: z.optional(z.string()),
});
export type TableRules = z.infer<typeof tableRules>;

interface Entry {
  key: string;
  override: Override;
  /** The lower wins. */
  rank: number;
}

export const withholdsColumns = ({ exclude, include, hash }: Override): boolean =>
  Boolean(exclude?.length || include || hash?.length);

export const hashesColumns = ({ overrides }: Pick<Settings, "overrides">): boolean =>
  Object.values(overrides).some(({ hash }) => hash?.length);

export const hasColumnRules = (rules: TableRules): boolean =>
  withholdsColumns(rules) || Object.keys(rules.types).length > 0 || rules.history === true;

/** Names that differ only by case or separators, such as password_hash and passwordHash, are easily mixed up. */
export function isNearMiss(a: string, b: string): boolean {
  const bare = (name: string): string =>
    name
      .normalize("NFKC")
      .toLowerCase()
      .replace(/[\s_"'`-]/g, "");
  return a !== b && bare(a) === bare(b);
}

/** The `overrides` setting. A key is a table's name, in any spelling, or a pattern. */
export class Overrides {
  readonly #byName: Map<string, [string, Override][]>;
  readonly #patterns: { key: string; override: Override; matches: (table: TableName) => boolean }[];

  constructor(overrides: Settings["overrides"]) {
    const all = Object.entries(overrides);
    this.#byName = Map.groupBy(
      all.filter(([key]) => !isPattern(key)),
      ([key]) => qualified(parseTableName(key)),
    );
    this.#patterns = all
      .filter(([key]) => isPattern(key))
      .map(([key, override]) => ({ key, override, matches: matcher(key) }));
  }

  /**
   * Every matching entry applies. Exclusions, hashes and unions add up; otherwise a full name beats a pattern. The
   * entries for a table's former names still say what happens to its columns, and rank last.
   */
  rulesFor(table: TableName, formerNames: TableName[] = []): TableRules {
    const current = this.#entries(table, 0);
    const all = [...current, ...formerNames.flatMap((name, age) => this.#entries(name, 2 * (age + 1)))];
    let conflict: string | undefined;
    const choose = <T>(
      entries: Entry[],
      what: string,
      read: (override: Override) => T | undefined,
      safe?: T,
    ): T | undefined => {
      const [best, ...others] = entries.filter(({ override }) => read(override) !== undefined);
      const value = best && read(best.override);
      const rival = others.find(
        ({ rank, override }) => rank === best?.rank && !isDeepStrictEqual(read(override), value),
      );
      if (!rival) return value;
      conflict ??= `the overrides "${best?.key}" and "${rival.key}" disagree about ${what}`;
      return safe ?? value;
    };
    const typed = new Set(all.flatMap(({ override }) => Object.keys(override.types ?? {})));
    const typeOf = (name: string): string | undefined =>
      choose(all, `the type of ${name}`, ({ types = {} }) => (Object.hasOwn(types, name) ? types[name] : undefined));
    const hash = [...new Set(all.flatMap(({ override }) => override.hash ?? []))];
    const unions = new Set(current.flatMap(({ override: { union } }) => (union ? fillName(union, table) : [])));
    const rules = {
      target: choose(current, "target", ({ target }) => target && fillName(target, table)),
      ...(unions.size > 0 && { unions: [...unions] }),
      exclude: [...new Set(all.flatMap(({ override }) => override.exclude ?? []))],
      include: choose(all, "include", ({ include }) => include?.toSorted(), []),
      ...(hash.length > 0 && { hash }),
      types: Object.fromEntries([...typed].map((name) => [name, typeOf(name) as string])),
      orderBy: choose(current, "orderBy", ({ orderBy }) => orderBy),
      partitionBy: choose(current, "partitionBy", ({ partitionBy }) => partitionBy),
      droppedPartitions: choose(current, "droppedPartitions", ({ droppedPartitions }) => droppedPartitions, "keep"),
      history: choose(all, "history", ({ history }) => history, true),
    };
    return { ...rules, conflict };
  }

  /** The keys that match none of the tables. */
  unused(tables: TableName[]): string[] {
    const names = new Set(tables.map(qualified));
    return [
      ...[...this.#byName].flatMap(([name, entries]) => (names.has(name) ? [] : entries.map(([key]) => key))),
      ...this.#patterns.flatMap(({ key, matches }) => (tables.some(matches) ? [] : [key])),
    ];
  }

  #entries(table: TableName, rank: number): Entry[] {
    return [
      ...(this.#byName.get(qualified(table)) ?? []).map(([key, override]) => ({ key, override, rank })),
      ...this.#patterns
        .filter(({ matches }) => matches(table))
        .map(({ key, override }) => ({ key, override, rank: rank + 1 })),
    ];
  }
}

/** Whether the settings ask for a union of this name, whatever tables there are. */
export const namesUnion = (overrides: Settings["overrides"], name: string): boolean =>
  Object.entries(overrides).some(([key, { union }]) => union && fillName(union, parseTableName(key)) === name);

/** Whether a key that matches no table was likely meant for this one: it lacks the schema, or nearly has its name. */
export function seemsMeantFor(key: string, table: TableName): boolean {
  const { schema, name } = parseTableName(key);
  const alike = (a: string, b: string): boolean => a === b || isNearMiss(a, b);
  return alike(name, table.name) && (!key.includes(".") || alike(schema, table.schema));
}

export interface ExpressionToken {
  /** A "stray" is something that no `partitionBy` may hold, such as a comment or a semicolon. */
  kind: "column" | "other" | "stray";
  text: string;
  /** A column's name, without quotes. */
  name?: string;
}

/** A function name, a column name (plain or quoted), a number, simple string or operator, or anything else. */
const TOKEN =
  /[A-Za-z_]\w*\s*\(|([\p{L}_][\p{L}\w]*)|`([^`\\]+)`|"([^"\\]+)"|\d+|'[\w /:+-]*'|[\s(),+%]|[*/-](?![*/-])|(.)/gsu;

/** Splits a `partitionBy` expression. Joined, the tokens give it back. */
export const expressionTokens = (expression: string): ExpressionToken[] =>
  [...expression.matchAll(TOKEN)].map(([text, plain, ticked, quoted, stray]) => {
    const name = plain ?? ticked ?? quoted;
    return name ? { kind: "column", text, name } : { kind: stray ? "stray" : "other", text };
  });
