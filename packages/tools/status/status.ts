import { type Problem, remedyOf, toProblem } from "../../common/errors.ts";
import type { Services } from "../../engine/extensions.ts";
import type { OpenTransaction } from "../../engine/stream/transactions.ts";
import { newTableState } from "../../engine/table/table-state.ts";
import { readResults } from "../../features/audit/state.ts";
import { type BrokenView, brokenViews } from "../../features/views/dependents.ts";
import { type RefusedWrite, refusedWrites } from "../../postgres/catalog/refused-writes.ts";
import { openTransactions } from "../../postgres/catalog/transactions.ts";
import { readSlot } from "../../postgres/replication/slot.ts";
import { allEntries } from "../../state/document.ts";
import { WORKERS, type WorkerName } from "../../state/pipe-state.ts";
import { notSetUp } from "../saved-state.ts";
import { type TableStatus, tableStatus } from "./table-status.ts";

const LONG_TRANSACTION_SECONDS = 60;

/** What `walhouse status --json` prints. Fields may be added; none is renamed or removed. */
export interface Status {
  name: string;
  paused: boolean;
  lagSeconds: number | null;
  slotBytes: number | null;
  queueDepth: number;
  /** Why the slot could not be measured. */
  sourceProblem: Problem | null;
  /** The oldest open transaction, if it is old or slows the poller. The slot keeps all WAL since its first write. */
  longTransaction: (OpenTransaction & { seconds: number | null }) | null;
  /** The tables on which the publication makes Postgres refuse the application's updates and deletes. */
  refusedWrites: RefusedWrite[];
  /** Users' views and dictionaries that read a replicated table, and fail. None are listed while ClickHouse is down. */
  brokenViews: BrokenView[];
  /** The functions whose last run failed. */
  errors: (Problem & { function: WorkerName; remedy: string; at: string })[];
  tables: TableStatus[];
  leftOut: { table: string; reason: string; fix: string | null }[];
}

type SourceStatus = Pick<Status, "slotBytes" | "sourceProblem" | "longTransaction" | "refusedWrites">;

async function askSource(
  { source, settings }: Pick<Services, "source" | "settings">,
  throttled: boolean,
): Promise<SourceStatus> {
  try {
    return await source.session(async (session) => {
      const slot = await readSlot(session, settings.name);
      const [oldest] = await openTransactions(session);
      const isLong = oldest && (throttled || (oldest.seconds ?? 0) >= LONG_TRANSACTION_SECONDS);
      return {
        slotBytes: slot?.heldBytes ?? null,
        sourceProblem: null,
        longTransaction: isLong ? oldest : null,
        refusedWrites: await refusedWrites(session, settings.name),
      };
    });
  } catch (error) {
    return { slotBytes: null, sourceProblem: toProblem(error), longTransaction: null, refusedWrites: [] };
  }
}

export async function readStatus(services: Services): Promise<Status> {
  const { state, stores, settings } = services;
  const [control, poller, sync, queueDepth, errors, audited] = await Promise.all([
    state.control.head(),
    state.poller.read(allEntries),
    state.sync.read(allEntries),
    stores.queue.depth(),
    state.lastErrors.read(WORKERS),
    readResults(services),
  ]);
  // A poller that has never got as far as a checkpoint may have said why.
  if (!poller.head && errors.size === 0) throw notSetUp(services);
  const unseen = [...poller.entries.values()].filter((source) => !source.absent && !sync.entries.has(source.oid));
  const tables = [
    ...sync.entries.values(),
    ...unseen.map((source) => newTableState(source, { kind: "empty", sinceMs: Date.now() })),
  ];
  const progress = await state.progressOf(tables);
  const { slotBytes, ...fromSource } = await askSource(services, poller.head?.throttledUntilMs !== undefined);
  return {
    name: settings.name,
    paused: control?.paused ?? false,
    lagSeconds: sync.head?.timeMs ? Math.max(0, Math.round((Date.now() - sync.head.timeMs) / 1000)) : null,
    slotBytes,
    queueDepth,
    ...fromSource,
    brokenViews: await Promise.try(() =>
      brokenViews(services.target, [
        ...new Set(tables.flatMap(({ targetName, groups = [] }) => [targetName, ...groups])),
      ]),
    ).catch(() => []),
    errors: [...errors].map(([name, { code, message, atMs }]) => ({
      function: name,
      code,
      message,
      remedy: remedyOf(code),
      at: new Date(atMs).toISOString(),
    })),
    tables: tables
      .map((table) =>
        tableStatus(table, services, {
          source: poller.entries.get(table.oid),
          progress,
          all: tables,
          audited: audited[table.oid],
          streamTime: sync.head ?? { timeMs: 0 },
        }),
      )
      .sort((a, b) => a.table.localeCompare(b.table)),
    leftOut: (poller.overview?.leftOut ?? []).map(({ table, reason, fix }) => ({ table, reason, fix: fix ?? null })),
  };
}
