import middy from "@middy/core";
import { type PollEvent, type PollResult, poll } from "../packages/engine/schedule/poll.ts";
import { type FunctionContext, withServices } from "../packages/hosts/lambda/middleware.ts";
import { hasFreshTick, isTickEvent, type TickEvent } from "../packages/hosts/lambda/ticks.ts";

export const handler = middy<PollEvent | TickEvent | null, PollResult | { outcome: "stale" }, Error, FunctionContext>()
  // What a `before` returns is the function's result, and nothing after it runs.
  .before(({ event }) => (isTickEvent(event) && !hasFreshTick(event, Date.now()) ? { outcome: "stale" } : undefined))
  .use(withServices())
  .handler((event, { invocation }) => poll(invocation, isTickEvent(event) ? { trigger: "tick" } : (event ?? {})));
