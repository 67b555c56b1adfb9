// The alarms of a pipe, and the topic that they notify.

import { lambdaSeries, ownSeries, queueSeries, type Series, type Watched } from "./dashboard.ts";
import type { Scope } from "./scope.ts";

const CLOUDWATCH = { Service: "cloudwatch.amazonaws.com" };

const policy = (...statements: object[]): $util.Output<string> =>
  $jsonStringify({
    Version: "2012-10-17",
    Statement: statements.map((statement) => ({ Effect: "Allow", ...statement })),
  });

export function createAlarmTopic({ service, parent, child }: Scope, email?: $util.Input<string>): aws.sns.Topic {
  const { accountId } = aws.getCallerIdentityOutput({}, { parent });
  const { partition } = aws.getPartitionOutput({}, { parent });
  const { region } = aws.getRegionOutput({}, { parent });

  // CloudWatch may not use the AWS-managed key for SNS: with that one, alarms fire and nothing is delivered.
  const key = child(aws.kms.Key, "AlarmKey", {
    description: `Encrypts the alarm topic of ${service}`,
    deletionWindowInDays: 7,
    policy: policy(
      // KMS's default statement. It only lets IAM govern the key, which nobody could manage otherwise.
      { Principal: { AWS: $interpolate`arn:${partition}:iam::${accountId}:root` }, Action: "kms:*", Resource: "*" },
      { Principal: CLOUDWATCH, Action: ["kms:Decrypt", "kms:GenerateDataKey*"], Resource: "*" },
    ),
  });

  const topic = child(aws.sns.Topic, "AlarmTopic", { name: `${service}-alarms`, kmsMasterKeyId: key.arn });
  const ownAlarms = $interpolate`arn:${partition}:cloudwatch:${region}:${accountId}:alarm:${service}-*`;
  child(aws.sns.TopicPolicy, "AlarmTopicPolicy", {
    arn: topic.arn,
    policy: policy({
      Principal: CLOUDWATCH,
      Action: "sns:Publish",
      Resource: topic.arn,
      Condition: { ArnLike: { "aws:SourceArn": ownAlarms } },
    }),
  });

  if (email) child(aws.sns.TopicSubscription, "AlarmEmail", { topic: topic.arn, protocol: "email", endpoint: email });
  return topic;
}

interface Rule {
  says: $util.Input<string>;
  /** Several are added up. */
  series: Series[];
  limit: { above: $util.Input<number> } | { below: number };
  /** How many five-minute periods must pass the limit. */
  periods: number;
  /** Among how many of the latest periods. Without it, they must come in a row. */
  among?: number;
  /** `ignore` keeps the alarm's state, so that a poller that stops reporting clears nothing. */
  missing: "ignore" | "breaching" | "notBreaching";
}

/** Runs are a minute apart but not punctual, so a one-minute period would often be empty. */
const PERIOD_SECONDS = 300;
const SLOT_LIMIT_GIB = 5;

