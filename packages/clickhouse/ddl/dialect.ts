import { because, type Reason } from "../../engine/catalog/reasons.ts";
import type { Alteration } from "../../engine/table/alter-plan.ts";
import type { Dialect } from "../../engine/table/hooks.ts";
import type { Layout } from "../../engine/table/layout.ts";
import { alterCommand, alterSql, createSql, hasDottedArray } from "./statements.ts";
import { targetType, widens } from "./type-map.ts";

const RESERVED_COLUMNS = new Set(["_block_number", "_block_offset", "_row_exists"]);

/**
 * ClickHouse takes `a.b` for a part of a nested column `a`. It refuses most renames of such a name, refuses to add `a`
 * beside it, and drops it along with `a`. Dotted arrays need a setting that only a new table can have.
 */
function whyUnalterable(current: Layout, alterations: Alteration[]): Reason | undefined {
  const added = alterations.flatMap((change) => (change.kind === "add" ? [change.column] : []));
  const dotted = [...current.columns, ...added].map(({ name }) => name).filter((name) => name.includes("."));
  const hasParts = (name: string): boolean => dotted.some((other) => other.startsWith(`${name}.`));
  const isObstacle = (change: Alteration): boolean => {
    if (change.kind === "rename") return [change.from, change.to].some((name) => name.includes(".") || hasParts(name));
    if (change.kind === "remove") return hasParts(change.name);
    return change.kind === "add" && hasParts(change.column.name);
  };
  const blocked = alterations.some(isObstacle) || (hasDottedArray(added) && !hasDottedArray(current.columns));
  return blocked ? because("dotted-name") : undefined;
}

/** `owner` marks the tables that it creates. */
export const clickhouseDialect = (owner: string): Dialect => ({
  targetType,
  widens,
  isReserved: (name) => RESERVED_COLUMNS.has(name),
  whyUnalterable,
  alterCommand,
  alterSql,
  createSql: (target) => createSql(target, owner),
});
