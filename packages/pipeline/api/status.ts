import { type Problem, toProblem } from "../../core/errors.ts";
import { newReplica, runningCopiesOf } from "../../core/table/replica.ts";
import { readSlot } from "../../postgres/replication/slot.ts";
import { allEntries } from "../../stores/document.ts";
import type { Runtime } from "../runtime.ts";
import { notSetUp } from "./control.ts";
import { type TableStatus, tableStatus } from "./table-status.ts";

/** What `walhouse status --json` prints. Fields may be added; none is renamed or removed. */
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

async function measureSlot(runtime: Runtime): Promise<Pick<Status, "slotBytes" | "sourceProblem">> {
  try {
    const slot = await runtime.source.session((session) => readSlot(session, runtime.settings.name));
    return { slotBytes: slot?.heldBytes ?? null, sourceProblem: null };
  } catch (error) {
    return { slotBytes: null, sourceProblem: toProblem(error) };
  }
}

export async function readStatus(runtime: Runtime): Promise<Status> {
  const { state, stores, settings } = runtime;
  const [control, poller, sync, queueDepth] = await Promise.all([
    state.control.head(),
    state.poller.read(allEntries),
    state.sync.read(allEntries),
    stores.queue.depth(),
  ]);
  if (!poller.head) throw notSetUp(runtime);
  const unseen = [...poller.entries.values()].filter((source) => !source.absent && !sync.entries.has(source.oid));
  const replicas = [...sync.entries.values(), ...unseen.map(newReplica)];
  const copies = await state.readProgress(replicas.flatMap(runningCopiesOf).map(({ id }) => id));
  const { slotBytes, sourceProblem } = await measureSlot(runtime);
  return {
    name: settings.name,
    paused: control?.paused ?? false,
    lagSeconds: sync.head?.timeMs ? Math.max(0, Math.round((Date.now() - sync.head.timeMs) / 1000)) : null,
    slotBytes,
    queueDepth,
    sourceProblem,
    tables: replicas
      .map((replica) => tableStatus(replica, poller.entries.get(replica.oid), copies))
      .sort((a, b) => a.table.localeCompare(b.table)),
    leftOut: (poller.overview?.leftOut ?? []).map(({ table, reason, fix }) => ({ table, reason, fix: fix ?? null })),
  };
}
