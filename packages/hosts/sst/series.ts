import { METRIC_DIMENSION, METRIC_NAMESPACE, type MetricName } from "../../common/metrics.ts";
import type { Functions } from "./functions.ts";

/** What the alarms and the dashboard look at. */
export interface Watched {
  service: string;
  queue: sst.aws.Queue;
  functions: Functions;
}

type Statistic = "Maximum" | "Sum" | "SampleCount";

/** One line on a graph. */
export interface Series {
  label: string;
  namespace: string;
  metric: string;
  dimension: [name: string, value: $util.Input<string>];
  statistic: Statistic;
}

export const ownSeries = ({ service }: Watched, metric: MetricName, statistic: Statistic): Series => ({
  label: metric,
  namespace: METRIC_NAMESPACE,
  metric,
  dimension: [METRIC_DIMENSION, service],
  statistic,
});

export const queueSeries = (
  { queue }: Watched,
  metric: "ApproximateAgeOfOldestMessage" | "ApproximateNumberOfMessagesVisible",
): Series => ({
  label: metric,
  namespace: "AWS/SQS",
  metric,
  dimension: ["QueueName", queue.nodes.queue.name],
  statistic: "Maximum",
});

/** One series per function. */
export const lambdaSeries = (
  { functions }: Watched,
  metric: "Errors" | "Throttles" | "Duration",
  statistic: Statistic,
): Series[] =>
  Object.entries(functions).map(([label, { name }]) => ({
    label,
    namespace: "AWS/Lambda",
    metric,
    dimension: ["FunctionName", name],
    statistic,
  }));
