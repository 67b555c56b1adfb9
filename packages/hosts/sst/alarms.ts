// The alarms of a pipe, which follow the health rules, and the topic that they notify.

import { type Alarm, limitsOf, RULES } from "../../tools/health/rules.ts";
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

/** Runs are a minute apart but not punctual, so a one-minute period would often be empty. */
const PERIOD_SECONDS = 300;

function seriesOf(watched: Watched, { metric, statistic }: Alarm): Series[] {
  if (metric === "queue-age") return [queueSeries(watched, "ApproximateAgeOfOldestMessage")];
  if (metric === "function-errors") return lambdaSeries(watched, "Errors", statistic);
  return [ownSeries(watched, metric, statistic)];
}

/** With no events and no messages, all is well. A gauge keeps its alarm's state, so that a silent poller clears nothing. */
function onMissingData({ metric, statistic, limit }: Alarm): string {
  if (limit === "silence") return "breaching";
  return statistic === "Sum" || metric === "queue-age" ? "notBreaching" : "ignore";
}

/** Several series are added up. */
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
  const limits = syncInterval.apply((seconds) => limitsOf(seconds));
  return Object.entries(RULES).flatMap(([id, rule]) => {
    if ("sharedWith" in rule.alarm) return [];
    const alarm: Alarm = rule.alarm;
    const { limit, periods, among } = alarm;
    return child(aws.cloudwatch.MetricAlarm, `Alarm-${id}`, {
      name: `${watched.service}-${id}`,
      alarmDescription: $interpolate`${limits.apply(alarm.says)} Start with \`${status}\`. Runbook: docs/runbook.md#${id}`,
      ...measure(seriesOf(watched, alarm)),
      ...(limit === "silence"
        ? { comparisonOperator: "LessThanThreshold", threshold: 1 }
        : { comparisonOperator: "GreaterThanThreshold", threshold: limit ? limits.apply((all) => all[limit]) : 0 }),
      evaluationPeriods: among ?? periods,
      datapointsToAlarm: periods,
      treatMissingData: onMissingData(alarm),
      // A pipe that is switched off is silent on purpose.
      actionsEnabled: enabled,
      alarmActions: [topic.arn],
    });
  });
}
