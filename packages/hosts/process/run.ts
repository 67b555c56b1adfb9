// `walhouse run`: the schedules that Lambda would have, in one process.

import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { policyOf, toProblem } from "../../common/errors.ts";
import { SCHEDULE_MS } from "../../engine/schedule/cadence.ts";
import type { PollResult } from "../../engine/schedule/poll.ts";
import { Journal } from "../../state/journal.ts";
import { SAMPLE_MS, takeSample } from "../../tools/health/charts.ts";
import { HEARTBEAT_MS } from "../../tools/health/rules.ts";
import { notSetUp } from "../../tools/saved-state.ts";
import type { Host } from "./host.ts";
import { DEFAULT_PORT, type WatchOptions, watch } from "./watch.ts";

/** Where Lambda's schedules for batch-sync and the copy function fire each minute, these fire each second. */
const CHORES_MS = 1000;

export interface RunOptions extends WatchOptions {
  /** Ends the run. Without it, the run lasts as long as the process. */
  signal?: AbortSignal;
  /** Gets each failed invocation's error. The next trigger tries again. */
  onError?: (error: unknown) => void;
}

/** Only a first run of the poller that cannot work ends it. */
async function pollEachMinute(host: Host, signal: AbortSignal, onError: (error: unknown) => void): Promise<void> {
  for (let first = true; !signal.aborted; first = false) {
    const nextMs = Date.now() + SCHEDULE_MS;
    try {
      if ((await host.call<PollResult>("poller", {})).outcome === "torn-down") throw notSetUp(host.services);
    } catch (error) {
      if (first && policyOf(toProblem(error).code) === "stop") throw error;
      if (!signal.aborted) onError(error);
    }
    await sleep(Math.max(0, nextMs - Date.now()), null, { signal }).catch(() => {});
  }
}

/** Stops waiting for `work` at the signal. Closing the host is what ends it. */
export async function untilAborted(
  work: Promise<void>,
  signal: AbortSignal = new AbortController().signal,
): Promise<void> {
  await Promise.race([work, signal.aborted || once(signal, "abort")]);
}

/** A turn is skipped while the last is still going. Failures are not reported, as the functions meet them too. */
function repeat(everyMs: number, work: () => Promise<void>): Disposable {
  let last: Promise<void> | undefined;
  return setInterval(() => {
    last ??= work()
      .catch(() => {})
      .finally(() => (last = undefined));
  }, everyMs);
}

/** Notes in the state that this run is alive, and how it fares, for `status` and the charts. */
async function keepJournal({ services, totals }: Host): Promise<Disposable> {
  const beat = (): Promise<void> => new Journal(services.stores.state).write("heartbeat", { atMs: Date.now() });
  const reading = (): { atMs: number; rows: number } => ({ atMs: Date.now(), rows: totals.get("Rows") ?? 0 });
  let sampled = reading();
  await beat();
  const timers = new DisposableStack();
  timers.use(repeat(HEARTBEAT_MS, beat));
  timers.use(
    repeat(SAMPLE_MS, () => {
      const before = sampled;
      sampled = reading();
      return takeSample(services, before.atMs, sampled.rows - before.rows);
    }),
  );
  return timers;
}

export async function runSchedules(host: Host, options: RunOptions): Promise<void> {
  const { signal = new AbortController().signal, onError = () => {} } = options;
  using _watch = await watch(host, "run", options);
  await host.provide("run");
  using _journal = await keepJournal(host);
  using _listening = host.onError(onError);
  using _chores = setInterval(() => {
    void host.start("batch-sync", {});
    void host.start("copy", {});
  }, CHORES_MS);
  host.ticking = true;
  try {
    await untilAborted(pollEachMinute(host, signal, onError), signal);
  } finally {
    host.ticking = false;
  }
}

export type UiOptions = Omit<RunOptions, "onError">;

/** `walhouse ui`: it watches a pipe that runs elsewhere, and outlasts whatever goes wrong with that. */
export async function serveUi(host: Host, { signal, listen = DEFAULT_PORT, ...options }: UiOptions): Promise<void> {
  using _watch = await watch(host, "ui", { ...options, listen });
  await untilAborted(new Promise(() => {}), signal);
}
