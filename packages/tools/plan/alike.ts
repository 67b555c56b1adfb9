// Folds the tables of many tenants into one entry, where a migration does the same to them all.

import { type TablePlan, totalVolume } from "./report.ts";

export interface Alike {
  /** For several tables, `{schema}` stands for each one's schema, and the rows and the bytes are their sums. */
  plan: TablePlan;
  schemas: string[];
}

const schemaOf = ({ table }: TablePlan): string => table.slice(0, table.indexOf("."));

function withoutSchema(plan: TablePlan): TablePlan {
  const schema = RegExp.escape(schemaOf(plan));
  // As a part of a name, in Postgres or in ClickHouse.
  const inName = new RegExp(`(?<![\\p{L}\\d])${schema}(?=[_.])|(?<=_)${schema}(?![\\p{L}\\d])`, "gu");
  const general = (text: string): string => text.replace(inName, "{schema}");
  const { table, reason, saferWay, changes, atStake, ddl } = plan;
  return {
    ...plan,
    table: `{schema}${table.slice(schemaOf(plan).length)}`,
    reason: reason && general(reason),
    saferWay: saferWay && general(saferWay),
    changes: changes.map(general),
    atStake: atStake.map(general),
    ddl: ddl.map(general),
  };
}

/** The DDL is left out of the comparison, since each CREATE has an id of its own. */
export function foldAlike(tables: TablePlan[]): Alike[] {
  const groups = Map.groupBy(tables, (plan) => {
    const { table, effect, changes, reason, newColumns, atStake, saferWay } = withoutSchema(plan);
    return JSON.stringify([table, effect, changes, reason, newColumns, atStake, saferWay]);
  });
  return [...groups.values()].map((alike) => {
    const first = alike[0] as TablePlan;
    return {
      plan: alike.length > 1 ? { ...withoutSchema(first), ...totalVolume(alike) } : first,
      schemas: alike.map(schemaOf),
    };
  });
}
