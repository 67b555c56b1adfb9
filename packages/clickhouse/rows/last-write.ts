import { keyColumns } from "../../engine/table/layout.ts";
import type { LastWrite, TargetTable } from "../../engine/table/target-table.ts";
import { olderThan } from "../ddl/statements.ts";
import { quoteName, quoteText } from "../quote.ts";
import type { Target } from "../target.ts";

/** A TTL, or the clean-up of deleted rows, may remove a row for good reason. A table with either proves nothing. */
export async function lacksRow(
  target: Target,
  { currentName, layout }: TargetTable,
  { key, after }: LastWrite,
): Promise<boolean> {
  const matches = keyColumns(layout).map(
    ({ name, target: type }, part) => `${quoteName(name)} = CAST(${key[part]}, ${quoteText(type)})`,
  );
  const found = await target.query(
    `SELECT 1 FROM ${quoteName(currentName)} WHERE ${[...matches, `NOT ${olderThan(layout, after)}`].join(" AND ")} LIMIT 1`,
  );
  if (found.length > 0) return false;
  const keepsRows = await target.query(
    `SELECT 1 FROM system.tables WHERE database = currentDatabase() AND name = ${quoteText(currentName)}
       AND NOT match(engine_full, ' TTL |cleanup')`,
  );
  return keepsRows.length > 0;
}
