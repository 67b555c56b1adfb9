// Moves the tables that an earlier release stored under their plain names behind views. No row is copied: a view is
// made under the stored name, and the two are exchanged in one step. Batch-sync then finds the table by its UUID.

import { listTables, moveSql, requireNameFits } from "../../clickhouse/ddl/tables.ts";
import { explain, hasCode } from "../../common/errors.ts";
import type { Resources } from "../../engine/resources.ts";
import { isScratch, shownName, storedName } from "../../engine/table/placement.ts";
import type { TableState } from "../../engine/table/table-state.ts";
import { isOurView, preparedViewSql } from "./statements.ts";
import { type Listed, listWithColumns } from "./views.ts";

export interface UpgradeReport {
  /** The names that are views now, or that would be. */
  upgraded: string[];
  left: { table: string; reason: string }[];
}

function whyLeft(table: TableState, existing: Map<string, Listed>, { owner }: Resources): string | undefined {
  const name = shownName(table) as string;
  const [feeds = [], holder] = [existing.get(name)?.feeds, existing.get(storedName(name))];
  if (name !== table.targetName && !table.stopped) return "it is being renamed; run this again when that is done";
  // What an earlier try has left there bears the mark of the plain name.
  if (holder && !isOurView({ ...holder, name }, owner)) return `ClickHouse already has a table ${holder.name}`;
  if (feeds.length === 0) return undefined;
  return `it feeds the materialized view ${feeds.join(", ")}, and a view cannot. Run \`walhouse pause\`, drop that view, run this again, create the view anew on ${storedName(name)}, and resume`;
}

/** No write may be under way. With `dryRun`, it only says what it would do. */
export async function moveBehindViews(
  resources: Resources,
  tables: TableState[],
  dryRun: boolean,
): Promise<UpgradeReport> {
  const { target, owner } = resources;
  const listed = new Map((await listTables(target, owner)).map((each) => [each.uuid, each.name]));
  const isPlain = (table: TableState): boolean =>
    table.target?.currentName === shownName(table) && !isScratch(shownName(table) ?? "");
  const plain = tables.filter(
    (table) => isPlain(table) && listed.get(table.target?.uuid ?? "") === table.target?.currentName,
  );
  const existing = await listWithColumns(
    target,
    plain.map((table) => shownName(table) as string),
  );
  const rebuilding = tables.filter(
    ({ target: own, targetName }) => own?.predecessor && listed.get(own.predecessor.uuid) === targetName,
  );
  const report: UpgradeReport = {
    upgraded: [],
    left: rebuilding.map(({ targetName }) => ({
      table: targetName,
      reason: "it is being rebuilt; run this again when that is done",
    })),
  };
  for (const table of plain.filter(({ target: own }) => own)) {
    const name = shownName(table) as string;
    const reason = whyLeft(table, existing, resources);
    try {
      requireNameFits(target, storedName(name));
      if (!reason && !dryRun) {
        await target.command(preparedViewSql(name, owner, existing.get(name)?.columns ?? []));
        await target.command(moveSql({ kind: "exchange", from: name, to: storedName(name) }));
      }
      if (reason) report.left.push({ table: name, reason });
      else report.upgraded.push(name);
    } catch (error) {
      if (!hasCode(error, "CLICKHOUSE_REJECTED", "NAME_TOO_LONG")) throw error;
      report.left.push({ table: name, reason: explain(error) });
    }
  }
  return report;
}
