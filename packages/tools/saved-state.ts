// What the commands that also work before `setup` read of a pipe's state.

import { setTimeout as sleep } from "node:timers/promises";
import { hasCode, WalhouseError } from "../common/errors.ts";
import type { LeftOut, SourceTable } from "../engine/catalog/catalog.ts";
import type { Services } from "../engine/services.ts";
import type { Control } from "../engine/stream/checkpoints.ts";
import type { TableState } from "../engine/table/table-state.ts";
import { matcher, parseTableName } from "../settings/table-names.ts";
import { allEntries } from "../state/document.ts";

/** What the pipe has seen so far: the settings follow renames by it, and no script may publish whole what was filtered. */
export async function savedCatalog({ state }: Services): Promise<{ entries: SourceTable[]; filtered: string[] }> {
  const saved = await unlessNotSetUp(() => state.poller.read(allEntries), undefined);
  return { entries: [...(saved?.entries.values() ?? [])], filtered: saved?.overview?.filtered ?? [] };
}

export const savedTables = ({ state }: Services): Promise<TableState[]> =>
  unlessNotSetUp(async () => [...(await state.sync.read(allEntries)).entries.values()], []);

export const notSetUp = ({ settings }: Services): WalhouseError =>
  new WalhouseError("NOT_SET_UP", `Pipe ${settings.name} is not set up`);

/** Repeats `work` while it finds its lease taken. The holder lets go, or dies and lets it lapse. */
export async function untilFree<T>(work: () => Promise<T | "busy">): Promise<T> {
  for (; ; await sleep(200)) {
    const result = await work();
    if (result !== "busy") return result;
  }
}

export const changeControl = ({ state }: Services, change: (control: Control) => Control): Promise<void> =>
  untilFree(() => state.control.hold((lease) => lease.save(change(lease.head ?? {}))));

/** What the pipe has saved, or `nothing` if even its stores are missing. */
export const unlessNotSetUp = <T>(read: () => Promise<T>, nothing: T): Promise<T> =>
  Promise.try(read).catch((error: unknown) => (hasCode(error, "NOT_SET_UP") ? nothing : Promise.reject(error)));

/** Whether a name that the user gave means this table: it is a Postgres name or pattern, or a ClickHouse name. */
export function nameMatcher(name: string): (table: Pick<TableState, "source" | "targetName">) => boolean {
  const matches = matcher(name);
  return ({ source, targetName }) => matches(source) || targetName === name;
}

export interface Found {
  replicas: TableState[];
  /** The tables that are selected, but not replicated. */
  leftOut: LeftOut[];
}

/** The tables that `names` mean. A Postgres name beats a ClickHouse name. With no names, all. */
export async function findTables(services: Services, names: string[]): Promise<Found> {
  const [{ entries }, { head, overview }] = await Promise.all([
    services.state.sync.read(allEntries),
    services.state.poller.read(),
  ]);
  if (!head) throw notSetUp(services);
  const live = [...entries.values()].filter(({ phase }) => phase.kind !== "stopped").sort((a, b) => a.oid - b.oid);
  const all = { replicas: live, leftOut: overview?.leftOut ?? [] };
  const found = names.map((name): Found => {
    const matches = matcher(name);
    const bySource = live.filter((replica) => matches(replica.source));
    const leftOut = all.leftOut.filter(({ table }) => matches(parseTableName(table)));
    const replicas =
      bySource.length + leftOut.length > 0 ? bySource : live.filter((replica) => replica.targetName === name);
    if (replicas.length > 0) return { replicas, leftOut };
    const [why] = leftOut;
    if (why)
      throw new WalhouseError(
        "TABLE_LEFT_OUT",
        `${why.table} is not replicated: ${why.reason}${why.fix ? `. Fix: ${why.fix}` : ""}`,
      );
    throw new WalhouseError("TABLE_MISSING", `${name} is not a replicated table; \`walhouse status\` lists those`);
  });
  if (names.length === 0) return all;
  return {
    replicas: [...new Set(found.flatMap(({ replicas }) => replicas))],
    leftOut: [...new Set(found.flatMap(({ leftOut }) => leftOut))],
  };
}
