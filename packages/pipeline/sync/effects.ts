// What follows a save.
import type { Effect } from "../../core/table/lifecycle/events.ts";
import { type Replica, runningCopiesOf } from "../../core/table/replica.ts";
import { ParkedSegments } from "../../stores/parked-segments.ts";
import type { Runtime } from "../runtime.ts";

export interface TableEffect {
  table: string;
  effect: Effect;
}

export async function runEffects({ telemetry, invoker }: Runtime, effects: TableEffect[]): Promise<void> {
  for (const { table, effect } of effects) {
    if (effect.kind === "log") telemetry.log(effect.level, effect.message, { table });
    else if (effect.kind === "count") telemetry.metric(effect.metric, effect.value);
  }
  if (effects.some(({ effect }) => effect.kind === "wake-copy")) await invoker.start("copy", {});
}

const jobIdsOf = (replica: Replica | undefined): string[] =>
  replica ? runningCopiesOf(replica).map(({ id }) => id) : [];

/** Lets go of the records and the parked changes that the tables no longer refer to. */
export async function discardUnused(
  { state, stores }: Runtime,
  changes: { before?: Replica; now?: Replica }[],
): Promise<void> {
  await state.progress.delete(
    changes.flatMap(({ before, now }) => jobIdsOf(before).filter((id) => !jobIdsOf(now).includes(id))),
  );
  await state.lastWrites.delete(changes.flatMap(({ before, now }) => (before && !now ? [before.oid] : [])));
  for (const { before, now } of changes) {
    if (!before?.parked || before.parked.from === now?.parked?.from) continue;
    await new ParkedSegments(stores.blobs, before.oid).discardUpTo(now?.parked?.from ?? before.parked.to);
  }
}
