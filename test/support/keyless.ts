import { expect } from "vitest";
import { expectSame } from "./expectations.ts";
import { newPipe } from "./new-pipe.ts";

export const LOG = "CREATE TABLE log (n int, line text); INSERT INTO log VALUES (1, 'a'), (1, 'a'), (2, 'b')";

/** The tests' sessions end at once, which reports their counts. */
export const keylessPipe = (settings = {}, tuning = {}) =>
  newPipe({ keyless: "replicate", ...settings }, { countersLateMs: 1000, ...tuning });

export const reloadsOf = async (pipe, name) => (await pipe.table(`public.${name}`)).keyless.reloads;

/** What the schedules do. Unlike `sync`, it goes by the counters alone. */
export async function batch(pipe, functions = ["poller", "batch-sync", "copy"]) {
  for (const name of functions) await pipe.host.call(name, name === "poller" ? { trigger: "request" } : {});
}

export const untilBatchesBring = (pipe, sql) =>
  expect
    .poll(() => batch(pipe).then(() => expectSame(pipe, sql).then(() => true)), { timeout: 60_000, interval: 200 })
    .toBe(true);
