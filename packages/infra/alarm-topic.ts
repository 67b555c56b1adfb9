const CLOUDWATCH = { Service: "cloudwatch.amazonaws.com" };

const policy = (...statements: object[]): $util.Output<string> =>
  $jsonStringify({
    Version: "2012-10-17",
    Statement: statements.map((statement) => ({ Effect: "Allow", ...statement })),
  });

export function createAlarmTopic(service: string, email?: string): aws.sns.Topic {
  const { accountId } = aws.getCallerIdentityOutput();
  const { partition } = aws.getPartitionOutput();
  const { region } = aws.getRegionOutput();

  // CloudWatch may not use the AWS-managed key for SNS: with that one, alarms fire and nothing is delivered.
  const key = new aws.kms.Key("AlarmKey", {
    description: `Encrypts the alarm topic of ${service}`,
    deletionWindowInDays: 7,
    policy: policy(
      // KMS's default statement. It only lets IAM govern the key, which nobody could manage otherwise.
      { Principal: { AWS: $interpolate`arn:${partition}:iam::${accountId}:root` }, Action: "kms:*", Resource: "*" },
      { Principal: CLOUDWATCH, Action: ["kms:Decrypt", "kms:GenerateDataKey*"], Resource: "*" },
    ),
  });

  const topic = new aws.sns.Topic("AlarmTopic", { name: `${service}-alarms`, kmsMasterKeyId: key.arn });
  const ownAlarms = $interpolate`arn:${partition}:cloudwatch:${region}:${accountId}:alarm:${service}-*`;
  new aws.sns.TopicPolicy("AlarmTopicPolicy", {
    arn: topic.arn,
    policy: policy({
      Principal: CLOUDWATCH,
      Action: "sns:Publish",
      Resource: topic.arn,
      Condition: { ArnLike: { "aws:SourceArn": ownAlarms } },
    }),
  });

  if (email) new aws.sns.TopicSubscription("AlarmEmail", { topic: topic.arn, protocol: "email", endpoint: email });
  return topic;
}