/** Each key is also the heading of the alarm's entry in docs/runbook.md. */
function rules(watched: Watched, syncInterval: $util.Output<number>): Record<string, Rule> {
  // A change waits for up to one interval by design, and may then meet a run that takes its full 15 minutes.
  const lateSeconds = syncInterval.apply((seconds) => seconds + 900);
  const staleSeconds = syncInterval.apply((seconds) => seconds + 3600);
  return {
    lag: {
      says: $interpolate`ClickHouse is more than ${lateSeconds} seconds behind Postgres.`,
      series: [ownSeries(watched, "LagSeconds", "Maximum")],
      limit: { above: lateSeconds },
      periods: 2,
      missing: "ignore",
    },
    "stale-table": {
      says: $interpolate`A table lacks changes that are more than ${staleSeconds} seconds old.`,
      series: [ownSeries(watched, "StalestTableSeconds", "Maximum")],
      limit: { above: staleSeconds },
      periods: 2,
      missing: "ignore",
    },
    "slot-growth": {
      says: `The slot holds more than ${SLOT_LIMIT_GIB} GiB of WAL, and can fill the disk of Postgres.`,
      series: [ownSeries(watched, "SlotBytes", "Maximum")],
      limit: { above: SLOT_LIMIT_GIB * 1024 ** 3 },
      periods: 3,
      missing: "ignore",
    },
    "queue-age": {
      says: $interpolate`Changes have waited in the queue for more than ${lateSeconds} seconds. They expire after 14 days.`,
      series: [queueSeries(watched, "ApproximateAgeOfOldestMessage")],
      limit: { above: lateSeconds },
      periods: 2,
      missing: "notBreaching",
    },
    "paused-table": {
      says: "A table is paused, and its retries have not helped.",
      series: [ownSeries(watched, "PausedTables", "Maximum")],
      limit: { above: 0 },
      periods: 3,
      missing: "ignore",
    },
    "refresh-needed": {
      says: "A table differs from Postgres until someone asks for a refresh.",
      series: [ownSeries(watched, "RefreshesNeeded", "Maximum")],
      limit: { above: 0 },
      periods: 2,
      missing: "ignore",
    },
    gap: {
      says: "Changes were lost on the way, so tables must be copied again.",
      series: [ownSeries(watched, "Gaps", "Sum")],
      limit: { above: 0 },
      periods: 1,
      missing: "notBreaching",
    },
    "repaired-rows": {
      says: "Rows in ClickHouse differed from Postgres, and were repaired. The log names the table and the columns.",
      series: [ownSeries(watched, "RepairedRows", "Sum")],
      limit: { above: 0 },
      periods: 1,
      missing: "notBreaching",
    },
    "silent-poller": {
      says: "The poller has not finished a run for 15 minutes. The slot grows unwatched.",
      series: [ownSeries(watched, "LagSeconds", "SampleCount")],
      limit: { below: 1 },
      periods: 3,
      missing: "breaching",
    },
    // Lambda dates an error at its invocation's start. Runs that die at the 15-minute timeout therefore mark only every
    // third period, and never the latest ones. Three such runs take 45 minutes.
    "function-errors": {
      says: "Functions have failed in three five-minute periods of the last hour.",
      series: lambdaSeries(watched, "Errors", "Sum"),
      limit: { above: 0 },
      periods: 3,
      among: 12,
      missing: "notBreaching",
    },
  };
}

function measure(series: Series[]): Partial<aws.cloudwatch.MetricAlarmArgs> {
  const metrics = series.map(({ namespace, metric, dimension: [name, value], statistic }) => ({
    source: { namespace, metricName: metric, dimensions: { [name]: value }, period: PERIOD_SECONDS },
    statistic,
  }));
  const [only] = metrics;
  if (only && metrics.length === 1) return { ...only.source, statistic: only.statistic };
  return {
    metricQueries: [
      { id: "total", expression: "SUM(METRICS())", returnData: true },
      ...metrics.map(({ source, statistic }, index) => ({ id: `m${index}`, metric: { ...source, stat: statistic } })),
    ],
  };
}

export function createAlarms(
  { name, standalone, child }: Scope,
  watched: Watched,
  syncInterval: $util.Output<number>,
  topic: aws.sns.Topic,
  enabled: $util.Input<boolean>,
): aws.cloudwatch.MetricAlarm[] {
  const status = `${standalone ? "" : `WALHOUSE_PIPE=${name} `}npx sst shell --stage ${$app.stage} -- npx walhouse status`;
  return Object.entries(rules(watched, syncInterval)).map(([id, { says, series, limit, periods, among, missing }]) =>
    child(aws.cloudwatch.MetricAlarm, `Alarm-${id}`, {
      name: `${watched.service}-${id}`,
      alarmDescription: $interpolate`${says} Start with \`${status}\`. Runbook: docs/runbook.md#${id}`,
      ...measure(series),
      comparisonOperator: "above" in limit ? "GreaterThanThreshold" : "LessThanThreshold",
      threshold: "above" in limit ? limit.above : limit.below,
      evaluationPeriods: among ?? periods,
      datapointsToAlarm: periods,
      treatMissingData: missing,
      // A pipe that is switched off is silent on purpose.
      actionsEnabled: enabled,
      alarmActions: [topic.arn],
    }),
  );
}
