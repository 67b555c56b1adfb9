import middy from "@middy/core";
import { hasFreshTick, isTickEvent, type TickEvent } from "../packages/aws/ticks.ts";
import { type FunctionContext, withRuntime } from "../packages/pipeline/middleware.ts";
import { type PollEvent, type PollResult, poll } from "../packages/pipeline/poll/poll.ts";

export const handler = middy<PollEvent | TickEvent | null, PollResult | { outcome: "stale" }, Error, FunctionContext>()
  // What a `before` returns is the function's result, and nothing after it runs.
  .before(({ event }) => (isTickEvent(event) && !hasFreshTick(event, Date.now()) ? { outcome: "stale" } : undefined))
  .use(withRuntime())
  .handler((event, { invocation }) => poll(invocation, isTickEvent(event) ? { tick: true } : (event ?? {})));
