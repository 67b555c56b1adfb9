// The settings that give two things one name in ClickHouse.

import type { Problem } from "../../common/errors.ts";
import { bothNames } from "../../engine/table/placement.ts";
import { Overrides } from "../../settings/overrides.ts";
import type { Settings } from "../../settings/schema.ts";
import { defaultTarget, qualified, type TableName } from "../../settings/table-names.ts";
import { namesOfUnion } from "./statements.ts";

export interface Naming {
  unions: string[];
  /** One for each name that `target` or `union` gives twice. Tables whose default names clash are not the settings' fault. */
  clashes: Problem[];
}

export function namingOf(settings: Pick<Settings, "overrides" | "statusTable">, selected: TableName[]): Naming {
  const overrides = new Overrides(settings.overrides);
  const tables = selected.map((table) => {
    const { target, unions = [] } = overrides.rulesFor(table);
    return { name: qualified(table), target: target ?? defaultTarget(table), isSet: target !== undefined, unions };
  });
  const shared = [...Map.groupBy(tables, ({ target }) => target)].flatMap(([target, rivals]) => {
    const [first, second] = rivals.toSorted((a, b) => Number(b.isSet) - Number(a.isSet));
    return first?.isSet && second
      ? `${first.name} and ${second.name} would both be ${target} in ClickHouse: \`target\` must tell them apart, as "{schema}_{table}" does`
      : [];
  });
  const unions = [...new Set(tables.flatMap((table) => table.unions))];
  const holders = new Map(tables.flatMap(({ name, target }) => bothNames(target).map((each) => [each, name])));
  if (settings.statusTable) holders.set(settings.statusTable, 'the "statusTable"');
  const taken = unions.flatMap((union) =>
    namesOfUnion(union).flatMap((name) => {
      const holder = holders.get(name);
      holders.set(name, `union ${union}`);
      return holder ? `Union ${union} and ${holder} would both be ${name} in ClickHouse` : [];
    }),
  );
  return {
    unions,
    clashes: [
      ...shared.map((message): Problem => ({ code: "SETTINGS_INVALID", message })),
      ...taken.map((message): Problem => ({ code: "UNION_NAME_TAKEN", message })),
    ],
  };
}
