import { policyOf, toProblem } from "../../core/errors.ts";
import type { PollResult } from "../poll/poll.ts";
import { notSetUp } from "./control.ts";
import type { Host } from "./host.ts";

/** Where Lambda's schedules fire each minute, these fire each second. Batches still end by `syncInterval` and `batchSize`. */
const TICK_MS = 1000;

/** Fires the schedules until `stop` resolves. Only a first pass that cannot work ends it sooner. */
export async function runTriggers(host: Host, stop: Promise<unknown>): Promise<void> {
  await host.runtime.stores.provide();
  const first = host.call<PollResult>("poller", { once: true }).then(
    ({ outcome }) => (outcome === "torn-down" ? Promise.reject(notSetUp(host.runtime)) : stop),
    (error: unknown) => (policyOf(toProblem(error).code) === "stop" ? Promise.reject(error) : stop),
  );
  const ticks = setInterval(() => {
    void host.start("poller", { once: true });
    void host.start("batch-sync", {});
    void host.start("copy", {});
  }, TICK_MS);
  await Promise.race([first, stop]).finally(() => clearInterval(ticks));
}
