import { isDeepStrictEqual } from "node:util";
import { hasKey, type SourceTable } from "../catalog/catalog.ts";
import type { ColumnPolicy } from "../catalog/observe-table.ts";
import { because, type Reason } from "../catalog/reasons.ts";
import {
  keyColumns,
  type Layout,
  type LayoutColumn,
  type Need,
  NULL_ARRAY,
  placeColumns,
  sharedColumns,
  sortColumns,
  storedColumns,
} from "./layout.ts";
import type { TypeRules } from "./wanted-layout.ts";
import { describeWidening, meetNeeds } from "./widening.ts";

export type Alteration =
  | { kind: "add"; column: LayoutColumn }
  | { kind: "modify"; column: LayoutColumn }
  | { kind: "remove"; name: string }
  | { kind: "rename"; from: string; to: string };

/** The literal is for the column once its `needs` are met. `unfit` says that it is not exact even then. */
export type ConvertedDefault = { literal: string; unfit: boolean; needs?: Need[] } | { omitted: string };

export interface AlterPlan {
  layout: Layout;
  /** In order. The alterations of one step touch different columns and go in one statement. */
  steps: Alteration[][];
  /** What changed, in words. */
  changes: string[];
  /** Why the rows must be copied again, if they must. */
  refresh: Reason[];
}

/**
 * Why the table cannot be altered into `wanted`. ClickHouse fixes the order of rows when it creates a table. And a
 * column whose values may not convert is refilled in a new table, so that readers keep the old values meanwhile.
 */
export function whyRebuild(current: Layout, wanted: Layout, types: TypeRules): Reason | undefined {
  const differ = (columnsOf: (layout: Layout) => LayoutColumn[]): boolean => {
    const [was, now] = [current, wanted].map((layout) =>
      columnsOf(layout).map(({ attnum, name, target, hashedWith }) => [attnum, name, target, hashedWith]),
    );
    return !isDeepStrictEqual(was, now);
  };
  if (hasKey(current) !== hasKey(wanted)) return because(hasKey(wanted) ? "key-gained" : "key-lost");
  if (differ(keyColumns)) return because("key-changed");
  if (differ(sortColumns)) return because("order-changed", "orderBy");
  if (current.partitionBy !== wanted.partitionBy || differ(placeColumns))
    return because("order-changed", "partitionBy");
  if (current.metadataPrefix !== wanted.metadataPrefix) return because("prefix-changed");
  const before = sharedColumns(current.columns, wanted.columns);
  const relaxed = placeColumns(wanted).find(({ attnum, nullable }) => nullable && !before.get(attnum)?.nullable);
  if (relaxed) return because("order-nullable", relaxed.name);
  const retyped = wanted.columns.find((column) => !types.widens(before.get(column.attnum) ?? column, column));
  return retyped && because("column-retyped", retyped.name);
}

/** The name that a column has, or last had, in Postgres. */
export const sourceNameOf = ({ name, dropped }: LayoutColumn): string =>
  dropped ? name.replace(/(__dropped_\d+)+$/, "") : name;

/**
 * The columns of `current` that Postgres has dropped and that are not withheld, out of the way of any column that has
 * taken their name.
 */
export function columnsLeftBehind(
  current: Layout,
  wanted: Layout,
  table: SourceTable,
  policy: ColumnPolicy,
): LayoutColumn[] {
  const present = new Set(table.columns.map((column) => column.attnum));
  const taken = new Set(wanted.columns.map((column) => column.name));
  const used = taken.union(new Set(current.columns.map((column) => column.name)));
  // Once columns have been matched by name, an attnum may come up a second time.
  const setAside = (name: string, attnum: number): string =>
    used.has(name) ? setAside(`${name}__dropped_${attnum}`, attnum) : name;
  return current.columns
    .filter((column) => !present.has(column.attnum))
    .filter((column) => !policy.keepsOut(table.rules, sourceNameOf(column), column.hashedWith !== undefined))
    .map((column) => {
      const name = taken.has(column.name) ? setAside(column.name, column.attnum) : column.name;
      return { ...column, name, dropped: true, nullable: true };
    });
}

