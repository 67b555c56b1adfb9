// What a host gives the engine to work with. A function names the parts that it uses, with `Pick`.

import type { Target } from "../clickhouse/target.ts";
import type { HashKey } from "../common/hash-key.ts";
import type { Telemetry } from "../common/metrics.ts";
import { SILENCE_MS, type Source } from "../postgres/connection/source.ts";
import type { Settings } from "../settings/schema.ts";
import type { Handover } from "../state/handover.ts";
import { Journal } from "../state/journal.ts";
import type { PipeState } from "../state/pipe-state.ts";
import type { Stores } from "../state/stores.ts";
import type { Control } from "./stream/checkpoints.ts";

const MIB = 1024 * 1024;

/** Sizes and times that are not settings. Tests shrink them to reach every boundary. */
export const TUNING = {
  /** Also how long a received message stays hidden. */
  leaseMs: 12_000,
  /** A function takes on no new step with less than this left. */
  marginMs: 150_000,
  /** WAL per slot call, at the least. Nothing is queued until Postgres has decoded all of it. */
  windowBytes: 48 * MIB,
  /** Reading ahead: WAL per slot call at the least, WAL between two advances of the slot, and messages held in memory. */
  ahead: { stepBytes: 16 * MIB, windowBytes: 1024 * MIB, bufferBytes: 64 * MIB },
  segmentBytes: 24 * MIB,
  /** Of the segments that one process keeps in memory, between the poller and batch-sync. */
  handoverBytes: 64 * MIB,
  /** Heap and TOAST per copy chunk, at the most. */
  chunkBytes: 32 * MIB,
  /** Heap and TOAST of the largest table with no key that a command compares. That takes one statement. */
  snapshotBytes: 10 * 1024 * MIB,
  /** An idle session reports what it has changed to Postgres's counters within 10 s. */
  countersLateMs: 11_000,
  parallelTables: 4,
  /** How long the creation of a slot waits for open transactions. */
  slotWaitMs: 50_000,
  insertBytes: 32 * MIB,
  silenceMs: SILENCE_MS,
  /** How long a process that is told to stop lets its work go on to a saved step. */
  stopMs: 5000,
};

export type FunctionName = "poller" | "batch-sync" | "convert-default" | "copy";

/** All that the schedule needs to know of a driver. */
export interface Pace {
  /** The `syncInterval` and the `pollInterval` of a pipe that sets none. */
  syncSeconds: number;
  pollSeconds: number;
  /** Below this, one invocation that waits between its ticks costs less than an invocation for each. */
  shortestTickMs: number;
  /** Whether a poll costs nothing. A batch then ends on time even if it is empty, which shows that all is well. */
  pollsAreFree: boolean;
}

/** Runs the functions: on Lambda, or in one process. */
export interface Driver {
  readonly pace: Pace;
  /** Waits for the result. */
  call<Result>(name: FunctionName, event: object): Promise<Result>;
  /** Only starts it. */
  start(name: FunctionName, event: object): Promise<void>;
  /** Like `call`, for one more invocation of a function that is running. It may be long, and is not retried. */
  callWorker<Result>(name: FunctionName, event: object): Promise<Result | "throttled">;
  /** Has the poller invoked with a tick once after each delay. */
  delayPolls(delaysSeconds: number[]): Promise<void>;
}

/** A database is opened on first use, since no function needs both. */
export interface Resources {
  readonly settings: Settings;
  readonly tuning: typeof TUNING;
  /** Marks this pipe's ClickHouse tables. With the stage in it, two stages cannot take each other's. */
  readonly owner: string;
  /** Undefined if the settings hash no column, or if the environment has no key. */
  readonly hashKey: HashKey | undefined;
  readonly source: Source;
  readonly target: Target;
  readonly stores: Stores;
  readonly state: PipeState;
  readonly driver: Driver;
  readonly handover: Handover;
  readonly telemetry: Telemetry;
  /** Reads what the operator wants. A process that has outlived a change of the pipe's settings takes them up here. */
  readControl(): Promise<Control>;
}

/** Raises the alarm, and logs the cause for whoever answers it. */
export function reportGap(
  { telemetry, stores }: Pick<Resources, "telemetry" | "stores">,
  cause: string,
): Promise<void> {
  telemetry.metric("Gaps", 1);
  telemetry.log("warn", `Changes were missed: ${cause}`);
  return new Journal(stores.state).write("gap", { atMs: Date.now(), cause });
}
