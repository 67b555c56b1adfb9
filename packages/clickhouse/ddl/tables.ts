import { hasCode, WalhouseError } from "../../core/errors.ts";
import type { Position } from "../../core/stream/position.ts";
import { keyColumns, metadataNames } from "../../core/table/layout.ts";
import type { ExistingTable, NameChange } from "../../core/table/placement.ts";
import type { LastWrite, TargetTable } from "../../core/table/target-table.ts";
import { quoteName, quoteText } from "../quote.ts";
import type { Target } from "../target.ts";
import { alterSql, FENCE_PREFIX, fencedSql, olderThan, ownerComment } from "./statements.ts";

export async function listTables(target: Target, owner: string): Promise<ExistingTable[]> {
  const rows = await target.query<{ name: string; uuid: string; comment: string }>(
    "SELECT name, toString(uuid) AS uuid, comment FROM system.tables WHERE database = currentDatabase()",
  );
  return rows.map(({ name, uuid, comment }) => ({ name, uuid, ours: comment === ownerComment(owner) }));
}

async function readFence(target: Target, name: string): Promise<{ fence: string; uuid: string } | undefined> {
  const [row] = await target.query<{ fence: string; uuid: string }>(
    `SELECT extract(create_table_query, 'CONSTRAINT ${FENCE_PREFIX}([0-9a-f]{16}) CHECK') AS fence, toString(uuid) AS uuid
     FROM system.tables WHERE database = currentDatabase() AND name = ${quoteText(name)}`,
  );
  return row;
}

/** Runs the pending steps that have not run yet. The table's fence tells which those are. */
export async function runPending(target: Target, table: TargetTable): Promise<void> {
  const { fence } = (await readFence(target, table.currentName)) ?? {};
  if (fence === table.fence) return;
  const next = table.pendingAlters.findIndex((step) => step.from === fence);
  if (next < 0)
    throw new WalhouseError("TARGET_CHANGED", `ClickHouse table ${table.currentName} has lost its walhouse constraint`);
  for (const step of table.pendingAlters.slice(next)) await target.command(fencedSql(table.currentName, step));
}

/** Whether the table is where walhouse left it, with its fence and all its columns. */
export async function isIntact(target: Target, table: TargetTable): Promise<boolean> {
  const { currentName, layout } = table;
  const found = await readFence(target, currentName);
  if (!found || found.uuid !== table.uuid || found.fence !== table.fence) return false;
  const rows = await target.query<{ name: string }>(
    `SELECT name FROM system.columns WHERE database = currentDatabase() AND table = ${quoteText(currentName)}`,
  );
  const present = new Set(rows.map((row) => row.name));
  const wanted = [
    ...layout.columns.map((column) => column.name),
    ...Object.values(metadataNames(layout.metadataPrefix)),
  ];
  return wanted.every((name) => present.has(name));
}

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
    `SELECT 1 FROM ${quoteName(currentName)} WHERE ${matches.join(" AND ")} AND NOT ${olderThan(layout, after)} LIMIT 1`,
  );
  if (found.length > 0) return false;
  const keepsRows = await target.query(
    `SELECT 1 FROM system.tables WHERE database = currentDatabase() AND name = ${quoteText(currentName)}
       AND NOT match(engine_full, ' TTL |cleanup')`,
  );
  return keepsRows.length > 0;
}

/** The rows that a sweep is for. The statement fails if the name has passed to another table, whose old rows are wanted. */
const swept = ({ currentName, uuid = "", layout }: TargetTable, version: Position): string =>
  `${olderThan(layout, version)} AND 0 = (SELECT throwIf(count() = 0) FROM system.tables
     WHERE database = currentDatabase() AND name = ${quoteText(currentName)} AND toString(uuid) = ${quoteText(uuid)})`;

export async function hasRowsBelow(target: Target, table: TargetTable, version: Position): Promise<boolean> {
  const rows = await target.query(
    `SELECT 1 FROM ${quoteName(table.currentName)} WHERE ${swept(table, version)} LIMIT 1`,
  );
  return rows.length > 0;
}

/** Starts a mutation. The setting has the table's identity checked now, and not when the mutation runs. */
export const deleteRowsBelow = (target: Target, table: TargetTable, version: Position): Promise<void> =>
  target.command(
    `${alterSql(table.currentName, [`DELETE WHERE ${swept(table, version)}`])} SETTINGS mutations_execute_subqueries_on_initiator = 1`,
  );

/** Why an unfinished mutation of the table keeps failing, by ClickHouse's name for the error, if we may know. */
export async function mutationFailure(target: Target, { currentName }: TargetTable): Promise<string | undefined> {
  const sql = `SELECT extract(latest_fail_reason, '[(]([A-Z_]{4,})[)]') AS name FROM system.mutations
    WHERE database = currentDatabase() AND table = ${quoteText(currentName)} AND NOT is_done AND latest_fail_reason != '' LIMIT 1`;
  try {
    const [row] = await target.query<{ name: string }>(sql);
    return row && (row.name || "an error");
  } catch (error) {
    if (hasCode(error, "CLICKHOUSE_REJECTED")) return undefined;
    throw error;
  }
}

export function moveSql({ kind, from, to }: NameChange): string {
  const [a, b] = [quoteName(from), quoteName(to)];
  return kind === "rename" ? `RENAME TABLE ${a} TO ${b}` : `EXCHANGE TABLES ${a} AND ${b}`;
}

export const dropTable = (target: Target, name: string): Promise<void> =>
  target.command(`DROP TABLE IF EXISTS ${quoteName(name)} SETTINGS max_table_size_to_drop = 0`);
