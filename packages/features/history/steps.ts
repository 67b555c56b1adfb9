// Runs the steps that create, alter and rebuild a history's table. The table's fence says which of them have run.

import { readDefinition, type TableDefinition } from "../../clickhouse/ddl/definition.ts";
import { fenceOf, runFenced } from "../../clickhouse/ddl/fence.ts";
import { alterSql, type Clause } from "../../clickhouse/ddl/statements.ts";
import { dropTable, moveSql, tablesWhere } from "../../clickhouse/ddl/tables.ts";
import { widens } from "../../clickhouse/ddl/type-map.ts";
import { parseTarget, spell } from "../../clickhouse/encode/target-type.ts";
import { quoteName, quoteText } from "../../clickhouse/quote.ts";
import type { Target } from "../../clickhouse/target.ts";
import { newId } from "../../common/ids.ts";
import { type LayoutColumn, renamesBetween, sharedColumns } from "../../engine/table/layout.ts";
import { adapt, additionsOf } from "../additions/additions.ts";
import { withDoubt } from "./coverage.ts";
import { doubtNow } from "./follow.ts";
import { historyColumns, type Rebuild, type Step, scratchNameOf, tableNameOf } from "./state.ts";
import { createSql, markOf, writerName } from "./statements.ts";
import type { HistoryWork } from "./work.ts";

/** A past value in a column's new type, and its exact text where that type does not hold it. */
function converted(was: LayoutColumn, now: LayoutColumn): { value: string; exact: string } {
  const [old, exact] = [quoteName(was.name), was.exact === undefined ? "NULL" : quoteName(was.exact)];
  if (widens(was, now)) return { value: old, exact };
  const [from, to] = [parseTarget(was.target), parseTarget(now.target)];
  const text = `coalesce(${exact}, toString(${old}))`;
  if (to.scalar.kind === "string" && !to.array) return { value: text, exact: "NULL" };
  const scalar = to.scalar.kind === "string" ? "String" : spell({ scalar: to.scalar, array: false }, false);
  const cast = (value: string): string => `accurateCastOrNull(${value}, ${quoteText(scalar)})`;
  const elements = from.array && !to.dense ? `arrayMap(element -> ${cast("toString(element)")}, ${old})` : "[]";
  const value = to.array ? elements : cast(text);
  return { value, exact: `if(toString(${value}) = ${text}, NULL, ${text})` };
}

function ownRenames({ was, layout }: Rebuild): [from: string, to: string][] {
  const names = Object.values(historyColumns(layout.metadataPrefix));
  return Object.values(historyColumns(was.metadataPrefix)).map((name, place) => [name, names[place] as string]);
}

/** A column that is new gets its default. */
function copySql(step: Rebuild, from: string, condition: string): string {
  const values = new Map(ownRenames(step).map(([old, name]) => [name, quoteName(old)]));
  const before = sharedColumns(step.was.columns, step.layout.columns);
  for (const column of step.layout.columns) {
    const was = before.get(column.attnum);
    if (!was) continue;
    const { value, exact } = converted(was, column);
    values.set(column.name, value);
    if (column.exact !== undefined) values.set(column.exact, exact);
  }
  return `INSERT INTO ${quoteName(scratchNameOf(step))} (${[...values.keys()].map(quoteName).join(", ")})
    SELECT ${[...values.values()].join(", ")} FROM ${quoteName(from)} WHERE ${condition}`;
}

/** What users have added to the old table, for the new one. */
function carriedClauses(step: Rebuild, old: TableDefinition, owner: string): Clause[] {
  const own = ownRenames(step);
  const mark = quoteText(markOf(owner));
  const added = additionsOf(old, { uuid: old.uuid, layout: step.was, sameSource: "known" }).filter(
    (clause) =>
      !(clause.kind === "column" && own.some(([name]) => name === clause.column)) && !clause.sql.endsWith(mark),
  );
  return adapt(added, new Map([...renamesBetween(step.was, step.layout), ...own]));
}

/** The history's table, unless the rebuild is over. */
async function tableToRebuild(on: HistoryWork, step: Rebuild): Promise<TableDefinition | undefined> {
  const table = await readDefinition(on.target, tableNameOf(on.history.name));
  return fenceOf(table) === step.from ? table : undefined;
}

