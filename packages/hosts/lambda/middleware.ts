import { Logger } from "@aws-lambda-powertools/logger";
import { Metrics } from "@aws-lambda-powertools/metrics";
import type { MiddlewareObj } from "@middy/core";
import { explain, policyOf, toProblem } from "../../common/errors.ts";
import { growHeapFreely } from "../../common/heap.ts";
import { METRIC_NAMESPACE, METRICS, type Telemetry } from "../../common/metrics.ts";
import { printable } from "../../common/printable.ts";
import type { Invocation } from "../../engine/extensions.ts";
import { TUNING } from "../../engine/resources.ts";
import { deployed } from "../../settings/linked-pipe.ts";
import { awsStores } from "../../state/aws/aws-stores.ts";
import { PipeServices } from "../services.ts";
import { LambdaDriver } from "./driver.ts";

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
export function withServices<Event, Result>(): MiddlewareObj<Event, Result, Error, FunctionContext> {
  growHeapFreely();
  const cleanUps = new WeakMap<object, (error?: Error | null) => Promise<void>>();
  return {
    before: ({ context }) => {
      const telemetry = cloudWatchTelemetry(context.awsRequestId);
      const driver = new LambdaDriver();
      let services: PipeServices | undefined;
      cleanUps.set(context, async (error) => {
        const problem = error && toProblem(error);
        if (problem)
          telemetry.log(policyOf(problem.code) === "retry" ? "warn" : "error", explain(problem), {
            code: problem.code,
          });
        telemetry.flush();
        driver.close();
        await services?.close();
      });
      services = new PipeServices({ telemetry, driver, openStores: awsStores });
      context.invocation = {
        services,
        timeLeftMs: () => context.getRemainingTimeInMillis() - TUNING.marginMs,
      };
    },
    after: ({ context }) => cleanUps.get(context)?.(),
    onError: ({ context, error }) => cleanUps.get(context)?.(error),
  };
}

/** Structured logs and embedded metrics, for one invocation. Metrics are written by `flush`. */
export function cloudWatchTelemetry(requestId: string): Telemetry & { flush(): void } {
  const serviceName = deployed("service");
  const logger = new Logger({
    serviceName,
    persistentKeys: { requestId },
    jsonReplacerFn: (_key, value) => (typeof value === "string" ? printable(value) : value),
  });
  const metrics = new Metrics({ namespace: METRIC_NAMESPACE, serviceName });
  return {
    log: (level, message, fields = {}) => logger[level](message, fields),
    metric: (name, value) => void metrics.addMetric(name, METRICS[name], value),
    flush: () => {
      if (metrics.hasStoredMetrics()) metrics.publishStoredMetrics();
    },
  };
}
