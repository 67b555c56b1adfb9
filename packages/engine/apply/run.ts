// The tables that one run of batch-sync has loaded. It steps them in memory, and saves all that has changed at once.

import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { clickhouseDialect } from "../../clickhouse/ddl/dialect.ts";
import type { ListedTable } from "../../clickhouse/ddl/tables.ts";
import { policyOf, problemOfTable } from "../../common/errors.ts";
import { newId } from "../../common/ids.ts";
import { printStored } from "../../common/stored.ts";
import { qualified } from "../../settings/table-names.ts";
import type { Lease } from "../../state/document.ts";
import type { SyncParts } from "../../state/pipe-state.ts";
import { ParkedSegments } from "../../state/segments.ts";
import { untilFree } from "../capture/release.ts";
import { type Invocation, publishedOf, type Services, type TableWork } from "../extensions.ts";
import { reportGap } from "../resources.ts";
import {
  type FollowedCatalog,
  type PollerCheckpoint,
  type SyncCheckpoint,
  syncCheckpoint,
  type Workload,
} from "../stream/checkpoints.ts";
import { epochOf, ORIGIN } from "../stream/position.ts";
import { workloadOf } from "../table/blockers.ts";
import { type Dialect, ownRowsOf } from "../table/hooks.ts";
import { type Effect, step, type TableEvent } from "../table/lifecycle/step.ts";
import { backfillsIn, isPaused, type TableState, type TableSummary, withActivity } from "../table/table-state.ts";
import type { TargetTable } from "../table/target-table.ts";

/** An error that usually passes, and that came this quickly, gets two more tries on the spot. */
const QUICK_FAILURE_MS = 1000;
const QUICK_RETRY_MS = [100, 500];

/** How long one table may keep the others waiting. */
export const TABLE_SLICE_MS = 30_000;

type TableTransition = { before?: TableState; now?: TableState };

const runningIdsOf = (table: TableState | undefined): string[] =>
  table ? backfillsIn(table, "running").map(({ id }) => id) : [];

/** Lets go of the records and the parked changes that the tables no longer refer to. */
async function discardUnused(
  { state, stores }: Pick<Services, "state" | "stores">,
  changes: TableTransition[],
): Promise<void> {
  await state.progress.delete(
    changes.flatMap(({ before, now }) => runningIdsOf(before).filter((id) => !runningIdsOf(now).includes(id))),
  );
  for (const { before, now } of changes) {
    if (!before?.parked || before.parked.from === now?.parked?.from) continue;
    await new ParkedSegments(stores.blobs, before.oid).discardUpTo(now?.parked?.from ?? before.parked.to);
  }
}

export class SyncRun implements Invocation {
  readonly services: Services;
  readonly timeLeftMs: () => number;
  readonly lease: Lease<SyncParts>;
  readonly dialect: Dialect;
  /** What the next save will write, beside the workload. */
  readonly checkpoint: Omit<SyncCheckpoint, keyof Workload>;
  followed: FollowedCatalog;
  /** The tables that were found under their names in this run, and those that were published. */
  readonly located = new Set<number>();
  readonly published = new Set<number>();
  /** By UUID, what ClickHouse had that concerns the loaded tables, when that was last listed. */
  listed = new Map<string, ListedTable>();
  /** Set while replaced tables wait for a save before they can be dropped. */
  owesDrops = false;
  /** Set until the groups have been looked at, and again whenever a member changes. */
  groupsMayDiffer = true;
  /** The tables that are loaded. One that has been removed is undefined. */
  readonly #tables = new Map<number, TableState | undefined>();
  /** For each table that has changed since the last save, how it was then. */
  readonly #unsaved = new Map<number, TableState | undefined>();
  readonly #effects: { table: string; effect: Effect }[] = [];
  /** The head as last saved, without its unset fields. */
  #savedHead: string;

  constructor({ services, timeLeftMs }: Invocation, lease: Lease<SyncParts>, { origin }: PollerCheckpoint) {
    const {
      cursor = origin,
      timeMs = epochOf(origin) * 1000,
      request,
      allIdleSinceMs,
      wroteAtMs,
      watchUntilMs = 0,
    } = lease.head ?? {};
    this.services = services;
    this.timeLeftMs = timeLeftMs;
    this.lease = lease;
    this.dialect = clickhouseDialect(services.owner);
    this.checkpoint = {
      cursor,
      timeMs,
      request,
      allIdleSinceMs,
      wroteAtMs,
      watchUntilMs: watchUntilMs > Date.now() ? watchUntilMs : undefined,
    };
    this.followed = lease.overview ?? { revision: ORIGIN, reserved: [] };
    this.#savedHead = lease.head && lease.overview ? printStored(syncCheckpoint, lease.head) : "";
  }

