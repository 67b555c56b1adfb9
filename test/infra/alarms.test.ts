import path from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { METRIC_NAMESPACE, METRICS } from "../../packages/common/metrics.ts";
import { RULES } from "../../packages/tools/health/rules.ts";
import { cannotGoOffline } from "./support/offline.ts";
import { openProject } from "./support/project.ts";
import { seriesIn, statementsOf } from "./support/stack.ts";

const SYNC_INTERVAL = 3600;

describe.skipIf(cannotGoOffline("the alarms' tests"))("CloudWatch", () => {
  let project, stack, alarms;
  beforeAll(async () => {
    project = await openProject();
    stack = await project.evaluate({ stage: "dev", files: { "walhouse.json": { syncInterval: SYNC_INTERVAL } } });
    const all = stack.all("cloudwatch/metricAlarm");
    alarms = Object.fromEntries(all.map((alarm) => [alarm.name.replace("walhouse-dev-", ""), alarm]));
  });
  afterAll(() => project?.close());

  test("watches each way in which a pipe can need someone", () => {
    const above = (metricName, threshold, statistic = "Maximum") => ({
      metricName,
      threshold,
      statistic,
      comparisonOperator: "GreaterThanThreshold",
    });
    expect(alarms).toMatchObject({
      lag: above("LagSeconds", SYNC_INTERVAL + 900),
      "stale-table": above("StalestTableSeconds", SYNC_INTERVAL + 3600),
      "slot-growth": above("SlotBytes", 5 * 1024 ** 3),
      "queue-age": above("ApproximateAgeOfOldestMessage", SYNC_INTERVAL + 900),
      "paused-table": above("PausedTables", 0),
      "refresh-needed": above("RefreshesNeeded", 0),
      gap: { ...above("Gaps", 0, "Sum"), evaluationPeriods: 1 },
      "silent-poller": {
        metricName: "LagSeconds",
        statistic: "SampleCount",
        comparisonOperator: "LessThanThreshold",
        threshold: 1,
      },
    });
    const errors = alarms["function-errors"].metricQueries.flatMap((query) => query.metric ?? []);
    expect(errors.map((metric) => metric.metricName)).toEqual(["Errors", "Errors", "Errors", "Errors"]);
    const onSilence = Object.keys(alarms).filter((id) => alarms[id].treatMissingData === "breaching");
    expect(onSilence).toEqual(["silent-poller"]);
  });

  test("notices runs that die late, though Lambda dates each error at its run's start", () => {
    const { evaluationPeriods, datapointsToAlarm = evaluationPeriods } = alarms["function-errors"];
    /** Runs follow each other, and each error is published a minute after its run has ended. */
    const fires = (runMinutes, failures) => {
      const starts = Array.from({ length: failures }, (_, run) => run * runMinutes);
      const now = starts.at(-1) + runMinutes + 1;
      const marked = new Set(starts.map((start) => Math.floor((now - start) / 5)));
      return [...marked].filter((periodsAgo) => periodsAgo < evaluationPeriods).length >= datapointsToAlarm;
    };
    expect([fires(1, 15), fires(11, 3), fires(15, 3)]).toEqual([true, true, true]);
    expect([fires(1, 2), fires(15, 1)]).toEqual([false, false]);
  });

  test("lets every alarm publish to the encrypted topic", () => {
    const [topic, key, access] = ["sns/topic", "kms/key", "sns/topicPolicy"].map((kind) => stack.one(kind));
    const forCloudWatch = ({ policy }) =>
      statementsOf(policy).find(({ Principal }) => Principal.Service === "cloudwatch.amazonaws.com");
    expect(topic.kmsMasterKeyId).toBe(key.arn);
    expect(forCloudWatch(key)).toMatchObject({ Effect: "Allow", Action: ["kms:Decrypt", "kms:GenerateDataKey*"] });
    expect(access.arn).toBe(topic.arn);
    expect(forCloudWatch(access)).toMatchObject({ Effect: "Allow", Action: "sns:Publish", Resource: topic.arn });
    for (const alarm of Object.values(alarms)) {
      expect(alarm.alarmActions).toEqual([topic.arn]);
      expect(path.matchesGlob(alarm.arn, forCloudWatch(access).Condition.ArnLike["aws:SourceArn"])).toBe(true);
    }
  });

  test("has an alarm for each health rule, which names its entry in the runbook", () => {
    const watching = Object.entries(RULES).map(([id, { alarm }]) => alarm.sharedWith ?? id);
    expect(new Set(watching)).toEqual(new Set(Object.keys(alarms)));
    for (const [id, alarm] of Object.entries(alarms))
      expect(alarm.alarmDescription.split(" ").at(-1)).toBe(`docs/runbook.md#${id}`);
  });

  test("shows every alarm and every metric on the one dashboard", () => {
    const { widgets } = JSON.parse(stack.one("cloudwatch/dashboard").dashboardBody);
    const shown = (key) => widgets.flatMap((widget) => widget.properties[key] ?? []);
    expect(new Set(shown("alarms"))).toEqual(new Set(Object.values(alarms).map(({ arn }) => arn)));
    const own = shown("metrics").filter(([namespace]) => namespace === METRIC_NAMESPACE);
    expect(new Set(own.map(([, name]) => name))).toEqual(new Set(Object.keys(METRICS)));
  });

  // lambda.test.ts checks walhouse's own metrics, against what the functions print.
  test("reads AWS's metrics for this stage's queue and functions", () => {
    const dimensions = {
      "AWS/SQS": [{ QueueName: stack.queueOf("Changes").name }],
      "AWS/Lambda": stack.all("lambda/function").map(({ name }) => ({ FunctionName: name })),
    };
    const series = seriesIn(stack).filter(({ namespace }) => namespace !== METRIC_NAMESPACE);
    expect(series).not.toEqual([]);
    for (const one of series) expect(dimensions[one.namespace]).toContainEqual(one.dimensions);
  });
});
