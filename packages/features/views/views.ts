// Keeps each table's plain name a view over its stored table. statements.ts says what the views are.

import { isDeepStrictEqual } from "node:util";
import { dropViewSql, listTables, whyTooLong } from "../../clickhouse/ddl/tables.ts";
import { textList } from "../../clickhouse/quote.ts";
import type { Target } from "../../clickhouse/target.ts";
import { toError } from "../../common/errors.ts";
import { type Finding, someNames, tableError, tableProblem } from "../../common/finding.ts";
import type { SourceTable } from "../../engine/catalog/catalog.ts";
import type { Feature, TableWork } from "../../engine/extensions.ts";
import type { Resources } from "../../engine/resources.ts";
import { renamesBetween } from "../../engine/table/layout.ts";
import { foreignTable, type NameChange, shownName, storedName } from "../../engine/table/placement.ts";
import type { TableState } from "../../engine/table/table-state.ts";
import type { FencedAlter, TargetTable } from "../../engine/table/target-table.ts";
import { reportBrokenViews } from "./dependents.ts";
import {
  bridgeOverAlter,
  bridgeOverExchange,
  bridgeSql,
  currentComment,
  currentViewSql,
  type FoundColumns,
  isOurView,
  selectableColumnsSql,
  type ViewColumn,
  viewColumnsOf,
} from "./statements.ts";

export interface Listed {
  name: string;
  comment: string;
  /** The incremental views that it feeds. */
  feeds: string[];
  /** Empty unless they were asked for. */
  columns: ViewColumn[];
}

/** By name, all that the database has, or `only` some of it, with the columns of the tables in `withColumns`. */
export async function listWithColumns(
  target: Target,
  withColumns: string[],
  only?: string[],
): Promise<Map<string, Listed>> {
  const rows = await target.query<Omit<Listed, "columns"> & { found: FoundColumns }>(
    `SELECT name, comment, dependencies_table AS feeds, found FROM system.tables
     LEFT JOIN (${selectableColumnsSql(withColumns)}) listed ON listed.table = tables.name
     WHERE database = currentDatabase() ${only ? `AND tables.name IN (${textList(only)})` : ""}`,
  );
  return new Map(rows.map(({ found, ...row }) => [row.name, { ...row, columns: viewColumnsOf(found) }]));
}

/** The name of its view, unless it has a scratch name, or is stored under its plain name. */
function viewNameOf(table: TableState): string | undefined {
  const name = shownName(table);
  return name === table.target?.currentName ? undefined : name;
}

async function publisherFor(
  { target, owner }: Resources,
  tables: TableState[],
): Promise<(work: TableWork) => Promise<void>> {
  const existing = await listWithColumns(
    target,
    tables.flatMap((table) => (viewNameOf(table) && table.target?.currentName) || []),
  );
  const drop = (name: string): Promise<void> => target.command(dropViewSql(name));
  for (const each of existing.values())
    if (isOurView(each, owner) && !existing.has(storedName(each.name))) await drop(each.name);

  return async ({ table, target: { currentName, filled } }) => {
    const name = viewNameOf(table);
    const holder = existing.get(name ?? "");
    const columns = existing.get(currentName)?.columns;
    if (name === undefined || !columns) return;
    if (holder && !isOurView(holder, owner)) {
      if (table.stopped) return;
      throw toError(foreignTable(name));
    }
    // A table that lacks rows would give wrong answers. With no view, readers get an error instead.
    if (!filled) return holder && drop(name);
    if (holder?.comment !== currentComment(name, owner, columns))
      await target.command(currentViewSql(name, owner, columns, holder !== undefined));
  };
}

async function beforeAlter(
  { resources: { target, owner }, table, target: stored }: TableWork,
  alters: FencedAlter[],
): Promise<void> {
  const name = viewNameOf(table);
  if (name === undefined || alters.at(-1)?.commands.every((command) => command.startsWith("ADD "))) return;
  const existing = await listWithColumns(target, [stored.currentName], [name, stored.currentName]);
  const [view, columns = []] = [existing.get(name), existing.get(stored.currentName)?.columns];
  if (view && isOurView(view, owner))
    await target.command(bridgeSql(name, owner, bridgeOverAlter(columns, alters, stored.layout)));
}

async function beforeExchange(
  { target, owner }: Resources,
  { from, to }: NameChange,
  table: TableState,
  holder: { uuid: string },
): Promise<void> {
  const existing = await listWithColumns(target, [from, to]);
  const { predecessor, layout } = table.target as TargetTable;
  const renames =
    predecessor?.uuid === holder.uuid ? renamesBetween(predecessor.layout, layout) : new Map<string, string>();
  for (const view of existing.values()) {
    const name = storedName(view.name);
    if ((name !== from && name !== to) || !isOurView(view, owner)) continue;
    const [now = [], next = []] = [name, name === to ? from : to].map((each) => existing.get(each)?.columns);
    if (!isDeepStrictEqual(now, next))
      await target.command(
        bridgeSql(
          view.name,
          owner,
          name === to ? bridgeOverExchange(now, next, renames, layout) : bridgeOverExchange(now, next, new Map()),
        ),
      );
  }
}

const UPGRADE = "Run `walhouse upgrade`, which puts it behind a view.";

async function checkViews({ target, owner }: Resources, sources: SourceTable[]): Promise<Finding[]> {
  const [existing, listed] = await Promise.all([listWithColumns(target, []), listTables(target, owner)]);
  const marked = new Set(listed.flatMap(({ name, isMarked }) => (isMarked ? name : [])));
  const plain = sources.flatMap(({ targetName }) => (marked.has(targetName) ? targetName : []));
  const findings = sources.flatMap(({ targetName: name }): Finding[] => {
    const holder = existing.get(name);
    if (marked.has(name)) return [];
    const tooLong = whyTooLong(target, storedName(name));
    if (tooLong) return [tableProblem(tooLong)];
    if (holder && !isOurView(holder, owner)) return [tableProblem(foreignTable(name))];
    const fix = `Create it again, reading from ${storedName(name)}.`;
    return (holder?.feeds ?? []).map((view) =>
      tableError(`Materialized view ${view} is never fed, since ${name} is a view; ${storedName(name)} would feed it`, {
        fix,
      }),
    );
  });
  if (plain.length === 0) return findings;
  return [
    ...findings,
    { level: "warning", message: `Queries of ${someNames(plain)} are wrong unless they say FINAL`, fix: UPGRADE },
  ];
}

export const views: Feature = {
  publisherFor,
  beforeAlter,
  beforeExchange,
  checkTarget: checkViews,
  afterCopy: reportBrokenViews,
  notes: ({ target, targetName }) =>
    target?.currentName === targetName ? [`its queries are wrong unless they say FINAL. ${UPGRADE}`] : [],
};
