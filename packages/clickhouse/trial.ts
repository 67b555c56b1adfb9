import { concurrently } from "../common/concurrently.ts";
import { hasCode } from "../common/errors.ts";
import { newId } from "../common/ids.ts";
import { type Layout, placeColumns } from "../engine/table/layout.ts";
import type { FencedAlter, TargetTable } from "../engine/table/target-table.ts";
import type { Clause } from "./ddl/statements.ts";
import { createSql, fencedSql } from "./ddl/statements.ts";
import { quoteName, quoteText } from "./quote.ts";
import type { Target } from "./target.ts";

const TRIAL_PREFIX = "_walhouse_trial_";

/** No pipe has this name, so none takes a trial's table for a leftover of its own. */
const TRIAL_OWNER = "(none: a trial by walhouse check)";

const TRIALS_AT_ONCE = 4;

/** ClickHouse reserves some names that start with an underscore, and reads a dot as nesting. */
const isRiskyName = (name: string): boolean => name.startsWith("_") || name.includes(".");

export const hasRiskyName = ({ columns }: Layout): boolean => columns.some(({ name }) => isRiskyName(name));

/** Leaves out the columns that cannot change the verdict, so that tables under one pattern of settings share a trial. */
function essenceOf(layout: Layout): Layout {
  const placing = new Set(placeColumns(layout));
  const columns = layout.columns.filter((column) => placing.has(column) || isRiskyName(column.name));
  return { ...layout, columns };
}

function trialSql(currentName: string, layout: Layout): string {
  const blank = { fence: "trial", pending: [], filled: false };
  return createSql({ ...blank, currentName, layout: essenceOf(layout) }, TRIAL_OWNER);
}

const drop = (target: Target, name: string): Promise<void> =>
  target.command(`DROP TABLE IF EXISTS ${quoteName(name)} SYNC`);

/** Has ClickHouse create an empty table and run statements on it, and drops it at once. Returns its words if it refuses. */
async function whyRefused(
  target: Target,
  statementsFor: (name: string) => string[],
  tries = 3,
): Promise<string | undefined> {
  const name = TRIAL_PREFIX + newId();
  try {
    for (const sql of statementsFor(name)) await target.command(sql);
    return undefined;
  } catch (error) {
    if (!hasCode(error, "CLICKHOUSE_REJECTED", "TARGET_CHANGED")) throw error;
    // Another check has taken the table for a leftover.
    if (error.message.includes("UNKNOWN_TABLE") && tries > 1) return await whyRefused(target, statementsFor, tries - 1);
    return error.message;
  } finally {
    await drop(target, name);
  }
}

/** A user's comment would take the place of the mark by which a trial's table is known. */
const twinSql = (table: TargetTable, currentName: string, clauses: Clause[]): string =>
  createSql(
    { ...table, currentName },
    TRIAL_OWNER,
    clauses.filter(({ kind }) => kind !== "comment"),
  );

/** Tries ALTERs on an empty twin of a table. */
export const whyAltersRefused = (
  target: Target,
  table: TargetTable,
  clauses: Clause[],
  alters: FencedAlter[],
): Promise<string | undefined> =>
  whyRefused(target, (name) => [twinSql(table, name, clauses), ...alters.map((alter) => fencedSql(name, alter))]);

export const whyCreateRefused = (target: Target, table: TargetTable, clauses: Clause[]): Promise<string | undefined> =>
  whyRefused(target, (name) => [twinSql(table, name, clauses)]);

/** A check that was killed may have left a table. Dropping one that another check has just made harms nothing. */
async function dropLeftovers(target: Target): Promise<void> {
  const leftovers = await target.query<{ name: string }>(
    `SELECT name FROM system.tables WHERE database = currentDatabase() AND startsWith(name, '${TRIAL_PREFIX}')
       AND endsWith(comment, ${quoteText(TRIAL_OWNER)})`,
  );
  for (const { name } of leftovers) await drop(target, name);
}

/** Tries each layout. Returns ClickHouse's words for those that it refuses. */
export async function tryLayouts(target: Target, layouts: Layout[]): Promise<Map<Layout, string>> {
  await dropLeftovers(target);
  const refusals = new Map<Layout, string>();
  const groups = [...Map.groupBy(layouts, (layout) => trialSql("", layout)).values()];
  await concurrently(groups, TRIALS_AT_ONCE, async (alike) => {
    const refusal = await whyRefused(target, (name) => [trialSql(name, alike[0] as Layout)]);
    if (refusal) for (const layout of alike) refusals.set(layout, refusal);
  });
  return refusals;
}
