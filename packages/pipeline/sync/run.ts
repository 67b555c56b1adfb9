import { setTimeout as sleep } from "node:timers/promises";
import { explain, hasCode, type Problem, policyOf, toProblem } from "../../core/errors.ts";
import { qualified } from "../../core/settings/table-names.ts";
import { type Applied, type Copies, hasWork, type Replicas, type Stream, setbackOf } from "../../core/state.ts";
import { ORIGIN, type Position } from "../../core/stream/position.ts";
import { isScratch } from "../../core/table/placement.ts";
import { type Replica, setback } from "../../core/table/replica.ts";
import type { Lease } from "../../stores/document.ts";
import type { Invocation, Runtime } from "../runtime.ts";
import { mayRefresh } from "./follow-table.ts";

const QUICK_RETRY_MS = [100, 500];
/** Longer than a function and its last request can live. */
const WATCH_MS = 20 * 60_000;

/** Whether an error is one table's own. Anything else ends the run, and the batch stays on the queue. */
export const staysWithTable = ({ code }: Problem): boolean =>
  policyOf(code) === "pause" ||
  code.startsWith("POSTGRES_") ||
  code === "CLICKHOUSE_BUSY" ||
  code === "STREAM_DAMAGED" ||
  code === "INTERNAL";

/** The state of one batch-sync run. Steps change it in memory; `save` makes that last, all of it or none. */
export class SyncRun implements Invocation {
  readonly runtime: Runtime;
  readonly timeLeftMs: () => number;
  readonly lease: Lease<Applied, Replicas>;
  cursor: Position;
  timeMs: number;
  revision: Position;
  request: string | undefined;
  replicas: Replica[];
  copies: Copies = {};
  /** Paused tables that get another try. They stay marked as paused until it has gone well. */
  readonly retrying = new Set<Replica>();
  /** Whether the tables' names have been checked in this run. */
  placed = false;
  watchUntilMs: number | undefined;

  constructor(invocation: Invocation, lease: Lease<Applied, Replicas>, stream: Stream) {
    this.runtime = invocation.runtime;
    this.timeLeftMs = () => invocation.timeLeftMs();
    this.lease = lease;
    this.cursor = lease.head?.cursor ?? stream.origin;
    this.timeMs = lease.head?.timeMs ?? 0;
    this.request = lease.head?.request;
    this.revision = lease.body?.revision ?? ORIGIN;
    this.replicas = lease.body?.replicas ?? [];
    if ((lease.head?.watchUntilMs ?? 0) > Date.now()) this.watchUntilMs = lease.head?.watchUntilMs;
    // Moves are saved before they are made, so one that is still due may be in flight.
    const due = ({ table, paused }: Replica): boolean =>
      !paused && !!table?.headedFor.length && !table.blocked && (table.filled || !isScratch(table.at));
    if (this.replicas.some(due)) this.watchNames();
  }

  /** ClickHouse moves tables by name alone, so a late move cannot be fenced. It can only be undone. */
  watchNames(): void {
    this.watchUntilMs = Date.now() + WATCH_MS;
  }

  isHeld(replica: Replica): boolean {
    return replica.paused !== undefined && !this.retrying.has(replica);
  }

  pause(replica: Replica, problem: Problem): void {
    this.retrying.delete(replica);
    replica.paused = setback(problem, replica.paused);
    this.log(replica, `Paused: ${explain(problem)}`, "warn");
  }

  log(replica: Replica, message: string, level: "info" | "warn" = "info"): void {
    this.runtime.telemetry.log(level, message, { table: qualified(replica.source) });
  }

  /** Does one table's work unless it is paused, and pauses it if that fails. `work` must be safe to repeat. */
  async attempt(replica: Replica, work: () => Promise<unknown>): Promise<boolean> {
    for (let tries = 0; !this.isHeld(replica); tries++) {
      const startMs = Date.now();
      try {
        await work();
        return true;
      } catch (error) {
        const problem = toProblem(error);
        if (!staysWithTable(problem)) throw error;
        const waitMs = QUICK_RETRY_MS[tries];
        const passing = hasCode(error, "CLICKHOUSE_BUSY", "POSTGRES_UNAVAILABLE") && Date.now() - startMs < 5000;
        if (passing && waitMs) await sleep(waitMs);
        else this.pause(replica, problem);
      }
    }
    return false;
  }

  summary(): Applied {
    const { cursor, timeMs, request, watchUntilMs, replicas, copies } = this;
    const running = replicas.filter((replica) => !replica.paused);
    const retries = replicas.flatMap((replica) => replica.paused?.retryAtMs ?? []);
    return {
      cursor,
      timeMs,
      request,
      busy: running.some((replica) => hasWork(replica, copies) || (replica.refreshNeeded && mayRefresh(this, replica))),
      copying: replicas.some((replica) => replica.copies.some((job) => job.version)),
      retryAtMs: retries.length > 0 ? Math.min(...retries) : undefined,
      watchUntilMs,
      pausedTables: replicas.filter((replica) => replica.stranded || setbackOf(replica, copies)).length,
      refreshesNeeded: replicas.filter((replica) => replica.refreshNeeded).length,
    };
  }

  save(): Promise<void> {
    return this.lease.save(this.summary(), { revision: this.revision, replicas: this.replicas });
  }
}
