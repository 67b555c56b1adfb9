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
