import { hasCode } from "../core/errors.ts";
import { type Layout, placeColumns } from "../core/table/layout.ts";
import { concurrently } from "../system/concurrently.ts";
import { newId } from "../system/ids.ts";
import { createSql, ownerComment } from "./ddl/statements.ts";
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
  const blank = { fence: "trial", pendingAlters: [], pendingNames: [], blocked: false, filled: false };
  return createSql({ ...blank, currentName, layout: essenceOf(layout) }, TRIAL_OWNER);
}

const drop = (target: Target, name: string): Promise<void> =>
  target.command(`DROP TABLE IF EXISTS ${quoteName(name)} SYNC`);

/** Has ClickHouse create an empty table, and drops it at once. Returns its words if it refuses. */
export async function whyRefused(target: Target, name: string, sql: string): Promise<string | undefined> {
  try {
    await target.command(sql);
    return undefined;
  } catch (error) {
    if (!hasCode(error, "CLICKHOUSE_REJECTED", "TARGET_CHANGED")) throw error;
    return error.message;
  } finally {
    await drop(target, name);
  }
}

/** A check that was killed may have left a table. Dropping one that another check has just made harms nothing. */
async function dropLeftovers(target: Target): Promise<void> {
  const leftovers = await target.query<{ name: string }>(
    `SELECT name FROM system.tables WHERE database = currentDatabase() AND startsWith(name, '${TRIAL_PREFIX}')
       AND comment = ${quoteText(ownerComment(TRIAL_OWNER))}`,
  );
  for (const { name } of leftovers) await drop(target, name);
}

/** Tries each layout. Returns ClickHouse's words for those that it refuses. */
export async function tryLayouts(target: Target, layouts: Layout[]): Promise<Map<Layout, string>> {
  await dropLeftovers(target);
  const refusals = new Map<Layout, string>();
  const groups = [...Map.groupBy(layouts, (layout) => trialSql("", layout)).values()];
  await concurrently(groups, TRIALS_AT_ONCE, async (alike) => {
    const name = TRIAL_PREFIX + newId();
    const refusal = alike[0] && (await whyRefused(target, name, trialSql(name, alike[0])));
    if (refusal) for (const layout of alike) refusals.set(layout, refusal);
  });
  return refusals;
}
