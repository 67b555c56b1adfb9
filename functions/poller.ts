import middy from "@middy/core";
import { type PollEvent, type PollResult, poll } from "../packages/engine/schedule/poll.ts";
import { type FunctionContext, withServices } from "../packages/hosts/lambda/middleware.ts";
import { answerStage, isStageEvent, type StageEvent, type StageResult } from "../packages/hosts/lambda/stage.ts";
import { hasFreshTick, isTickEvent, type TickEvent } from "../packages/hosts/lambda/ticks.ts";

type Event = PollEvent | TickEvent | StageEvent | null;

export const handler = middy<Event, PollResult | StageResult | { outcome: "stale" }, Error, FunctionContext>()
  // What a `before` returns is the function's result, and nothing after it runs.
  .before(({ event }) => (isTickEvent(event) && !hasFreshTick(event, Date.now()) ? { outcome: "stale" } : undefined))
  .use(withServices())
  .handler((event, { invocation }) =>
    isStageEvent(event)
      ? answerStage(invocation.services, event)
      : poll(invocation, isTickEvent(event) ? { trigger: "tick" } : (event ?? {})),
  );
