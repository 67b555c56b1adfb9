import type { MiddlewareObj } from "@middy/core";
import { LambdaInvoker } from "../aws/lambda.ts";
import { cloudWatchTelemetry } from "../aws/telemetry.ts";
import { explain, policyOf, toProblem } from "../core/errors.ts";
import { type Invocation, Runtime } from "./runtime.ts";

/** The part of Lambda's context that the functions use. A host that runs them in its own process adds its runtime. */
export interface FunctionContext {
  awsRequestId: string;
  getRemainingTimeInMillis(): number;
  runtime?: Runtime;
  invocation: Invocation;
}

/**
 * Gives the handler its `invocation`. On Lambda, connections last for one invocation: a frozen process cannot
 * keep them alive, and would find them stale.
 */
export function withRuntime<Event, Result>(): MiddlewareObj<Event, Result, Error, FunctionContext> {
  const cleanUps = new WeakMap<object, (error?: Error | null) => Promise<void>>();
  return {
    before: ({ context }) => {
      if (!context.runtime) {
        const [telemetry, invoker] = [cloudWatchTelemetry(context.awsRequestId), new LambdaInvoker()];
        cleanUps.set(context, async (error) => {
          const problem = error && toProblem(error);
          if (problem)
            telemetry.log(policyOf(problem.code) === "retry" ? "warn" : "error", explain(problem), {
              code: problem.code,
            });
          telemetry.flush();
          invoker.close();
          await context.runtime?.close();
        });
        context.runtime = new Runtime({ telemetry, invoker });
      }
      const { runtime } = context;
      context.invocation = { runtime, timeLeftMs: () => context.getRemainingTimeInMillis() - runtime.tuning.marginMs };
    },
    after: ({ context }) => cleanUps.get(context)?.(),
    onError: ({ context, error }) => cleanUps.get(context)?.(error),
  };
}
