import { type Problem, remedyOf } from "../../common/errors.ts";
import type { SourceTable } from "../../engine/catalog/catalog.ts";
import { addUnfit, type CopyProgress, paceOf } from "../../engine/table/backfill.ts";
import { type Copies, retryOf, type StateName, stateOf, waitsFor } from "../../engine/table/blockers.ts";
import { syncedToMs } from "../../engine/table/freshness.ts";
import {
  copiesOf,
  type HistoryEntry,
  refreshNeedOf,
  type TableState,
  targetOf,
} from "../../engine/table/table-state.ts";
import { qualified } from "../../settings/table-names.ts";

const RETAINED_NOTES = 20;

/** Part of what `walhouse status --json` prints. Fields may be added; none is renamed or removed. */
export interface TableStatus {
  table: string;
  target: string;
  state: StateName;
  /** By its key; with no key, by appending its inserts and reloading it after other changes; or by reloading alone. */
  replication: "key" | "append" | "reload";
  /** With no key: how often it has been reloaded, why it has none, and what would give it one. */
  keyless: { reloads: number; reason: string; fix: string | null } | null;
  /** The source's time up to which it is complete. */
  syncedTo: string | null;
  /** What keeps it from being as fresh as the pipe. */
  waitsFor: string | null;
  problem: (Problem & { remedy: string; attempts: number; retryAt: string }) | null;
  copy: {
    rows: number;
    percent: number;
    waitingForTransactions: number;
    rowsPerSecond: number | null;
    secondsLeft: number | null;
  } | null;
  refreshNeeded: string | null;
  /** Counts by column name. */
  unfitValues: Record<string, number>;
  notes: string[];
  history: HistoryEntry[];
}

export function tableNotes({ generated, unmatched, columns, filtered }: SourceTable): string[] {
  return [
    ...generated.map((name) => `generated column ${name} is left out, since the server does not publish it`),
    ...unmatched.exclude.map((name) => `\`exclude\` names ${name}, and the table has no such column`),
    ...unmatched.include.map((name) => `\`include\` names ${name}, and the table has no such column`),
    ...columns.flatMap(({ name, unpublished }) =>
      unpublished ? [`column ${name} is left out by the publication's column list`] : [],
    ),
    ...(filtered ? ["the publication filters its rows or columns"] : []),
    ...unmatched.types.map((name) => `\`types\` names ${name}, and the table has no such column`),
  ];
}

function copyStatus(reports: CopyProgress[]): NonNullable<TableStatus["copy"]> {
  const sum = (value: (progress: CopyProgress) => number | undefined): number =>
    reports.reduce((total, progress) => total + (value(progress) ?? 0), 0);
  return {
    rows: sum(({ rows }) => rows),
    percent: Math.floor(
      (100 * sum(({ scan }) => scan?.pagesDone)) /
        Math.max(
          1,
          sum(({ scan }) => scan?.pagesTotal),
        ),
    ),
    waitingForTransactions: sum(({ writers }) => writers?.length),
    ...paceOf(reports),
  };
}

export function tableStatus(
  replica: TableState,
  source: SourceTable | undefined,
  copies: Copies,
  streamTimeMs: number,
): TableStatus {
  const { phase } = replica;
  const keyless = source
    ? source.keyless
    : replica.keyless && { ...replica.keyless, reason: "it has no key", fix: undefined };
  const [retry, jobs] = [retryOf(replica, copies), copiesOf(replica)];
  const reports = jobs.flatMap((job) => copies.get(job.id) ?? []);
  const syncedTo = syncedToMs(replica, streamTimeMs);
  const columns = targetOf(replica)?.layout.columns ?? [];
  const unfit = addUnfit(replica.unfit, ...reports.map((progress) => progress.unfit));
  const state = stateOf(replica, copies);
  return {
    table: qualified(replica.source),
    target: replica.targetName,
    state,
    replication: keyless ? (keyless.appends ? "append" : "reload") : "key",
    keyless: keyless
      ? { reloads: replica.keyless?.reloads ?? 0, reason: keyless.reason, fix: keyless.fix ?? null }
      : null,
    syncedTo: syncedTo ? new Date(syncedTo).toISOString() : null,
    waitsFor: waitsFor(replica, copies) ?? null,
    problem: retry
      ? {
          ...retry.problem,
          remedy: remedyOf(retry.problem.code),
          attempts: retry.attempts,
          retryAt: new Date(retry.retryAtMs).toISOString(),
        }
      : null,
    copy: jobs.length > 0 ? copyStatus(reports) : null,
    refreshNeeded: (state !== "copying" && refreshNeedOf(replica)?.reason) || null,
    unfitValues: Object.fromEntries(
      columns.flatMap(({ attnum, name }) => (unfit[attnum] ? [[name, unfit[attnum]]] : [])),
    ),
    notes: [
      ...(phase.kind === "stopped" ? [`its rows are kept, and it is replicated no more: ${phase.reason}`] : []),
      ...[...new Set(replica.retained.map(({ note }) => note))]
        .slice(-RETAINED_NOTES)
        .map((note) => `${note}; the rows are kept until \`walhouse refresh\``),
      ...columns.filter((column) => column.dropped).map((column) => `column ${column.name} was dropped in Postgres`),
      ...(source && !source.absent ? tableNotes(source) : []),
    ],
    history: replica.history,
  };
}
