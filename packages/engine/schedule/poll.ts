import { setTimeout as sleep } from "node:timers/promises";
import { isTransient } from "../../common/errors.ts";
import { type PassOptions, pass, quietAtMs } from "../capture/pass.ts";
import type { Invocation } from "../services.ts";
import type { Position } from "../stream/position.ts";
import {
  batchMs,
  isBatchDue,
  lambdaPollMs,
  localPollMs,
  pollsInOneInvocation,
  remainingTicks,
  SCHEDULE_MS,
} from "./cadence.ts";
import { reportProgress, reportRisks } from "./gauges.ts";
import { keepingLastError } from "./invocation.ts";

/** With no field set, it is the scheduled run. */
export interface PollEvent {
  /** Make one pass, whatever the interval. */
  once?: boolean;
  /** End the batch at once. Someone waits for it, so the saved catalog is checked too. */
  flush?: boolean;
  /** Make one pass, unless the source is quiet. */
  tick?: boolean;
}

export interface PollResult {
  /** "reached" means that all that was committed before the pass is on the queue. */
  outcome: "reached" | "behind" | "busy" | "torn-down";
  position?: Position;
}

function leasedPass(invocation: Invocation, options: PassOptions): Promise<PollResult> {
  const { state } = invocation.services;
  return keepingLastError(invocation, "poller", async () => {
    const result = await state.poller.hold(async (lease): Promise<PollResult> => {
      if ((await state.control.head())?.tornDown) return { outcome: "torn-down" };
      return pass(invocation, lease, options);
    });
    return result === "busy" ? { outcome: "busy" } : result;
  });
}

/** On a quiet source it takes no lease, and writes nothing anywhere. If it cannot tell, the pass meets the error. */
async function tick(invocation: Invocation, options: PassOptions): Promise<PollResult> {
  const { services } = invocation;
  const checkpoint = await services.state.poller.head();
  const owesBatch = !checkpoint || (checkpoint.waiting > 0 && options.isBatchDue(checkpoint.releasedAtMs));
  const isQuiet =
    !owesBatch &&
    (await services.source.session((session) => quietAtMs(services, session, checkpoint)).catch(() => undefined));
  return isQuiet ? { outcome: "reached", position: checkpoint.position } : leasedPass(invocation, options);
}

/** Whether the minute's other polls should follow this one. They do after an error that usually passes. */
const goesOn = (polling: Promise<PollResult>): Promise<boolean> =>
  polling.then(
    ({ outcome }) => outcome !== "torn-down",
    (error: unknown) => isTransient(error),
  );

/** Returns the last poll's result, or throws its error. */
async function tickUntilNextRun(
  invocation: Invocation,
  startMs: number,
  first: Promise<PollResult>,
  options: PassOptions,
): Promise<PollResult> {
  const { settings } = invocation.services;
  const pollMs = Math.min(lambdaPollMs(settings), batchMs(settings));
  let last = first;
  for (let dueMs = startMs; await goesOn(last); last = tick(invocation, options)) {
    dueMs = Math.max(dueMs + pollMs, Date.now());
    if (dueMs >= startMs + SCHEDULE_MS - pollMs / 2 || dueMs - Date.now() > invocation.timeLeftMs()) break;
    await sleep(Math.max(0, dueMs - Date.now()));
  }
  return last;
}

/** One pass, and then the polls that fill the minute until the next such run. */
async function scheduledRun(invocation: Invocation, options: PassOptions): Promise<PollResult> {
  const [{ settings, driver }, startMs] = [invocation.services, Date.now()];
  const endsBatch = batchMs(settings) <= SCHEDULE_MS;
  const first = leasedPass(invocation, { ...options, ...(endsBatch && { isBatchDue: () => true }) });
  if (pollsInOneInvocation(settings)) return tickUntilNextRun(invocation, startMs, first, options);
  if (await goesOn(first)) await driver.delayPolls(remainingTicks(settings, Date.now() - startMs));
  return first;
}

/** The poller. A scheduled run also reports the gauges. */
export async function poll(invocation: Invocation, event: PollEvent): Promise<PollResult> {
  const { services } = invocation;
  const pollMs = event.once ? localPollMs(services.settings) : lambdaPollMs(services.settings);
  const options: PassOptions = {
    flush: event.flush === true,
    isBatchDue: (releasedAtMs) => isBatchDue(services.settings, pollMs, Date.now() - releasedAtMs),
  };
  if (event.tick) return tick(invocation, options);
  if (event.once) return leasedPass(invocation, options);
  const result = await scheduledRun(invocation, options).finally(() => reportRisks(services));
  if (result.outcome !== "torn-down") await reportProgress(services);
  return result;
}