/** Drops the tables whose names begin so. */
export async function dropScratchTables(target: Target, prefix: string): Promise<void> {
  for (const { name } of await tablesWhere(target, `startsWith(name, ${quoteText(prefix)})`))
    await dropTable(target, name);
}

/** Returns whether there is nothing left to copy. */
async function fill(on: HistoryWork, step: Rebuild, old: TableDefinition): Promise<boolean> {
  const { target } = on;
  const { owner } = on.work.resources;
  const scratch = scratchNameOf(step);
  const writer = writerName({ fence: step.to });
  const { ttl = [], others = [] } = Object.groupBy(carriedClauses(step, old, owner), ({ kind }) =>
    kind === "ttl" ? kind : "others",
  );
  const create = (): Promise<void> => target.command(createSql(scratch, step.layout, step.to, owner, others));
  const count = (): Promise<number> => target.count(quoteName(scratch));
  await create();
  // A statement that was cut short has left rows that no range accounts for.
  const copied = step.copied?.rows === (await count()) ? step.copied : undefined;
  if (!copied)
    await target
      .command(`DROP TABLE ${quoteName(scratch)} SYNC SETTINGS max_table_size_to_drop = 0`, writer)
      .then(create);
  // A worker that comes late must copy nothing.
  if (!(await tableToRebuild(on, step))) return true;
  const ranges = { table: old.name, layout: step.was, start: copied?.upTo };
  const isDone = await on.inRanges(ranges, async ({ condition, upTo }) => {
    await target.command(copySql(step, old.name, condition), writer);
    const progress = upTo && { rows: await count(), upTo };
    on.change((history) => ({ ...history, steps: history.steps.with(0, { ...step, copied: progress }) }));
  });
  if (!isDone || (await count()) < (await target.count(quoteName(old.name)))) return false;
  for (const { sql } of ttl) await target.command(alterSql(scratch, [`MODIFY TTL ${sql}`]));
  return true;
}

/**
 * The table takes no changes meanwhile. Returns whether the new one has taken its place. That happens from a name which
 * only this try uses, and which the next try drops first. So an EXCHANGE that lands late finds no table to put in.
 */
async function rebuild(on: HistoryWork, step: Rebuild): Promise<boolean> {
  const { target } = on;
  const scratch = scratchNameOf(step);
  await dropScratchTables(target, `${scratch}_`);
  const old = await tableToRebuild(on, step);
  if (old && !(await fill(on, step, old))) return false;
  if (old && (await tableToRebuild(on, step))) {
    const from = `${scratch}_${newId()}`;
    await target.command(moveSql({ kind: "rename", from: scratch, to: from }));
    if (await tableToRebuild(on, step)) await target.command(moveSql({ kind: "exchange", from, to: old.name }));
  }
  await dropScratchTables(target, scratch);
  return true;
}

async function runStep(on: HistoryWork, step: Step): Promise<boolean> {
  const name = tableNameOf(on.history.name);
  if (step.kind === "rebuild") return rebuild(on, step);
  if (step.kind === "create") await on.target.command(createSql(name, step.layout, step.to, on.work.resources.owner));
  else
    await runFenced(on.target, { currentName: name, fence: step.to }, [step], {
      before: async () => {},
      onLoss: (column) =>
        on.change((history, draft) =>
          withDoubt(
            { ...history, spans: [] },
            doubtNow(draft, "missed", `a merge ran while column ${column} was renamed`),
          ),
        ),
    });
  return true;
}

/** `fence` is the table's now. Returns whether no step is left. */
export async function runSteps(on: HistoryWork, fence: string | undefined): Promise<boolean> {
  // The step that gave the table this fence may have left something to clean up.
  const ended = on.history.steps.findIndex(({ to }) => to === fence);
  if (ended > 0) on.change((history) => ({ ...history, steps: history.steps.slice(ended) }));
  for (const step of on.history.steps) {
    if (!(await runStep(on, step))) return false;
    on.change((history) => ({ ...history, steps: history.steps.slice(1) }));
  }
  return true;
}
