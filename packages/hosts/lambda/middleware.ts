import { Logger } from "@aws-lambda-powertools/logger";
import { Metrics } from "@aws-lambda-powertools/metrics";
import type { MiddlewareObj } from "@middy/core";
import { explain, policyOf, toProblem } from "../../common/errors.ts";
import { growHeapFreely } from "../../common/heap.ts";
import { METRIC_NAMESPACE, METRICS, type Telemetry } from "../../common/metrics.ts";
import { printable } from "../../common/printable.ts";
import type { Invocation } from "../../engine/extensions.ts";
import { TUNING } from "../../engine/resources.ts";
import { SCHEDULE_MS } from "../../engine/schedule/cadence.ts";
import { deployed } from "../../settings/linked-pipe.ts";
import { awsStores } from "../../state/aws/aws-stores.ts";
import { Journal, type Sample } from "../../state/journal.ts";
import { WORKERS } from "../../state/pipe-state.ts";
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
      const sample: Sample = { fromMs: Date.now(), toMs: Date.now(), rows: 0 };
      const telemetry = cloudWatchTelemetry(context.awsRequestId, sample);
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
        if (services) await keepSample(services, sample);
        await services?.close();
      });
      // Each function has a process of its own, so nobody would take what the poller hands over.
      services = new PipeServices({ telemetry, driver, openStores: awsStores, tuning: { handoverBytes: 0 } });
      context.invocation = {
        services,
        timeLeftMs: () => context.getRemainingTimeInMillis() - TUNING.marginMs,
      };
    },
    after: ({ context }) => cleanUps.get(context)?.(),
    onError: ({ context, error }) => cleanUps.get(context)?.(error),
  };
}

/** For the charts of `walhouse ui`. A run that has measured nothing writes nothing. */
async function keepSample(services: PipeServices, sample: Sample): Promise<void> {
  const self = WORKERS.find((name) => name === deployed("self"));
  if (self && (sample.lagSeconds !== undefined || sample.slotBytes || sample.rows))
    await new Journal(services.stores.state).addSample(self, { ...sample, toMs: Date.now() }, SCHEDULE_MS);
}

/** Structured logs and embedded metrics, for one invocation. Metrics are written by `flush`, and noted in `sample`. */
export function cloudWatchTelemetry(requestId: string, sample: Partial<Sample> = {}): Telemetry & { flush(): void } {
  const serviceName = deployed("service");
  const logger = new Logger({
    serviceName,
    persistentKeys: { requestId },
    jsonReplacerFn: (_key, value) => (typeof value === "string" ? printable(value) : value),
  });
  const metrics = new Metrics({ namespace: METRIC_NAMESPACE, serviceName });
  return {
    log: (level, message, fields = {}) => logger[level](message, fields),
    metric(name, value) {
      metrics.addMetric(name, METRICS[name], value);
      if (name === "LagSeconds") sample.lagSeconds = Math.round(value);
      if (name === "SlotBytes") sample.slotBytes = value;
      if (name === "Rows") sample.rows = (sample.rows ?? 0) + value;
    },
    flush: () => {
      if (metrics.hasStoredMetrics()) metrics.publishStoredMetrics();
    },
  };
}
