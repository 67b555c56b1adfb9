import { explain, policyOf, toProblem } from "../../core/errors.ts";
import type { Host } from "../../pipeline/api/host.ts";
import { notSetUp } from "../../pipeline/api/status.ts";
import type { PollResult } from "../../pipeline/poll/poll.ts";
import { say, stopSignal } from "../terminal.ts";

/** Where Lambda's schedules fire each minute, these fire each second. Batches still end by `syncInterval` and `batchSize`. */
const TICK_MS = 1000;
const REPEAT_ERROR_MS = 30_000;

/** Fires the schedules until `stop` resolves. Only a first pass that cannot work ends it sooner. */
export async function runTriggers(host: Host, stop: Promise<unknown>): Promise<void> {
  const shownAtMs = new Map<string, number>();
  host.onError = (error) => {
    const text = explain(toProblem(error));
    if (Date.now() - (shownAtMs.get(text) ?? 0) < REPEAT_ERROR_MS) return;
    shownAtMs.set(text, Date.now());
    say(text, "yellow");
  };
  await host.runtime.aws.provide();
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

export async function run(host: Host): Promise<void> {
  const { name, syncInterval, batchSize } = host.runtime.settings;
  say(`Running pipe ${name}. A batch ends after ${syncInterval} s or ${batchSize} changes. Ctrl-C stops it.`);
  await runTriggers(host, stopSignal());
}
