import { execFile } from "node:child_process";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { SQS } from "@aws-sdk/client-sqs";
import { Bucket } from "../../../packages/state/aws/bucket.ts";
import { SqsQueue } from "../../../packages/state/aws/sqs-queue.ts";
import { StateTable } from "../../../packages/state/aws/state-table.ts";
import { startAwsFront } from "./aws-front.ts";
import { REGION } from "./aws-mocks.ts";
import { FUNCTIONS, ROOT } from "./bundle.ts";
import { eventSource } from "./event-source.ts";
import { Lambda } from "./lambda.ts";
import { openProject } from "./project.ts";

const MOST_TICKS = 120;

async function createStorage(stack, endpoint) {
  const local = { endpoint, region: REGION, credentials: { accessKeyId: "deploy", secretAccessKey: "local" } };
  const resources = [
    new SqsQueue(stack.queueOf("Changes").url, local),
    new StateTable(stack.one("dynamodb/table").name, "", local),
    new Bucket(stack.one("s3/bucket").bucket, local),
  ];
  for (const resource of resources) await resource.create().finally(() => resource.close());
  const sqs = new SQS(local);
  await sqs.createQueue({ QueueName: stack.queueOf("Ticks").name }).finally(() => sqs.destroy());
}

/** Evaluates the stack and brings it to life on the local stack. `cleanUp` is an AsyncDisposableStack. */
export async function deployLocally({ stackEnv, settings, secrets, cleanUp }) {
  const front = await startAwsFront(stackEnv, (deployedName, event) => {
    const name = FUNCTIONS.find((each) => stack.functions[each].lambda.name === deployedName);
    return name && lambda.invoke(name, event);
  });
  cleanUp.defer(front.close);
  const project = await openProject();
  cleanUp.defer(project.close);

  const files = { "walhouse.json": settings };
  const stack = await project.evaluate({ stage: "test", files, secrets, sqsEndpoint: front.url });
  await createStorage(stack, front.url);
  const lambda = new Lambda(stack.functions, front.env);
  cleanUp.defer(() => lambda.close());
  const mapping = eventSource(stack, lambda, front.url);
  cleanUp.defer(mapping.close);

  /** One minute of the stack's own schedules. */
  async function tick() {
    for (const { target } of stack.all("scheduler/schedule")) {
      const name = FUNCTIONS.find((each) => stack.functions[each].lambda.arn === target.arn);
      void lambda.invoke(name, JSON.parse(target.input));
      await lambda.settle();
    }
  }

  async function tickUntil(done) {
    for (let ticks = 0; ticks < MOST_TICKS; ticks++) {
      const failures = lambda.failures.length;
      await tick();
      if (lambda.failures.length > failures) throw new Error(JSON.stringify(lambda.failures.slice(failures)));
      if (await done()) return;
      await sleep(100);
    }
    const lastLines = lambda.log.slice(-20).map(({ line }) => line);
    throw new Error(`Never came true: ${done}\n${lastLines.join("\n")}`);
  }

  const { folder } = stack.functions.poller.build;
  const login = { AWS_REGION: REGION, AWS_ACCESS_KEY_ID: "cli", AWS_SECRET_ACCESS_KEY: "local" };
  /** What `sst shell` would give a command. */
  const shellEnv = { ...stack.shellEnv, ...front.env, ...login, HOME: folder };

  /** The CLI, under `sst shell` and with `more` variables. */
  async function walhouseWith(more, ...args) {
    const env = { ...shellEnv, ...more };
    const command = [path.join(ROOT, "packages/hosts/cli/launcher.js"), ...args];
    return (await promisify(execFile)(process.execPath, command, { env, cwd: folder })).stdout;
  }

  const walhouse = (...args) => walhouseWith({}, ...args);

  /** The schedules above fire far faster than each minute, so their ticks pile up. */
  async function dropTicks() {
    const credentials = { accessKeyId: "deploy", secretAccessKey: "local" };
    const sqs = new SQS({ endpoint: front.url, region: REGION, credentials });
    await sqs.purgeQueue({ QueueUrl: stack.queueOf("Ticks").url }).finally(() => sqs.destroy());
  }

  return {
    stack,
    front,
    lambda,
    shellEnv,
    tick,
    tickUntil,
    dropTicks,
    deliverTicks: mapping.deliver,
    walhouse,
    walhouseWith,
  };
}
