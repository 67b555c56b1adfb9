import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { FUNCTIONS } from "./support/bundle.ts";
import { cannotGoOffline } from "./support/offline.ts";
import { openProject } from "./support/project.ts";
import { grantsOf, statementsOf } from "./support/stack.ts";

describe.skipIf(cannotGoOffline("the stack's tests"))("sst.config.ts", () => {
  let project, stack;
  beforeAll(async () => {
    project = await openProject();
    stack = await project.evaluate({ stage: "dev", files: { "walhouse.json": {} } });
  });
  afterAll(() => project?.close());

  const byFunction = (pick) => Object.fromEntries(FUNCTIONS.map((name) => [name, pick(stack.functions[name])]));

  test("type-checks against SST's own types", async () => {
    expect(await project.typeCheck("packages/hosts/sst")).toEqual({ ok: true, output: "" });
  });

  test("has four functions on Node 24 and arm64, outside any VPC and with no reserved concurrency", () => {
    expect(stack.all("lambda/function")).toHaveLength(4);
    expect(byFunction(({ lambda }) => [lambda.timeout, lambda.memorySize])).toEqual({
      poller: [900, 1024],
      "batch-sync": [900, 2048],
      copy: [900, 2048],
      "convert-default": [30, 512],
    });
    for (const { lambda, build } of Object.values(stack.functions)) {
      expect(lambda).toMatchObject({ runtime: "nodejs24.x", architectures: ["arm64"], handler: "bundle.handler" });
      expect(lambda.reservedConcurrentExecutions).toBeUndefined();
      expect(lambda.vpcConfig).toBeUndefined();
      expect(build.exports).toContain("handler");
      expect(build.properties, "support/bundle.ts must follow any bundler setting").toEqual({ architecture: "arm64" });
      expect(stack.one("cloudwatch/logGroup", ({ name }) => name === lambda.loggingConfig.logGroup)).toMatchObject({
        retentionInDays: 30,
      });
    }
  });

  test("has three schedules, with no retries", () => {
    expect(stack.all("scheduler/schedule")).toHaveLength(3);
    for (const name of ["poller", "batch-sync", "copy"]) {
      const { arn } = stack.functions[name].lambda;
      const { target, ...schedule } = stack.one("scheduler/schedule", (found) => found.target.arn === arn);
      expect(schedule).toMatchObject({ scheduleExpression: "rate(1 minute)", state: "ENABLED" });
      expect(target.retryPolicy.maximumRetryAttempts).toBe(0);
      const role = stack.one("iam/role", (found) => found.arn === target.roleArn);
      expect(grantsOf(role)).toEqual([{ action: "lambda:InvokeFunction", resource: arn }]);
    }
    const invokeConfigs = stack.all("lambda/functionEventInvokeConfig");
    expect(invokeConfigs.map((config) => config.maximumRetryAttempts)).toEqual([0, 0, 0, 0]);
  });

  test("feeds ticks to the poller one at a time, from a queue in which a failed one expires unretried", () => {
    const [ticks, { lambda }] = [stack.queueOf("Ticks"), stack.functions.poller];
    const mapping = stack.one("lambda/eventSourceMapping");
    expect(mapping).toMatchObject({ eventSourceArn: ticks.arn, functionName: lambda.arn, batchSize: 1, enabled: true });
    expect(ticks).toMatchObject({ fifoQueue: false, messageRetentionSeconds: 120, sqsManagedSseEnabled: true });
    expect(ticks.visibilityTimeoutSeconds).toBeGreaterThanOrEqual(lambda.timeout);
  });

  test("has no other way in, but for the copy function to invoke itself", () => {
    const { lambda, role } = stack.functions.copy;
    expect(stack.all("lambda/functionUrl")).toEqual([]);
    expect(stack.all("lambda/permission")).toMatchObject([
      { action: "lambda:InvokeFunction", function: lambda.name, principal: role.arn },
    ]);
  });

  test("leaves no trigger and no alarm switched on under `sst dev`, and says so", async () => {
    const dev = await project.evaluate({ stage: "me", files: { "walhouse.json": {} }, dev: true });
    expect(dev.all("scheduler/schedule").map(({ state }) => state)).toEqual(["DISABLED", "DISABLED", "DISABLED"]);
    expect(dev.one("lambda/eventSourceMapping").enabled).toBe(false);
    expect(new Set(dev.all("cloudwatch/metricAlarm").map((alarm) => alarm.actionsEnabled))).toEqual(new Set([false]));
    expect(dev.output).toContain("switched off under `sst dev`");
  });

  test("goes on reading the slot of a deployed stage under `sst dev`", async () => {
    const dev = await project.evaluate({ stage: "me", files: { "walhouse.json": {} }, dev: true, hasSlot: true });
    expect(dev.all("scheduler/schedule").map(({ state }) => state)).toEqual(["ENABLED", "ENABLED", "ENABLED"]);
    expect(new Set(dev.all("cloudwatch/metricAlarm").map((alarm) => alarm.actionsEnabled))).toEqual(new Set([true]));
  });

  test("calls the poller on removal, before any other resource goes", () => {
    const { name } = stack.functions.poller.lambda;
    expect(stack.one("lambda/invocation")).toMatchObject({ functionName: name, lifecycleScope: "CRUD" });
    const others = new Map(stack.resources.map((resource) => [resource.urn, resource]));
    const outlast = (urn) => {
      const resource = others.get(urn);
      if (others.delete(urn)) resource.dependsOn.forEach(outlast);
    };
    outlast(stack.resources.find(({ type }) => type.endsWith(":Invocation")).urn);
    expect([...others.values()].flatMap(({ type, id }) => (type.startsWith("aws:") ? id : []))).toEqual([]);
  });

  test("gives each function a role of its own, which only Lambda can assume", () => {
    expect(new Set(Object.values(byFunction(({ role }) => role.arn))).size).toBe(4);
    for (const { role } of Object.values(stack.functions)) {
      const trusted = role.assumeRolePolicy.Statement.map((statement) => statement.Principal);
      expect(trusted).toEqual([{ Service: "lambda.amazonaws.com" }]);
      expect(role.managedPolicyArns).toEqual(["arn:aws:iam::aws:policy/service-role/AWSLambdaBasicExecutionRole"]);
    }
    expect(grantsOf(stack.functions["convert-default"].role)).toEqual([]);
  });

  test("grants no wildcard action, and nothing outside the stack", () => {
    const bucket = stack.one("s3/bucket").arn;
    const own = ["sqs/queue", "dynamodb/table", "lambda/function"].flatMap(stack.all).map(({ arn }) => arn);
    const grants = stack.all("iam/role").flatMap(grantsOf);
    expect(grants).not.toEqual([]);
    for (const { action, resource } of grants) {
      expect(action).toMatch(/^\w+:\w+$/);
      expect([...own, bucket, `${bucket}/segments/*`, `${bucket}/parked/*`]).toContain(resource);
    }
  });

  test("has one encrypted FIFO queue that keeps changes for 14 days and sets none aside", () => {
    const queue = stack.queueOf("Changes");
    expect(queue).toMatchObject({
      name: expect.stringMatching(/\.fifo$/),
      fifoQueue: true,
      contentBasedDeduplication: false,
      messageRetentionSeconds: 14 * 86_400,
      maxMessageSize: 1024 * 1024,
      sqsManagedSseEnabled: true,
    });
    expect(queue.redrivePolicy).toBeUndefined();
  });

  test("has an encrypted state table, billed by request", () => {
    expect(stack.one("dynamodb/table")).toMatchObject({
      hashKey: "pk",
      rangeKey: "sk",
      attributes: ["pk", "sk"].map((name) => ({ name, type: "S" })),
      billingMode: "PAY_PER_REQUEST",
      serverSideEncryption: { enabled: true },
    });
  });

  test("has a private, encrypted bucket whose objects outlast the queue's messages", () => {
    const { bucket } = stack.one("s3/bucket");
    expect(stack.one("s3/bucketServerSideEncryptionConfiguration")).toMatchObject({
      bucket,
      rules: [{ applyServerSideEncryptionByDefault: { sseAlgorithm: "AES256" } }],
    });
    expect(stack.one("s3/bucketPublicAccessBlock")).toMatchObject({ blockPublicAcls: true, blockPublicPolicy: true });
    expect(statementsOf(stack.one("s3/bucketPolicy").policy)).toMatchObject([
      { Effect: "Deny", Condition: { Bool: { "aws:SecureTransport": ["false"] } } },
    ]);
    const [rule, ...others] = stack.one("s3/bucketLifecycleConfiguration").rules;
    expect([rule.status, rule.filter, others]).toEqual(["Enabled", undefined, []]);
    expect(rule.expiration.days * 86_400).toBeGreaterThan(stack.queueOf("Changes").messageRetentionSeconds);
  });

  test("keeps nothing on removal, and subscribes nobody, unless told to", () => {
    expect(stack.resources.filter(({ retained }) => retained)).toEqual([]);
    expect(stack.all("sns/topicSubscription")).toEqual([]);
  });
});
