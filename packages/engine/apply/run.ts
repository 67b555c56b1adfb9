import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { clickhouseDialect } from "../../clickhouse/ddl/dialect.ts";
import { policyOf, scopeOf, toProblem } from "../../common/errors.ts";
import { newId } from "../../common/ids.ts";
import { qualified } from "../../settings/table-names.ts";
import type { Lease } from "../../state/document.ts";
import type { SyncParts } from "../../state/formats/documents.ts";
import { ParkedSegments } from "../../state/segments.ts";
import { type Invocation, reportGap, type Services } from "../services.ts";
import type { FollowedCatalog, PollerCheckpoint, SyncCheckpoint, Workload } from "../stream/checkpoints.ts";
import { epochOf, ORIGIN } from "../stream/position.ts";
import { isPaused, type TableSummary, workloadOf } from "../table/blockers.ts";
import type { Dialect, Effect, TableEvent } from "../table/lifecycle/events.ts";
import { step } from "../table/lifecycle/step.ts";
import { runningCopiesOf, type TableState, targetOf } from "../table/table-state.ts";
import type { TargetTable } from "../table/target-table.ts";

/** An error that usually passes, and that came this quickly, gets two more tries on the spot. */
const QUICK_FAILURE_MS = 1000;
const QUICK_RETRY_MS = [100, 500];

/** How long one table may keep the others waiting. */
export const TURN_MS = 30_000;

/** One run of batch-sync: it loads tables, steps them, saves them, and then runs the effects. */
export class SyncRun implements Invocation {
  readonly services: Services;
  readonly timeLeftMs: () => number;
  readonly lease: Lease<SyncParts>;
  readonly dialect: Dialect;
  /** What the next save will write, beside the workload. */
  readonly checkpoint: Omit<SyncCheckpoint, keyof Workload>;
  followed: FollowedCatalog;
  /** The tables that were found under their names in this run. */
  readonly located = new Set<number>();
  /** By UUID, the TTL clauses that tables had when they were last listed. */
  ttls = new Map<string, string>();
  /** The tables whose last write was looked up in this run. */
  readonly checked = new Set<number>();
  /** The tables that are loaded. One that has been removed is undefined. */
  readonly #replicas = new Map<number, TableState | undefined>();
  /** For each table that has changed since the last save, how it was then. */
  readonly #unsaved = new Map<number, TableState | undefined>();
  readonly #effects: TableEffect[] = [];

  constructor({ services, timeLeftMs }: Invocation, lease: Lease<SyncParts>, { origin }: PollerCheckpoint) {
    const { cursor = origin, timeMs = epochOf(origin) * 1000, request, watchUntilMs = 0 } = lease.head ?? {};
    this.services = services;
    this.timeLeftMs = timeLeftMs;
    this.lease = lease;
    this.dialect = clickhouseDialect(services.owner);
    this.checkpoint = { cursor, timeMs, request, watchUntilMs: watchUntilMs > Date.now() ? watchUntilMs : undefined };
    this.followed = lease.overview ?? { revision: ORIGIN, reserved: [] };
  }

