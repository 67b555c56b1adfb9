// Which ClickHouse tables a union reads. It reads them by name, and a name with no table behind it is passed over. So
// a table that is about to be renamed is listed under both names, and is read exactly once at any time.

import { renamedBy } from "../../clickhouse/ddl/fence.ts";
import type { GroupMember } from "../../engine/extensions.ts";
import { bothNames, isScratch, storedName } from "../../engine/table/placement.ts";
import { isPaused, type TableState } from "../../engine/table/table-state.ts";
import { isOwed, pendingOf, type TargetTable } from "../../engine/table/target-table.ts";

/** What ClickHouse has: the UUIDs of the tables that the members may have to do with, and the names that the union reads. */
export interface Present {
  uuids: ReadonlyMap<string, string>;
  shown: ReadonlySet<string>;
}

/** Between two of its ALTERs, a column may have a spare name, or none. The table's own view bridges that. */
const needsBridge = (target: TargetTable): boolean =>
  !isOwed(target, "rename") && pendingOf(target, "alter").length > 1 && pendingOf(target, "alter").some(renamedBy);

function namesWhileChanging(table: TableState, { uuids, shown }: Present, names: Map<string, string>): string[] {
  const { target, targetName } = table;
  const own = target?.filled ? names.get(target.uuid ?? "") : undefined;
  if (target && own && bothNames(targetName).includes(own))
    return [needsBridge(target) && uuids.has(targetName) ? targetName : own];

  // Readers keep the table that they have, until this one takes its place.
  const replaced = target?.predecessor?.sameSource === "known" ? names.get(target.predecessor.uuid) : undefined;
  const held = bothNames(targetName).find(
    (name) => uuids.has(name) && uuids.get(name) !== target?.uuid && (shown.has(name) || name === replaced),
  );
  if (held) return [held];
  const stored = storedName(targetName);
  if (own && !uuids.has(stored) && !isPaused(table)) return [own, stored];
  return [own, replaced].filter((name) => name !== undefined && !isScratch(name)).slice(0, 1) as string[];
}

export interface Sources {
  /** By name, the schema whose rows a table holds. */
  schemas: Map<string, string>;
  /** Whether some member has yet to be copied, and is not held up. */
  isFilling: boolean;
}

export function sourcesOf(members: GroupMember[], present: Present): Sources {
  const names = new Map([...present.uuids].map(([name, uuid]) => [uuid, name]));
  const schemas = new Map<string, string>();
  let isFilling = false;
  for (const { schema, storedAs, changing } of members) {
    const own = changing ? namesWhileChanging(changing, present, names) : [storedAs ?? []].flat();
    isFilling ||= own.length === 0 && changing !== undefined && !isPaused(changing) && !changing.stopped;
    // A name that one member is about to leave goes to the member that is about to take it.
    for (const name of own)
      if (!schemas.has(name) || !changing || bothNames(changing.targetName).includes(name)) schemas.set(name, schema);
  }
  return { schemas, isFilling };
}
