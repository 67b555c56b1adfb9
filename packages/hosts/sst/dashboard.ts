// The metrics of a pipe as CloudWatch names them, and the dashboard that shows them.
import { METRIC_DIMENSION, METRIC_NAMESPACE, type MetricName } from "../../common/metrics.ts";
import type { Functions } from "./functions.ts";
import type { Scope } from "./scope.ts";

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

const FULL_WIDTH = 24;

/** Three to a row. */
function graphs(watched: Watched): Record<string, Series[]> {
  const gauges = (...names: MetricName[]): Series[] => names.map((name) => ownSeries(watched, name, "Maximum"));
  const counts = (...names: MetricName[]): Series[] => names.map((name) => ownSeries(watched, name, "Sum"));
  return {
    "Lag (seconds)": gauges("LagSeconds"),
    "Stalest table (seconds)": gauges("StalestTableSeconds"),
    "WAL held by the slot (bytes)": gauges("SlotBytes"),
    "Rows written": counts("Rows"),
    "Queue age (seconds)": [queueSeries(watched, "ApproximateAgeOfOldestMessage")],
    "Queued segments": [queueSeries(watched, "ApproximateNumberOfMessagesVisible")],
    "Tables and views that need you": gauges("PausedTables", "RefreshesNeeded", "LeftOutTables", "BrokenViews"),
    "Schema changes": counts("SchemaChanges", "OmittedDefaults"),
    "Refreshes and gaps": counts("Refreshes", "Gaps"),
    "Oldest check of a table (seconds)": gauges("OldestVerifiedSeconds"),
    "Repaired rows": counts("RepairedRows"),
    "Values that did not fit": counts("UnfitValues"),
    "Function errors": lambdaSeries(watched, "Errors", "Sum"),
    "Function throttles": lambdaSeries(watched, "Throttles", "Sum"),
    "Longest run (milliseconds)": lambdaSeries(watched, "Duration", "Maximum"),
  };
}

function graphWidget(title: string, lines: Series[], region: $util.Output<string>): object {
  const metrics = lines.map(({ namespace, metric, dimension, statistic, label }) => [
    namespace,
    metric,
    ...dimension,
    { stat: statistic, label },
  ]);
  return {
    type: "metric",
    width: FULL_WIDTH / 3,
    height: 6,
    properties: { title, region, metrics, view: "timeSeries", period: 60, yAxis: { left: { min: 0 } } },
  };
}

/** Returns its address in the AWS console. */
export function createDashboard(
  { parent, child }: Scope,
  watched: Watched,
  alarms: aws.cloudwatch.MetricAlarm[],
): $util.Output<string> {
  const { region } = aws.getRegionOutput({}, { parent });
  const widgets = [
    {
      type: "alarm",
      width: FULL_WIDTH,
      height: 3,
      properties: { title: "Alarms (see docs/runbook.md)", alarms: alarms.map((alarm) => alarm.arn) },
    },
    ...Object.entries(graphs(watched)).map(([title, lines]) => graphWidget(title, lines, region)),
  ];
  const { dashboardName } = child(aws.cloudwatch.Dashboard, "Dashboard", {
    dashboardName: watched.service,
    dashboardBody: $jsonStringify({ widgets }),
  });
  return $interpolate`https://console.aws.amazon.com/cloudwatch/home?region=${region}#dashboards/dashboard/${dashboardName}`;
}
