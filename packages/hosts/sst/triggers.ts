import { SCHEDULE_MS } from "../../engine/schedule/cadence.ts";
import { TICK_STALE_SECONDS } from "../lambda/ticks.ts";
import { FUNCTION_IDS, type Functions, WORKER_TIMEOUT } from "./functions.ts";
import type { Scope } from "./scope.ts";

/** Schedules are a minute apart at the finest. The scheduled poller fills the minute with delayed messages here. */
export const createTickQueue = ({ child }: Scope): sst.aws.Queue =>
  child(sst.aws.Queue, "Ticks", {
    // Lambda demands at least the function's timeout. A failed tick thus expires while hidden, and is never retried.
    visibilityTimeout: WORKER_TIMEOUT,
    // Retention counts from the sending, so it covers the delay too.
    transform: {
      queue: { messageRetentionSeconds: SCHEDULE_MS / 1000 + TICK_STALE_SECONDS, sqsManagedSseEnabled: true },
    },
  });

export function createTriggers({ enabled, child }: Scope, functions: Functions, ticks: sst.aws.Queue): void {
  for (const name of ["poller", "batch-sync", "copy"] as const)
    child(sst.aws.CronV2, `${FUNCTION_IDS[name]}Tick`, {
      schedule: "rate(1 minute)",
      function: functions[name],
      enabled,
    });

  // No maximum concurrency: the poller's lease turns extra runs away, and with a maximum Lambda would not cut down its
  // billed long polls on a quiet queue.
  child(aws.lambda.EventSourceMapping, "TickMapping", {
    eventSourceArn: ticks.arn,
    functionName: functions.poller.arn,
    batchSize: 1,
    enabled,
  });
}
