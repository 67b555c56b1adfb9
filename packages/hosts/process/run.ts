// `walhouse run`: the schedules that Lambda would have, in one process.

import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { policyOf, toProblem } from "../../common/errors.ts";
import { SCHEDULE_MS } from "../../engine/schedule/cadence.ts";
import type { PollResult } from "../../engine/schedule/poll.ts";
import { notSetUp } from "../../tools/saved-state.ts";
import type { Host } from "./host.ts";

/** Where Lambda's schedules for batch-sync and the copy function fire each minute, these fire each second. */
const CHORES_MS = 1000;

export interface RunOptions {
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

export async function runSchedules(
  host: Host,
  { signal = new AbortController().signal, onError = () => {} }: RunOptions,
): Promise<void> {
  await host.provide("run");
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
