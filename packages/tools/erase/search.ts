// Which rows of one table an erase concerns, and whether Postgres has let go of them.

import { rowPolicyFindings } from "../../clickhouse/preflight.ts";
import { inRanges } from "../../clickhouse/rows/conditions.ts";
import { WalhouseError } from "../../common/errors.ts";
import { slicesOf, sumOf } from "../../common/lists.ts";
import { count } from "../../common/units.ts";
import { hasKey, isSameKey } from "../../engine/catalog/catalog.ts";
import { publishedOf, type Services } from "../../engine/extensions.ts";
import { isCurrent } from "../../engine/table/blockers.ts";
import { ownRowsOf } from "../../engine/table/hooks.ts";
import { columnsAt } from "../../engine/table/layout.ts";
import type { TableState } from "../../engine/table/table-state.ts";
import { postgresSide } from "../../features/audit/compare/postgres-side.ts";
import type { Query } from "../../features/audit/compare/sides.ts";
import { PostgresError } from "../../postgres/connection/errors.ts";
import { rowFilterOf } from "../../postgres/replication/row-filter.ts";
import { lockTable } from "../../postgres/scan/lock-table.ts";
import { qualified } from "../../settings/table-names.ts";
import { conditionFor } from "./condition.ts";
import { findMatches, type Holder, lacksColumn, type Matches, showsAny } from "./stored-rows.ts";

/** Their digests are held in the state. */
const MOST_KEYS = 100_000;
const KEYS_PER_LOOKUP = 2000;
const INSUFFICIENT_PRIVILEGE = "42501";

export interface Search {
  table: TableState;
  holders: Holder[];
  /** The names of the holders that lack a column of the condition. */
  unsearched: string[];
  /** For each key that its tables have had, what they hold between them. `holder` is the first that has it now. */
  matches: (Matches & { holder?: Holder })[];
}

export const keyCount = ({ matches }: Search): number => sumOf(matches, ({ found }) => found.length);

/** It throws if Postgres still has one of the rows. */
export async function search(services: Services, table: TableState, holders: Holder[], where: string): Promise<Search> {
  const { target } = services;
  const [hidden] = await rowPolicyFindings(
    target,
    holders.map(({ currentName }) => currentName),
  );
  if (hidden) throw new WalhouseError("ERASE_BLOCKED", hidden.message);
  const layouts = holders.map(({ layout }) => layout);
  const all: Matches[] = [];
  const searched = new Map<Holder, string>();
  let firstError: unknown;
  for (const holder of holders) {
    const condition = conditionFor(where, holder, layouts, services.hashKey);
    try {
      all.push(...(await findMatches(target, holder, condition, MOST_KEYS + 1)));
      searched.set(holder, condition);
    } catch (error) {
      // Such as a history's own columns, or one that a user has added.
      if (!lacksColumn(error)) throw error;
      firstError ??= error;
    }
  }
  if (firstError && searched.size === 0) throw firstError;
  const matches = [...Map.groupBy(all, ({ key }) => key.join()).values()].map((group) => {
    const { key } = group[0] as Matches;
    const found = new Map(group.flatMap((each) => each.found).map((row) => [row.digest, row]));
    const holder = holders.find(({ layout }) => isSameKey(key, layout.key));
    return { key, holder, found: [...found.values()] };
  });
  const unsearched = holders.flatMap((holder) => (searched.has(holder) ? [] : holder.currentName));
  const result = { table, holders, unsearched, matches };
  if (keyCount(result) > MOST_KEYS) {
    throw new WalhouseError(
      "CONDITION_INVALID",
      `More than ${count(MOST_KEYS)} keys of ${qualified(table.source)} meet the condition`,
    );
  }
  await requireKeysGone(services, result);
  if (keyCount(result) > 0 && !table.stopped) await requireOnlyRetained(services, table, searched);
  return result;
}

/** The result is undefined if the table no longer has the key's columns as they were. */
function hasAnyKey(
  services: Services,
  table: TableState,
  { layout }: Holder,
  key: number[],
  keys: string[][],
): Promise<boolean | undefined> {
  return services.source.yielding(async (session) => {
    const locked = await lockTable(session, table.oid, table.oid);
    const columns = columnsAt(layout, key).flatMap((column) => {
      const now = locked?.columns.get(column.attnum);
      return now?.typeOid === column.typeOid ? { ...column, name: now.name, dropped: false } : [];
    });
    let found = locked ? undefined : false;
    if (locked && columns.length === key.length) {
      const filter = (await rowFilterOf(session, publishedOf(services, table))) ?? "true";
      const query: Query = (sql, values) => session.query(sql, values);
      const side = postgresSide((read) => read({ query, oid: table.oid, from: locked.from, filter }), {
        ...layout,
        columns,
        key,
      });
      found = (await session.with(locked.settings, () => side.texts(keys, []))).length > 0;
    }
    await session.query("COMMIT");
    return found;
  });
}

const stillThere = (table: TableState): WalhouseError =>
  new WalhouseError(
    "ROWS_IN_POSTGRES",
    `Postgres still has a row of ${qualified(table.source)} that meets the condition, or once did`,
  );

async function requireMatchGone(
  services: Services,
  table: TableState,
  holder: Holder,
  { key, found }: Matches,
): Promise<void> {
  for (const some of slicesOf(found, KEYS_PER_LOOKUP)) {
    const keys = some.map(({ texts }) => texts);
    const isThere = await hasAnyKey(services, table, holder, key, keys).catch((error: unknown) =>
      // A table that is replicated no more may have lost its grants.
      table.stopped && error instanceof PostgresError && error.state === INSUFFICIENT_PRIVILEGE
        ? false
        : Promise.reject(error),
    );
    if (isThere) throw stillThere(table);
    if (isThere === undefined && !table.stopped && !holder.isCompanion)
      throw new WalhouseError(
        "ERASE_BLOCKED",
        `The key of ${qualified(table.source)} has changed, and the table needs a refresh`,
      );
  }
}

/** Throws if the next copy or repair would bring one of the keys back. */
export async function requireKeysGone(services: Services, { table, matches }: Search): Promise<void> {
  // A table of another database has a negative OID.
  for (const { holder, ...match } of matches)
    if (holder && match.key.length > 0 && table.oid > 0) await requireMatchGone(services, table, holder, match);
}

/** With no key, rows cannot be looked up. But the table is equal to Postgres, which so has any row that is not retained. */
async function requireOnlyRetained(
  services: Services,
  table: TableState,
  searched: Map<Holder, string>,
): Promise<void> {
  const retained = ownRowsOf(table, services).filter(({ exact }) => exact);
  for (const [holder, condition] of searched) {
    if (holder.isCompanion || hasKey(holder.layout)) continue;
    if (!(await showsAny(services.target, holder, `NOT ${inRanges(retained, holder.layout)} AND ${condition}`)))
      continue;
    if (isCurrent(table, services)) throw stillThere(table);
    const why =
      "has no key and is not up to date, so Postgres may still have the rows; `walhouse refresh` copies it again";
    throw new WalhouseError("ERASE_BLOCKED", `${qualified(table.source)} ${why}`);
  }
}
