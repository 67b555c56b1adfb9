// What a migration does to the unions, given all the tables on either side of it.

import { someNames } from "../../common/finding.ts";
import { describeOdds, type UnionColumn } from "../../features/unions/columns.ts";
import type { Union } from "../../features/unions/unions.ts";
import type { UnionPlan } from "./report.ts";

function columnChanges(was: UnionColumn | undefined, now: UnionColumn): string[] {
  const { name, type, lacking } = now;
  const blank = type.startsWith("Array") ? "empty" : "NULL";
  const gaps = lacking.length > 0 ? [`it is ${blank} for ${someNames(lacking)}`] : [];
  const odds = JSON.stringify(was?.odds) === JSON.stringify(now.odds) ? [] : describeOdds(now);
  if (!was) return [[`column ${name} added`, ...gaps].join("; "), ...odds];
  const before = new Set(was.lacking);
  const newlyLacking = lacking.filter((member) => !before.has(member));
  return [
    ...(was.type === type ? [] : [`column ${name} becomes ${type}`]),
    ...(newlyLacking.length > 0 ? [`column ${name} is ${blank} for ${someNames(newlyLacking)}`] : []),
    ...odds,
  ];
}

function changesOf(was: Union | undefined, now: Union | undefined): string[] {
  if (!now) return ["its last member leaves"];
  if (!was) return [`union created over ${someNames(now.members)}`, ...now.columns.flatMap(describeOdds)];
  const beyond = (one: Union, other: Union): string[] => [...new Set(one.members).difference(new Set(other.members))];
  const [joined, left] = [beyond(now, was), beyond(was, now)];
  const columnIn = ({ columns }: Union, name: string): UnionColumn | undefined =>
    columns.find((column) => column.name === name);
  return [
    ...(joined.length > 0 ? [`joined by ${someNames(joined)}`] : []),
    ...(left.length > 0 ? [`left by ${someNames(left)}`] : []),
    ...now.columns.flatMap((column) => columnChanges(columnIn(was, column.name), column)),
    ...was.columns.flatMap(({ name }) => (columnIn(now, name) ? [] : `column ${name} removed, as no member has it`)),
  ];
}

export const planUnions = (before: Map<string, Union>, after: Map<string, Union>): UnionPlan[] =>
  [...new Set([...before.keys(), ...after.keys()])]
    .sort()
    .map((union) => ({ union, changes: changesOf(before.get(union), after.get(union)) }))
    .filter(({ changes }) => changes.length > 0);
