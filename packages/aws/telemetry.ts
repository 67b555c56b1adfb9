import { Logger } from "@aws-lambda-powertools/logger";
import { Metrics } from "@aws-lambda-powertools/metrics";
import { METRIC_NAMESPACE, METRICS, type Telemetry } from "../core/metrics.ts";
import { deployed } from "./deployment.ts";

/** Structured logs and embedded metrics, for one invocation. Metrics are written by `flush`. */
export function cloudWatchTelemetry(requestId: string): Telemetry & { flush(): void } {
  const serviceName = deployed("service");
  const logger = new Logger({ serviceName, persistentKeys: { requestId } });
  const metrics = new Metrics({ namespace: METRIC_NAMESPACE, serviceName });
  return {
    log: (level, message, fields = {}) => logger[level](message, fields),
    metric: (name, value) => void metrics.addMetric(name, METRICS[name], value),
    flush: () => {
      if (metrics.hasStoredMetrics()) metrics.publishStoredMetrics();
    },
  };
}
