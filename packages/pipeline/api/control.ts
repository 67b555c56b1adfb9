import { setTimeout as sleep } from "node:timers/promises";
import { WalhouseError } from "../../core/errors.ts";
import { matcher } from "../../core/settings/table-names.ts";
import type { Control } from "../../core/stream/checkpoints.ts";
import type { Replica } from "../../core/table/replica.ts";
import { allEntries } from "../../stores/document.ts";
import { newId } from "../../system/ids.ts";
import type { Runtime } from "../runtime.ts";

export const notSetUp = ({ settings }: Runtime): WalhouseError =>
  new WalhouseError("NOT_SET_UP", `Pipe ${settings.name} is not set up`);

/** Repeats `work` while it finds its lease taken. The holder lets go, or dies and lets it lapse. */
export async function untilFree<T>(work: () => Promise<T | "busy">): Promise<T> {
  for (; ; await sleep(200)) {
    const result = await work();
    if (result !== "busy") return result;
  }
}

export const changeControl = ({ state }: Runtime, change: (control: Control) => Control): Promise<void> =>
  untilFree(() => state.control.hold((lease) => lease.save(change(lease.head ?? {}))));

/** The replicated tables that `names` mean: Postgres names or patterns, or else ClickHouse names. With none, all. */
export async function findReplicas(runtime: Runtime, names: string[]): Promise<Replica[]> {
  const { head, entries } = await runtime.state.sync.read(allEntries);
  if (!head && !(await runtime.state.poller.head())) throw notSetUp(runtime);
  const live = [...entries.values()].filter(({ phase }) => phase.kind !== "stopped").sort((a, b) => a.oid - b.oid);
  const found = names.flatMap((name) => {
    const isMeant = matcher(name);
    const bySource = live.filter((replica) => isMeant(replica.source));
    const matches = bySource.length > 0 ? bySource : live.filter((replica) => replica.targetName === name);
    if (matches.length === 0)
      throw new WalhouseError("TABLE_MISSING", `${name} is not a replicated table; \`walhouse status\` lists those`);
    return matches;
  });
  return names.length === 0 ? live : [...new Set(found)];
}

export async function requestRefresh(runtime: Runtime, replicas: Replica[]): Promise<void> {
  const id = newId();
  const asked = Object.fromEntries(replicas.map((replica) => [replica.oid, id]));
  const answered = (await runtime.state.sync.head())?.request;
  await changeControl(runtime, ({ refresh, ...control }) => ({
    ...control,
    refresh: { id, tables: { ...(refresh?.id === answered ? {} : refresh?.tables), ...asked } },
  }));
}
