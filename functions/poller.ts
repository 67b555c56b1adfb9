import middy from "@middy/core";
import { type FunctionContext, withRuntime } from "../packages/pipeline/middleware.ts";
import { type PollEvent, type PollResult, poll } from "../packages/pipeline/poll/poll.ts";

export const handler = middy<PollEvent | null, PollResult, Error, FunctionContext>()
  .use(withRuntime())
  .handler((event, { invocation }) => poll(invocation, event ?? {}));