/** Postgres converts within each of these groups without a rewrite, and the values print as before. */
const ALIKE = [
  ["text", "varchar", "bpchar"],
  ["bit", "varbit"],
];

/** The OIDs of text and varchar. Of a hashed column's type, the layout has only the OID. */
const TEXT_TYPES = [25, 1043];

function printsAlike(was: LayoutColumn, now: LayoutColumn): boolean {
  const bases = [was.source.base, now.source.base];
  if (was.typeOid === now.typeOid) return true;
  if (now.hashedWith) return [was, now].every(({ typeOid }) => TEXT_TYPES.includes(typeOid));
  // Nothing is known about how two types of an extension or of the user print.
  if (was.source.delimiter !== now.source.delimiter || bases.includes("other") || bases.includes("vector"))
    return false;
  if (bases.every((base) => base.startsWith("timestamp")))
    return bases[0] === bases[1] || now.target.includes("DateTime");
  return bases[0] === bases[1] || ALIKE.some((group) => bases.every((base) => group.includes(base)));
}

/** One rename per step, by way of a spare name where two columns trade names. */
function renameSteps(renames: Map<string, string>): Alteration[][] {
  const steps: Alteration[][] = [];
  while (renames.size > 0) {
    const [from, to] = [...renames].find(([, name]) => !renames.has(name)) ?? ([...renames][0] as [string, string]);
    const spare = renames.has(to) ? `${from}__renaming` : undefined;
    renames.delete(from);
    if (spare) renames.set(spare, to);
    steps.push([{ kind: "rename", from, to: spare ?? to }]);
  }
  return steps;
}

type Findings = Pick<AlterPlan, "changes" | "refresh">;

function added(
  column: LayoutColumn,
  table: SourceTable,
  converted: ConvertedDefault | undefined,
  plan: Findings,
): LayoutColumn {
  const missing = table.columns.find((source) => source.attnum === column.attnum)?.missingValue;
  if (missing?.kind === "stored" && converted && "literal" in converted) {
    plan.changes.push(`column ${column.name} added, with its default`);
    const { text } = missing;
    const { literal, unfit, needs } = converted;
    return { ...column, missingValue: { text, literal }, missingExact: unfit ? text : undefined, needs };
  }
  const omitted = converted && "omitted" in converted ? converted.omitted : undefined;
  plan.changes.push(`column ${column.name} added${omitted ? `; its default was omitted: ${omitted}` : ""}`);
  if (omitted) plan.refresh.push(because("default-omitted", column.name, omitted));
  else if (missing?.kind !== "null") plan.refresh.push(because("default-unknown", column.name));
  else if (column.nullable && column.target.startsWith("Array"))
    return { ...column, missingExact: NULL_ARRAY, needs: ["text"] };
  return column;
}

/** The ALTERs that take a table from one layout to the other. Columns are matched by attnum. */
export function stepsBetween(current: Layout, next: Layout): Alteration[][] {
  const remaining = new Map(storedColumns(current).map((column) => [column.attnum, column]));
  const shared = sharedColumns(storedColumns(current), storedColumns(next));
  const updates: Alteration[] = [];
  const renames = new Map<string, string>();
  for (const column of storedColumns(next)) {
    const was = shared.get(column.attnum);
    if (was) remaining.delete(column.attnum);
    if (!was) updates.push({ kind: "add", column });
    else if (was.target !== column.target || was.nullable !== column.nullable) updates.push({ kind: "modify", column });
    if (was && was.name !== column.name) renames.set(was.name, column.name);
  }
  const removals = [...remaining.values()].map(({ name }): Alteration => ({ kind: "remove", name }));
  return [removals, ...renameSteps(renames), updates].filter((step) => step.length > 0);
}

