import { hasCode, WalhouseError } from "../../core/errors.ts";
import { keyColumns, type Layout, metadataColumns, metadataNames } from "../../core/table/layout.ts";
import type { ExistingTable, NameChange } from "../../core/table/placement.ts";
import type { LastWrite, TargetTable } from "../../core/table/target-table.ts";
import { quoteName, quoteText } from "../quote.ts";
import type { Target } from "../target.ts";
import { parseCreate } from "./definition.ts";
import { alterSql, FENCE_PREFIX, fencedSql, olderThan, ownerComment, TABLE_FORMAT } from "./statements.ts";

export interface ListedTable extends ExistingTable {
  ttl?: string;
}

export async function listTables(target: Target, owner: string): Promise<ListedTable[]> {
  const mark = quoteText(`COMMENT 'walhouse format (\\d+), pipe ${owner.replace(/\W/g, "\\$&")}'`);
  const rows = await target.query<{ name: string; uuid: string; format: string; engine: string }>(
    `SELECT name, toString(uuid) AS uuid, extract(create_table_query, ${mark}) AS format,
       if(engine_full LIKE '% TTL %', engine_full, '') AS engine
     FROM system.tables WHERE database = currentDatabase()`,
  );
  const newer = rows.find(({ format }) => Number(format) > TABLE_FORMAT);
  if (newer) throw new WalhouseError("FORMAT_UNKNOWN", `ClickHouse table ${newer.name} has format ${newer.format}`);
  return rows.map(({ name, uuid, format, engine }) => ({
    name,
    uuid,
    ours: format !== "",
    ttl: engine ? parseCreate(`() ${engine}`).ttl : undefined,
  }));
}

/** For a table whose comment a user has replaced. */
export function markAsOurs(target: Target, name: string, { metadataPrefix }: Layout, owner: string): Promise<void> {
  const version = quoteName(metadataNames(metadataPrefix).version);
  return target.command(alterSql(name, [`COMMENT COLUMN ${version} ${quoteText(ownerComment(owner))}`]));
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
  const wanted = [...layout.columns.map((column) => column.name), ...metadataColumns(layout)];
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
    `SELECT 1 FROM ${quoteName(currentName)} WHERE ${[...matches, `NOT ${olderThan(layout, after)}`].join(" AND ")} LIMIT 1`,
  );
  if (found.length > 0) return false;
  const keepsRows = await target.query(
    `SELECT 1 FROM system.tables WHERE database = currentDatabase() AND name = ${quoteText(currentName)}
       AND NOT match(engine_full, ' TTL |cleanup')`,
  );
  return keepsRows.length > 0;
}

/** A statement with this condition fails if the name has passed to another table, whose rows are wanted. */
const guarded = ({ currentName, uuid = "" }: TargetTable, condition: string): string =>
  `${condition} AND 0 = (SELECT throwIf(count() = 0) FROM system.tables
     WHERE database = currentDatabase() AND name = ${quoteText(currentName)} AND toString(uuid) = ${quoteText(uuid)})`;

export async function hasRows(target: Target, table: TargetTable, condition: string): Promise<boolean> {
  return (await target.count(`${quoteName(table.currentName)} WHERE ${guarded(table, condition)}`, 1)) > 0;
}

/** Starts a mutation. The first setting has the table's identity checked now, and not when the mutation runs. */
export const deleteRows = (target: Target, table: TargetTable, condition: string, wait?: "wait"): Promise<void> =>
  target.command(
    `${alterSql(table.currentName, [`DELETE WHERE ${guarded(table, condition)}`])}
     SETTINGS mutations_execute_subqueries_on_initiator = 1, mutations_sync = ${wait ? 1 : 0}`,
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
