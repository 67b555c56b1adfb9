import type { LeftOut, SourceTable } from "../../core/catalog/catalog.ts";
import { type Problem, remedyOf, toProblem, WalhouseError } from "../../core/errors.ts";
import { qualified } from "../../core/settings/table-names.ts";
import { type Copies, hasWork, setbackOf } from "../../core/state.ts";
import { countUnfit, type HistoryEntry, newReplica, type Replica } from "../../core/table/replica.ts";
import { readSlot } from "../../postgres/replication/slot.ts";
import type { Runtime } from "../runtime.ts";

/** The shapes below are what `walhouse status --json` prints. Fields may be added; none is renamed or removed. */
export interface TableStatus {
  table: string;
  target: string;
  state: "waiting" | "streaming" | "copying" | "catching-up" | "paused" | "needs-refresh" | "stopped";
  problem: (Problem & { remedy: string; attempts: number; retryAt: string }) | null;
  copy: { rows: number; percent: number; waitingForTransactions: number } | null;
  refreshNeeded: string | null;
  /** Counts by column name. */
  unfitValues: Record<string, number>;
  notes: string[];
  history: HistoryEntry[];
}

export interface Status {
  name: string;
  paused: boolean;
  lagSeconds: number | null;
  slotBytes: number | null;
  queueDepth: number;
  /** Why the slot could not be measured. */
  sourceProblem: Problem | null;
  tables: TableStatus[];
  leftOut: { table: string; reason: string; fix: string | null }[];
}

export function tableNotes({ generated, unmatched }: SourceTable): string[] {
  return [
    ...generated.map((name) => `generated column ${name} is left out, since the server does not publish it`),
    ...unmatched.exclude.map((name) => `\`exclude\` names ${name}, and the table has no such column`),
    ...unmatched.types.map((name) => `\`types\` names ${name}, and the table has no such column`),
  ];
}

export function copyStatus({ copies: jobs }: Replica, copies: Copies): TableStatus["copy"] {
  if (jobs.length === 0) return null;
  const all = jobs.flatMap((job) => copies[job.id] ?? []);
  const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);
  const leaves = all.flatMap((progress) => progress.leaves ?? []);
  const done = sum(leaves.map((leaf) => leaf.next + leaf.ahead.length));
  return {
    rows: sum(all.map((progress) => progress.rows)),
    percent: Math.floor((100 * done) / Math.max(1, sum(leaves.map((leaf) => leaf.chunks)))),
    waitingForTransactions: sum(all.map((progress) => progress.writers?.length ?? 0)),
  };
}

function stateOf(replica: Replica, copies: Copies): TableStatus["state"] {
  if (replica.absent) return "stopped";
  if (setbackOf(replica, copies)) return "paused";
  if (!replica.table) return "waiting";
  if (replica.refreshNeeded) return "needs-refresh";
  if (replica.copies.length > 0) return "copying";
  return hasWork(replica, copies) ? "catching-up" : "streaming";
}

function tableStatus(replica: Replica, source: SourceTable | undefined, copies: Copies): TableStatus {
  const setback = setbackOf(replica, copies);
  const columns = replica.table?.layout.columns ?? [];
  const unfit = { ...replica.unfit };
  for (const job of replica.copies) countUnfit(unfit, copies[job.id]?.unfit ?? {});
  return {
    table: qualified(replica.source),
    target: replica.target,
    state: stateOf(replica, copies),
    problem: setback
      ? {
          ...setback.problem,
          remedy: remedyOf(setback.problem.code),
          attempts: setback.attempts,
          retryAt: new Date(setback.retryAtMs).toISOString(),
        }
      : null,
    copy: copyStatus(replica, copies),
    refreshNeeded: replica.refreshNeeded?.reason ?? null,
    unfitValues: Object.fromEntries(
      columns.flatMap(({ attnum, name }) => (unfit[attnum] ? [[name, unfit[attnum]]] : [])),
    ),
    notes: [
      ...(replica.absent ? [`its rows are kept, and it is replicated no more: ${replica.absent}`] : []),
      ...replica.keptRows.map((event) => `${event}; the rows are kept until a refresh`),
      ...columns.filter((column) => column.dropped).map((column) => `column ${column.name} was dropped in Postgres`),
      ...(source && !source.absent ? tableNotes(source) : []),
    ],
    history: replica.history,
  };
}

export const notSetUp = ({ settings }: Runtime): WalhouseError =>
  new WalhouseError("NOT_SET_UP", `Pipe ${settings.name} is not set up`);

export async function readStatus(runtime: Runtime): Promise<Status> {
  const { aws, settings } = runtime;
  const [control, poller, sync, copy, queueDepth] = await Promise.all([
    aws.control.head(),
    aws.poller.read(),
    aws.sync.read(),
    aws.copy.read(),
    aws.queue.depth(),
  ]);
  if (!poller.head) throw notSetUp(runtime);
  let sourceProblem: Problem | null = null;
  const slot = await runtime.source
    .session((session) => readSlot(session, settings.name))
    .catch((error: unknown) => {
      sourceProblem = toProblem(error);
    });
  const sources = new Map(poller.body?.tables.map((table) => [table.oid, table]));
  const replicas = new Map(sync.body?.replicas.map((replica) => [replica.oid, replica]));
  for (const source of sources.values())
    if (!source.absent && !replicas.has(source.oid))
      replicas.set(source.oid, newReplica(source.oid, source, source.target));
  return {
    name: settings.name,
    paused: control?.paused ?? false,
    lagSeconds: sync.head?.timeMs ? Math.max(0, Math.round((Date.now() - sync.head.timeMs) / 1000)) : null,
    slotBytes: slot ? slot.heldBytes : null,
    queueDepth,
    sourceProblem,
    tables: [...replicas.values()]
      .map((replica) => tableStatus(replica, sources.get(replica.oid), copy.body ?? {}))
      .sort((a, b) => a.table.localeCompare(b.table)),
    leftOut: (poller.body?.leftOut ?? []).map(({ table, reason, fix }: LeftOut) => ({
      table,
      reason,
      fix: fix ?? null,
    })),
  };
}