  /** The tables that are loaded. Those always include the active ones. */
  get replicas(): TableState[] {
    return [...this.#replicas.values()].filter((replica) => replica !== undefined);
  }

  get(oid: number): TableState | undefined {
    return this.#replicas.get(oid);
  }

  targetOf(oid: number): TargetTable | undefined {
    const replica = this.get(oid);
    return replica && targetOf(replica);
  }

  /** What the index says of a table that is not loaded. */
  summaryOf(oid: number): TableSummary | undefined {
    return this.#replicas.has(oid) ? undefined : this.lease.summaries.get(oid);
  }

  /** A table whose state is lost is removed. The catalog is then followed from the start, which brings it back as new. */
  async load(oids: Iterable<number>): Promise<void> {
    const { entries, lost } = await this.lease.load([...oids].filter((oid) => !this.#replicas.has(oid)));
    for (const [oid, replica] of entries) this.#replicas.set(oid, replica);
    if (lost.length === 0) return;
    reportGap(this.services, "some of the saved schemas were lost");
    for (const oid of lost) this.#set(oid, undefined);
    this.followed = { ...this.followed, revision: ORIGIN };
  }

  loadAll(): Promise<void> {
    return this.load(this.lease.summaries.keys());
  }

  add(replica: TableState): void {
    this.#set(replica.oid, replica);
  }

  /** Takes a loaded table one step through its lifecycle. */
  apply(oid: number, event: TableEvent): void {
    const before = this.get(oid);
    const replica = before && this.#step(before, event);
    if (!isDeepStrictEqual(replica, before)) this.#set(oid, replica);
  }

  /** For a step that gives tables other OIDs. They all change at once, since one may take another's. */
  applyToAll(replicas: TableState[], eventFor: (replica: TableState) => TableEvent): void {
    const stepped = replicas.flatMap((replica) => this.#step(replica, eventFor(replica)) ?? []);
    for (const { oid } of replicas) this.#set(oid, undefined);
    for (const replica of stepped) this.add(replica);
  }

  /** Does one table's work unless it is paused, and pauses it if that fails. `work` must be safe to repeat. */
  async attempt(oid: number, work: (replica: TableState) => Promise<unknown>): Promise<boolean> {
    for (let tries = 0; ; tries++) {
      const [replica, startMs] = [this.get(oid), Date.now()];
      if (!replica || isPaused(replica)) return false;
      try {
        await work(replica);
        return true;
      } catch (error) {
        const problem = toProblem(error);
        if (scopeOf(problem.code) !== "table") throw error;
        const waitMs = QUICK_RETRY_MS[tries];
        if (waitMs && policyOf(problem.code) === "retry" && Date.now() - startMs < QUICK_FAILURE_MS)
          await sleep(waitMs);
        else this.apply(oid, { kind: "failed", problem });
      }
    }
  }

  /** Saves the checkpoint and the tables that have changed, all or none. */
  async save(): Promise<void> {
    const changes = [...this.#unsaved].map(([oid, before]) => ({ oid, before, now: this.get(oid) }));
    const effects = this.#effects.splice(0);
    this.#unsaved.clear();
    await this.lease.save(
      { ...this.checkpoint, ...workloadOf(this.replicas, this.services.settings.refresh) },
      { overview: this.followed, entries: new Map(changes.map(({ oid, now }) => [oid, now])) },
    );
    await runEffects(this.services, effects);
    await discardUnused(this.services, changes);
  }

  #step(before: TableState, event: TableEvent): TableState | undefined {
    const { settings } = this.services;
    const { cursor, timeMs: streamTimeMs } = this.checkpoint;
    const context = { nowMs: Date.now(), cursor, streamTimeMs, newId, settings, dialect: this.dialect };
    const { replica, effects } = step(before, event, context);
    const table = qualified((replica ?? before).source);
    for (const effect of effects) this.#effects.push({ table, effect });
    return replica;
  }

  #set(oid: number, replica: TableState | undefined): void {
    if (!this.#unsaved.has(oid)) this.#unsaved.set(oid, this.get(oid));
    this.#replicas.set(oid, replica);
  }
}

// What follows a save.

export interface TableEffect {
  table: string;
  effect: Effect;
}

export async function runEffects({ telemetry, driver }: Services, effects: TableEffect[]): Promise<void> {
  for (const { table, effect } of effects) {
    if (effect.kind === "log") telemetry.log(effect.level, effect.message, { table });
    else if (effect.kind === "count") telemetry.metric(effect.metric, effect.value);
  }
  if (effects.some(({ effect }) => effect.kind === "wake-copy")) await driver.start("copy", {});
}

const jobIdsOf = (replica: TableState | undefined): string[] =>
  replica ? runningCopiesOf(replica).map(({ id }) => id) : [];

/** Lets go of the records and the parked changes that the tables no longer refer to. */
export async function discardUnused(
  { state, stores }: Services,
  changes: { before?: TableState; now?: TableState }[],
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