/** It is removed and added again, so that its old values go at once. Rows hold NULL in it until they are copied. */
function rehashed(was: LayoutColumn, now: LayoutColumn, plan: Findings): LayoutColumn {
  const how = !now.hashedWith ? "is no longer hashed" : was.hashedWith ? "has a new hash key" : "is now hashed";
  plan.changes.push(`column ${now.name} ${how}, and its earlier values were removed`);
  plan.refresh.push(because("hashing-changed", now.name));
  return { ...now, nullable: true };
}

function altered(was: LayoutColumn, now: LayoutColumn, plan: Findings): LayoutColumn {
  if (was.hashedWith !== now.hashedWith) return rehashed(was, now, plan);
  const { missingValue, missingExact } = was;
  const column = { ...now, nullable: now.nullable || was.nullable, missingValue, missingExact };
  const retyped = was.target !== now.target;
  if (was.name !== now.name) plan.changes.push(`column ${was.name} renamed to ${now.name}`);
  if (now.dropped && !was.dropped)
    plan.changes.push(`column ${was.name} dropped in Postgres; later rows hold NULL in it`);
  else if (column.nullable !== was.nullable) plan.changes.push(`column ${now.name} now allows NULL`);
  if (retyped || was.typeOid !== now.typeOid)
    plan.changes.push(`column ${now.name} changed type; it is ${now.target} in ClickHouse`);
  // Values that did not fit the old type may fit the new one, or print otherwise.
  const hadUnfit = was.exact !== undefined && (retyped || was.source.base !== now.source.base);
  if (!printsAlike(was, now) || hadUnfit) plan.refresh.push(because("column-retyped", now.name));
  return column;
}

/**
 * Diffs two layouts by attnum, for a table that needs no rebuild. `defaults` holds the converted default of each new
 * column that has one.
 */
export function planAlter(
  current: Layout,
  wanted: Layout,
  table: SourceTable,
  defaults: ReadonlyMap<number, ConvertedDefault>,
  policy: ColumnPolicy,
): AlterPlan {
  const plan: Findings = { changes: [], refresh: [] };
  const before = new Map(current.columns.map((column) => [column.attnum, column]));
  const columns = [...wanted.columns, ...columnsLeftBehind(current, wanted, table, policy)]
    .sort((a, b) => a.attnum - b.attnum)
    .map((now) => {
      const was = before.get(now.attnum);
      return was ? altered(was, now, plan) : added(now, table, defaults.get(now.attnum), plan);
    });
  const layout = meetNeeds({ ...wanted, columns });
  plan.changes.push(...layout.columns.flatMap((now, place) => describeWidening(columns[place] as LayoutColumn, now)));
  const kept = new Set(columns.map(({ attnum }) => attnum));
  for (const { attnum, name } of current.columns)
    if (!kept.has(attnum)) plan.changes.push(`column ${name} is excluded, and was removed`);
  return { ...plan, layout, steps: stepsBetween(current, layout) };
}

/**
 * The columns that are Decimals of another size than their Postgres type gets, for no override, and that only a rebuild
 * can resize. They hold their values all the same, so the table can stream on until its refresh starts.
 */
export function resizedLater(current: Layout, wanted: Layout, table: SourceTable, types: TypeRules): LayoutColumn[] {
  const overridden = new Set(table.columns.flatMap(({ attnum, typeOverride }) => (typeOverride ? attnum : [])));
  const after = new Map(wanted.columns.map((column) => [column.attnum, column]));
  return current.columns.filter((was) => {
    const now = after.get(was.attnum);
    if (!now || now.target === was.target || overridden.has(was.attnum)) return false;
    const isResized = isDeepStrictEqual(was.source, now.source) && was.target.includes("Decimal");
    return isResized && (!types.widens(was, now) || placeColumns(current).includes(was));
  });
}
