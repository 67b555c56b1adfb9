import type { Dialect } from "../../core/table/lifecycle/events.ts";
import { alterCommand, alterSql, createSql, hasDottedArray } from "./statements.ts";
import { targetType, widens } from "./type-map.ts";

/** `owner` marks the tables that it creates. */
export const clickhouseDialect = (owner: string): Dialect => ({
  targetType,
  widens,
  whyUnalterable: (current, wanted) =>
    hasDottedArray(wanted) && !hasDottedArray(current) ? "an array column has a dot in its name" : undefined,
  alterCommand,
  alterSql,
  createSql: (target) => createSql(target, owner),
});
