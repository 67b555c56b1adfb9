// The settings that give two things one name in ClickHouse.

import type { Problem } from "../../common/errors.ts";
import { bothNames, isScratch, scratchName } from "../../engine/table/placement.ts";
import { Overrides } from "../../settings/overrides.ts";
import type { Settings } from "../../settings/schema.ts";
import { defaultTarget, qualified, type TableName } from "../../settings/table-names.ts";
import { tableNameOf, viewNameOf } from "../history/state.ts";
import { namesOfUnion } from "./statements.ts";

export interface Naming {
  unions: string[];
  /** All the names that `target` and `union` give. */
  given: string[];
  /** One for each name that `target` or `union` gives twice. Tables whose default names clash are not the settings' fault. */
  clashes: Problem[];
}

/** Something that needs names in ClickHouse, and the setting that gives them, if one does. */
interface Claim {
  by: string;
  names: string[];
  setting?: "target" | "union";
}

function clashBetween({ by, setting }: Claim, holder: Claim, name: string): Problem {
  const both = setting === "target" && holder.setting ? [holder.by, by] : [by, holder.by];
  const clash = `${both.join(" and ")} would both be ${name} in ClickHouse`;
  return setting === "union"
    ? { code: "UNION_NAME_TAKEN", message: clash.replace(/^union/, "Union") }
    : { code: "SETTINGS_INVALID", message: `${clash}: \`target\` must tell them apart, as "{schema}_{table}" does` };
}

/** One for each claim that comes too late. Those that no setting makes come first. */
function clashesAmong(claims: Claim[]): Problem[] {
  const holders = new Map<string, Claim>();
  return claims
    .toSorted((a, b) => Number(a.setting !== undefined) - Number(b.setting !== undefined))
    .flatMap((claim): Problem | [] => {
      const [first = ""] = claim.names;
      const taken = claim.names.find((name) => holders.has(name));
      const holder = holders.get(taken ?? "");
      for (const name of claim.names) if (!holders.has(name)) holders.set(name, claim);
      if (!claim.setting) return [];
      if (taken && holder) return clashBetween(claim, holder, taken);
      const message = `\`${claim.setting}\` gives the name ${first}, and walhouse keeps names that start with ${scratchName("")} for itself`;
      return isScratch(first) ? { code: "SETTINGS_INVALID", message } : [];
    });
}

export function namingOf(settings: Pick<Settings, "overrides" | "statusTable">, selected: TableName[]): Naming {
  const overrides = new Overrides(settings.overrides);
  const tables = selected.map((table) => ({ table, rules: overrides.rulesFor(table) }));
  const unions = [...new Set(tables.flatMap(({ rules }) => rules.unions ?? []))];
  const claims: Claim[] = [
    ...(settings.statusTable ? [{ by: 'the "statusTable"', names: [settings.statusTable] }] : []),
    ...tables.map(({ table, rules: { target, history } }): Claim => {
      const name = target ?? defaultTarget(table);
      const names = [...bothNames(name), ...(history ? [tableNameOf(name), viewNameOf(name)] : [])];
      return { by: qualified(table), names, setting: target === undefined ? undefined : "target" };
    }),
    ...unions.map((union): Claim => ({ by: `union ${union}`, names: namesOfUnion(union), setting: "union" })),
  ];
  const given = claims.flatMap(({ setting, names }) => (setting ? names : []));
  return { unions, given, clashes: clashesAmong(claims) };
}
