import { WalhouseError } from "../../core/errors.ts";
import { metadataColumns } from "../../core/table/layout.ts";
import type { TargetTable } from "../../core/table/target-table.ts";
import { quoteText } from "../quote.ts";
import type { Target } from "../target.ts";
import { FENCE_PREFIX, fencedSql } from "./statements.ts";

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
