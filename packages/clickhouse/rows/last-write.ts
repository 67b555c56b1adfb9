import type { Position } from "../../engine/stream/position.ts";
import { ORIGIN } from "../../engine/stream/position.ts";
import { keyColumns, metadataNames } from "../../engine/table/layout.ts";
import type { LastWrite, TargetTable } from "../../engine/table/target-table.ts";
import { olderThan } from "../ddl/statements.ts";
import { quoteName, quoteText, selectSql } from "../quote.ts";
import type { Target } from "../target.ts";

/** A TTL may remove a row for good reason, and a row policy may hide it. A table with either proves nothing. */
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
       AND engine_full NOT LIKE '% TTL %' AND total_rows <= (SELECT count() FROM ${quoteName(currentName)})`,
  );
  return keepsRows.length > 0;
}

/** It reads the whole version column. */
export async function highestVersion(
  target: Target,
  { currentName, layout }: Pick<TargetTable, "currentName" | "layout">,
): Promise<Position> {
  const version = quoteName(metadataNames(layout.metadataPrefix).version);
  const [row] = await target.query<{ highest: string }>(
    selectSql({ highest: `toString(max(${version}))` }, quoteName(currentName)),
  );
  return BigInt(row?.highest ?? 0)
    .toString(16)
    .padStart(ORIGIN.length, "0");
}
