// What the commands read of a pipe's state, and the little that they write to it.

import { orElse, WalhouseError } from "../common/errors.ts";
import { changeControl, untilFree } from "../engine/capture/release.ts";
import type { LeftOut, SourceTable } from "../engine/catalog/catalog.ts";
import type { Services } from "../engine/extensions.ts";
import { shownName } from "../engine/table/placement.ts";
import type { TableState } from "../engine/table/table-state.ts";
import { auditDocument } from "../features/audit/state.ts";
import { matcher, parseTableName } from "../settings/table-names.ts";
import { allEntries } from "../state/document.ts";

type Stored = Pick<Services, "state">;

export const notSetUp = ({ settings }: Pick<Services, "settings">): WalhouseError =>
  new WalhouseError("NOT_SET_UP", `Pipe ${settings.name} is not set up`);

export async function requireSetUp(services: Pick<Services, "state" | "settings">): Promise<void> {
  if (!(await services.state.poller.head())) throw notSetUp(services);
}

/**
 * Runs `work` while no function but the poller can write the state. The audit's lease is taken first, since the audit
 * may wait for batch-sync's while it has its own.
 */
export function withWritersLocked<T>(services: Services, work: () => Promise<T>): Promise<T> {
  const { sync, copy } = services.state;
  return [auditDocument(services), sync, copy].reduceRight(
    (inner, document) => () => untilFree(() => document.lock(inner)),
    work,
  )();
}

export const notReplicated = (name: string): WalhouseError =>
  new WalhouseError("TABLE_MISSING", `${name} is not a replicated table; \`walhouse status\` lists those`);

/** What the pipe has seen so far: the settings follow renames by it, and no script may publish whole what was filtered. */
export async function savedCatalog({ state }: Stored): Promise<{ entries: SourceTable[]; filtered: string[] }> {
  const saved = await state.poller.read(allEntries).catch(orElse(undefined, "NOT_SET_UP"));
  return { entries: [...(saved?.entries.values() ?? [])], filtered: saved?.overview?.filtered ?? [] };
}

export async function savedTables({ state }: Stored): Promise<TableState[]> {
  const saved = await state.sync.read(allEntries).catch(orElse(undefined, "NOT_SET_UP"));
  return [...(saved?.entries.values() ?? [])];
}

export const savedTable = async ({ state }: Stored, oid: number): Promise<TableState | undefined> =>
  (await state.sync.read(() => [oid])).entries.get(oid);

export async function setPaused(services: Pick<Services, "state" | "settings">, paused: boolean): Promise<void> {
  await requireSetUp(services);
  await changeControl(services, (wanted) => ({ ...wanted, paused }));
}

/** Whether a name that the user gave means this table: it is a Postgres name or pattern, or a ClickHouse name. */
export function nameMatcher(name: string): (table: TableState) => boolean {
  const matches = matcher(name);
  return ({ source, targetName }) => matches(source) || targetName === name;
}

export interface FoundTables {
  tables: TableState[];
  /** The tables that are selected, but not replicated. */
  leftOut: LeftOut[];
}

function findTable(all: FoundTables, name: string): FoundTables {
  const matches = matcher(name);
  const bySource = all.tables.filter(({ source }) => matches(source));
  const leftOut = all.leftOut.filter(({ table, source }) => matches(source ?? parseTableName(table)));
  const tables =
    bySource.length + leftOut.length > 0 ? bySource : all.tables.filter(({ targetName }) => targetName === name);
  if (tables.length > 0) return { tables, leftOut };
  const [why] = leftOut;
  if (!why) throw notReplicated(name);
  throw new WalhouseError(
    "TABLE_LEFT_OUT",
    `${why.table} is not replicated: ${why.reason}${why.fix ? `. Fix: ${why.fix}` : ""}`,
  );
}

/** The tables that `names` mean. A Postgres name beats a ClickHouse name. With no names, all. */
export async function findTables(
  services: Pick<Services, "state" | "settings">,
  names: string[],
): Promise<FoundTables> {
  const [{ entries }, { head, overview }] = await Promise.all([
    services.state.sync.read(allEntries),
    services.state.poller.read(),
  ]);
  if (!head) throw notSetUp(services);
  const live = [...entries.values()].filter(({ stopped }) => !stopped).sort((a, b) => a.oid - b.oid);
  const all = { tables: live, leftOut: overview?.leftOut ?? [] };
  if (names.length === 0) return all;
  const found = names.map((name) => findTable(all, name));
  return {
    tables: [...new Set(found.flatMap(({ tables }) => tables))],
    leftOut: [...new Set(found.flatMap(({ leftOut }) => leftOut))],
  };
}

/** The tables that are left out, while readers of their name in ClickHouse still get some table's old rows. */
export function staleNames(tables: TableState[], leftOut: LeftOut[]): LeftOut[] {
  const held = new Set(tables.map(shownName));
  return leftOut.filter(({ targetName }) => targetName !== undefined && held.has(targetName));
}
