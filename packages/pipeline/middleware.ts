import type { MiddlewareObj } from "@middy/core";
import { LambdaInvoker } from "../aws/lambda.ts";
import { cloudWatchTelemetry } from "../aws/telemetry.ts";
import { explain, policyOf, toProblem } from "../core/errors.ts";
import { awsStores } from "../stores/aws/aws-stores.ts";
import { growHeapFreely } from "../system/heap.ts";
import { type Invocation, Runtime } from "./runtime.ts";

/** The part of Lambda's context that the functions use, and what the middleware adds to it. */
export interface FunctionContext {
  awsRequestId: string;
  getRemainingTimeInMillis(): number;
  invocation: Invocation;
}

/**
 * Gives the handler its `invocation`. Connections last for one invocation: a frozen process cannot keep them alive,
 * and would find them stale.
 */
export function withRuntime<Event, Result>(): MiddlewareObj<Event, Result, Error, FunctionContext> {
  growHeapFreely();
  const cleanUps = new WeakMap<object, (error?: Error | null) => Promise<void>>();
  return {
    before: ({ context }) => {
      const [telemetry, invoker] = [cloudWatchTelemetry(context.awsRequestId), new LambdaInvoker()];
      cleanUps.set(context, async (error) => {
        const problem = error && toProblem(error);
        if (problem)
          telemetry.log(policyOf(problem.code) === "retry" ? "warn" : "error", explain(problem), {
            code: problem.code,
          });
        telemetry.flush();
        invoker.close();
        await context.invocation?.runtime.close();
      });
      const runtime = new Runtime({ telemetry, invoker, openStores: awsStores });
      context.invocation = { runtime, timeLeftMs: () => context.getRemainingTimeInMillis() - runtime.tuning.marginMs };
    },
    after: ({ context }) => cleanUps.get(context)?.(),
    onError: ({ context, error }) => cleanUps.get(context)?.(error),
  };
}