  /** The tables that are loaded. Those always include the active ones. */
  get tables(): TableState[] {
    return [...this.#tables.values()].filter((table) => table !== undefined);
  }

  /** Whether a table has changed since the last save. Nothing may be done in ClickHouse on the strength of that yet. */
  get hasUnsaved(): boolean {
    return this.#unsaved.size > 0;
  }

  get(oid: number): TableState | undefined {
    return this.#tables.get(oid);
  }

  /** What the index says of a table that is not loaded. */
  summaryOf(oid: number): TableSummary | undefined {
    return this.#tables.has(oid) ? undefined : this.lease.summaries.get(oid);
  }

  /** A table whose state is lost is removed. The catalog is then followed from the start, which brings it back as new. */
  async load(oids: Iterable<number>): Promise<void> {
    const { entries, lost } = await this.lease.load([...oids].filter((oid) => !this.#tables.has(oid)));
    for (const [oid, table] of entries) this.#tables.set(oid, table);
    if (lost.length === 0) return;
    await reportGap(this.services, "some of the saved schemas were lost");
    for (const oid of lost) this.#set(oid, undefined);
    this.followed = { ...this.followed, revision: ORIGIN };
  }

  loadAll(): Promise<void> {
    return this.load(this.lease.summaries.keys());
  }

  add(table: TableState): void {
    this.#set(table.oid, table);
  }

  /** Takes a loaded table one step through its lifecycle. */
  apply(oid: number, event: TableEvent): void {
    const before = this.get(oid);
    const table = before && this.#step(before, event);
    // A field that is undefined is stored as one that is missing.
    if (!isDeepStrictEqual(table, before) && JSON.stringify(table) !== JSON.stringify(before)) this.#set(oid, table);
  }

  /** For a step that gives tables other OIDs. They all change at once, since one may take another's. */
  applyToAll(tables: TableState[], eventFor: (table: TableState) => TableEvent): void {
    const stepped = tables.flatMap((table) => this.#step(table, eventFor(table)) ?? []);
    for (const { oid } of tables) this.#set(oid, undefined);
    for (const table of stepped) this.add(table);
  }

  /** Does one table's work unless it is paused, and pauses it if that fails. `work` must be safe to repeat. */
  async attempt(oid: number, work: (on: TableWork) => Promise<unknown>): Promise<boolean> {
    for (let tries = 0; ; tries++) {
      const table = this.get(oid);
      const startMs = Date.now();
      if (!table || isPaused(table)) return false;
      try {
        await work(this.#workOn(table));
        return true;
      } catch (error) {
        const problem = problemOfTable(error);
        const waitMs = QUICK_RETRY_MS[tries];
        if (waitMs && policyOf(problem.code) === "retry" && Date.now() - startMs < QUICK_FAILURE_MS)
          await sleep(waitMs);
        else this.apply(oid, { kind: "failed", problem });
      }
    }
  }

  /** Saves the checkpoint and the tables that have changed, all or none. With no change it writes nothing. */
  async save(): Promise<void> {
    const others = [...this.lease.summaries.keys()].flatMap((oid) => this.summaryOf(oid) ?? []);
    const head = { ...this.checkpoint, ...workloadOf(this.tables, this.services, others) };
    const changes = [...this.#unsaved].map(([oid, before]) => ({ oid, before, now: this.get(oid) }));
    const text = printStored(syncCheckpoint, head);
    const effects = this.#effects.splice(0);
    this.#unsaved.clear();
    if (changes.length > 0 || text !== this.#savedHead || !isDeepStrictEqual(this.followed, this.lease.overview))
      await this.lease.save(head, {
        overview: this.followed,
        entries: new Map(changes.map(({ oid, now }) => [oid, now])),
      });
    this.#savedHead = text;

    const { telemetry, driver } = this.services;
    for (const { table, effect } of effects) {
      if (effect.kind === "log") telemetry.log(effect.level, effect.message, { table });
      else if (effect.kind === "count") telemetry.metric(effect.metric, effect.value);
    }
    if (effects.some(({ effect }) => effect.kind === "wake-copy")) await driver.start("copy", { trigger: "request" });
    if (changes.length > 0) await discardUnused(this.services, changes);
  }

  #workOn(first: TableState): TableWork {
    const { services, timeLeftMs } = this;
    const current = (): TableState => this.get(first.oid) ?? first;
    return {
      resources: services,
      timeLeftMs,
      get table() {
        return current();
      },
      get target() {
        return current().target as TargetTable;
      },
      get ownRows() {
        return ownRowsOf(current(), services);
      },
      stream: this.checkpoint,
      published: publishedOf(services, first, this.followed.identity),
      listed: this.listed.get(first.target?.uuid ?? ""),
      decide: (decide) => this.apply(first.oid, { kind: "decided", decide }),
    };
  }

  #step(before: TableState, event: TableEvent): TableState | undefined {
    const { settings, extensions } = this.services;
    const { cursor, timeMs, allIdleSinceMs } = this.checkpoint;
    const context = {
      nowMs: Date.now(),
      cursor,
      streamTime: { timeMs, allIdleSinceMs },
      newId,
      settings,
      extensions,
      dialect: this.dialect,
    };
    const { table, effects } = step(before, event, context);
    for (const effect of effects) this.#effects.push({ table: qualified((table ?? before).source), effect });
    return table;
  }

  #set(oid: number, table: TableState | undefined): void {
    if (!this.#unsaved.has(oid)) this.#unsaved.set(oid, this.get(oid));
    if (table?.groups ?? this.get(oid)?.groups) this.groupsMayDiffer = true;
    this.#tables.set(oid, table);
  }
}

/**
 * Tells some tables of an event that has come up outside batch-sync, whose next run then acts on it. It waits for the
 * lease for as long as the invocation has time.
 */
export async function applyEvent(invocation: Invocation, oids: number[], event: TableEvent): Promise<void> {
  const { state } = invocation.services;
  await untilFree(async () => {
    const polled = await state.poller.head();
    if (!polled || invocation.timeLeftMs() < 0) return undefined;
    return state.sync.hold(async (lease) => {
      const run = new SyncRun(invocation, lease, polled);
      await run.load([...withActivity(lease.summaries, "active"), ...oids]);
      for (const oid of oids) run.apply(oid, event);
      await run.save();
      return undefined;
    });
  });
}
