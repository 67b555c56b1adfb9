import { once } from "node:events";
import { policyOf, toProblem } from "../../common/errors.ts";
import { batchMs, localPollMs, SCHEDULE_MS } from "../../engine/schedule/cadence.ts";
import type { PollResult } from "../../engine/schedule/poll.ts";
import { notSetUp } from "../../tools/saved-state.ts";
import type { Host } from "./host.ts";

/** Where Lambda's schedules for batch-sync and the copy fire each minute, these fire each second. */
const CHORES_MS = 1000;

export interface RunOptions {
  /** Ends the run. Without it, the run lasts as long as the process. */
  signal?: AbortSignal;
  /** Gets each failed invocation's error. The next trigger tries again. */
  onError?: (error: unknown) => void;
}

/** Fires the schedules until it is told to stop. Only a first pass that cannot work ends it sooner. */
export async function runTriggers(
  host: Host,
  { signal = new AbortController().signal, onError = () => {} }: RunOptions,
): Promise<void> {
  const { settings, stores } = host.services;
  const stop: Promise<unknown> = signal.aborted ? Promise.resolve() : once(signal, "abort");
  using _listening = host.onError(onError);
  await stores.provide();
  const first = host.call<PollResult>("poller", { once: true }).then(
    ({ outcome }) => (outcome === "torn-down" ? Promise.reject(notSetUp(host.services)) : stop),
    (error: unknown) => {
      if (policyOf(toProblem(error).code) === "stop") throw error;
      onError(error);
      return stop;
    },
  );
  // As on Lambda, a whole pass comes now and then, and shows that a quiet source is still being watched.
  const pollMs = localPollMs(settings);
  const ticksPerPass = Math.ceil(Math.min(batchMs(settings), SCHEDULE_MS) / pollMs);
  let ticks = 0;
  using _polls = setInterval(
    () => void host.start("poller", { once: true, tick: ++ticks % ticksPerPass !== 0 }),
    pollMs,
  );
  using _chores = setInterval(() => {
    void host.start("batch-sync", {});
    void host.start("copy", {});
  }, CHORES_MS);
  await Promise.race([first, stop]);
}
