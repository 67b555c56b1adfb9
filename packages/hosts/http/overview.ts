// What the page asks for. It is far smaller than the whole status, and is no part of the documented interface.

import type { Snapshot } from "../../tools/health/monitor.ts";
import { type BriefRule, type Cause, inBrief } from "../../tools/health/rules.ts";
import { type ColumnStatus, columnsOf } from "../../tools/status/columns.ts";
import { onePerName, type TableStatus } from "../../tools/status/table-status.ts";

export interface TableRow {
  table: string;
  state: TableStatus["state"] | "left-out";
  /** Whether a failing rule names it. */
  needsAttention: boolean;
  syncedTo?: string;
  verifiedAt?: string;
  waitsFor?: string;
  copy?: NonNullable<TableStatus["copy"]>;
}

export interface Overview {
  name: string;
  version: string;
  /** The server's clock when it looked. The page counts ages from this, as its own clock may be wrong. */
  atMs: number;
  failing: BriefRule[];
  lagSeconds: number | null;
  slotBytes: number | null;
  /** It is null if the state could not be read. */
  tables: TableRow[] | null;
}

export interface TableDetail {
  row: TableRow;
  causes: (Cause & Pick<BriefRule, "rule" | "title">)[];
  /** A table that is left out has neither. */
  status: TableStatus | null;
  columns: ColumnStatus[];
}

/** One for each name. A stopped table that is left out is shown as that. */
function rowsOf({ status, health }: Snapshot): Map<string, TableRow> {
  const named = new Set(health.failing.flatMap(({ causes }) => causes.map(({ table }) => table)));
  const rows = new Map<string, TableRow>();
  for (const { table, state, syncedTo, verifiedAt, waitsFor, copy } of onePerName(status?.tables ?? []).values())
    rows.set(table, {
      table,
      state,
      needsAttention: named.has(table),
      syncedTo: syncedTo ?? undefined,
      verifiedAt: verifiedAt ?? undefined,
      waitsFor: waitsFor ?? undefined,
      copy: copy ?? undefined,
    });
  for (const { table, reason } of status?.leftOut ?? [])
    if ((rows.get(table)?.state ?? "stopped") === "stopped")
      rows.set(table, { ...rows.get(table), table, state: "left-out", needsAttention: true, waitsFor: reason });
  return rows;
}

export const overviewOf = (snapshot: Snapshot, about: Pick<Overview, "name" | "version">): Overview => ({
  ...about,
  atMs: snapshot.atMs,
  failing: snapshot.health.failing.map(inBrief),
  lagSeconds: snapshot.status?.lagSeconds ?? null,
  slotBytes: snapshot.status?.slotBytes ?? null,
  tables: snapshot.status ? [...rowsOf(snapshot).values()] : null,
});

export function detailOf(snapshot: Snapshot, name: string): TableDetail | null {
  const row = rowsOf(snapshot).get(name);
  if (!row || !snapshot.status) return null;
  const status = onePerName(snapshot.status.tables).get(name) ?? null;
  return {
    row,
    causes: snapshot.health.failing.flatMap(({ rule, title, causes }) =>
      causes.filter(({ table }) => table === name).map((cause) => ({ ...cause, rule, title })),
    ),
    status,
    columns: status ? columnsOf(snapshot.saved, name) : [],
  };
}
