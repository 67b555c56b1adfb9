import { setTimeout as sleep } from "node:timers/promises";
import { WalhouseError } from "../../core/errors.ts";
import { matcher } from "../../core/settings/table-names.ts";
import type { Control } from "../../core/state.ts";
import { newId, type Replica } from "../../core/table/replica.ts";
import type { Document, Lease } from "../../stores/document.ts";
import type { Runtime } from "../runtime.ts";
import { notSetUp } from "./status.ts";

/** Waits for the lease. Its holder lets go, or dies and lets it lapse. */
export async function holdPatiently<Head, Body>(
  document: Document<Head, Body>,
  work: (lease: Lease<Head, Body>) => Promise<void>,
): Promise<void> {
  while ((await document.hold(work)) === "busy") await sleep(200);
}

export function changeControl({ aws }: Runtime, change: (control: Control) => Control): Promise<void> {
  return holdPatiently(aws.control, (lease) => lease.save(change(lease.head ?? {})));
}

/** The replicated tables that `names` mean: Postgres names or patterns, or else ClickHouse names. With none, all. */
export async function findReplicas(runtime: Runtime, names: string[]): Promise<Replica[]> {
  const { body } = await runtime.aws.sync.read();
  if (!body && !(await runtime.aws.poller.head())) throw notSetUp(runtime);
  const live = (body?.replicas ?? []).filter((replica) => !replica.absent);
  const found = names.flatMap((name) => {
    const bySource = live.filter((replica) => matcher(name)(replica.source));
    const matches = bySource.length > 0 ? bySource : live.filter((replica) => replica.target === name);
    if (matches.length === 0)
      throw new WalhouseError("TABLE_MISSING", `${name} is not a replicated table; \`walhouse status\` lists those`);
    return matches;
  });
  return names.length === 0 ? live : [...new Set(found)];
}

export async function requestRefresh(runtime: Runtime, replicas: Replica[]): Promise<void> {
  const id = newId();
  const asked = Object.fromEntries(replicas.map((replica) => [replica.oid, id]));
  const answered = (await runtime.aws.sync.head())?.request;
  await changeControl(runtime, ({ refresh, ...control }) => ({
    ...control,
    refresh: { id, tables: { ...(refresh?.id === answered ? {} : refresh?.tables), ...asked } },
  }));
}
