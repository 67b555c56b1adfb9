// The functions of a pipe: where their code is, what each may do, and what triggers it.
import { existsSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { dirname, join, relative } from "node:path";
import type { FunctionName } from "../../engine/resources.ts";
import { FUNCTION_TIMEOUT_SECONDS, SCHEDULE_MS } from "../../engine/schedule/cadence.ts";
import { DEFAULT_SETTINGS_FILE } from "../../settings/file.ts";
import { TICK_STALE_SECONDS } from "../lambda/ticks.ts";
import type { Configuration, Connections, Files } from "./configuration.ts";
import { type LinkValues, linkForFunction, type Scope } from "./scope.ts";
import type { Storage } from "./storage.ts";

/** SST bundles this file into `.sst`, so `import.meta` says nothing of where the package is. A checkout finds itself. */
function packageFolder(root: string): string {
  try {
    return dirname(createRequire(join(root, "sst.config.ts")).resolve("walhouse/package.json"));
  } catch {
    throw new $util.RunError(`walhouse's functions cannot be found from ${root}. Install walhouse in that folder.`);
  }
}

/** A function's handler, from the app's root. Only a checkout has the source, which may be newer than its build. */
function handlerOf(name: FunctionName): string {
  const { root } = $cli.paths;
  const folder = packageFolder(root);
  const functions = existsSync(join(folder, "functions", `${name}.ts`)) ? "functions" : "dist/functions";
  return relative(root, join(folder, functions, `${name}.handler`));
}

export interface Grant {
  actions: string[];
  resources: $util.Input<string>[];
}

const grant = (actions: string[], ...resources: Grant["resources"]): Grant => ({ actions, resources });

const under = ({ bucket }: Storage, prefix: string): $util.Output<string> => $interpolate`${bucket.arn}/${prefix}/*`;

const stateAccess = ({ state }: Storage): Grant =>
  grant(["dynamodb:GetItem", "dynamodb:UpdateItem", "dynamodb:BatchGetItem", "dynamodb:BatchWriteItem"], state.arn);

const mayInvoke = (callee: sst.aws.Function): Grant => grant(["lambda:InvokeFunction"], callee.arn);

/**
 * In the function's own policy, which is enough within one account. Its role's policy cannot name it, because the role
 * is made first.
 */
function allowSelfInvocation({ child }: Scope, id: string, { name, nodes }: sst.aws.Function): void {
  child(aws.lambda.Permission, id, { action: "lambda:InvokeFunction", function: name, principal: nodes.role.arn });
}

const pollerGrants = (storage: Storage, ticks: sst.aws.Queue): Grant[] => [
  stateAccess(storage),
  // This also covers the batch form.
  grant(["sqs:SendMessage"], storage.queue.arn, ticks.arn),
  // Lambda reads the ticks with the function's role.
  grant(["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"], ticks.arn),
  grant(["s3:PutObject"], under(storage, "segments")),
];

const batchSyncGrants = (storage: Storage): Grant[] => [
  stateAccess(storage),
  // The last two also cover their batch forms.
  grant(
    ["sqs:GetQueueAttributes", "sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:ChangeMessageVisibility"],
    storage.queue.arn,
  ),
  grant(["s3:GetObject"], under(storage, "segments"), under(storage, "parked")),
  grant(["s3:PutObject"], under(storage, "parked")),
  // With no prefix condition, since this is also what makes an expired segment a 404 and not a 403.
  grant(["s3:ListBucket"], storage.bucket.arn),
];

const copyGrants = (storage: Storage): Grant[] => [stateAccess(storage)];

export type Functions = Record<FunctionName, sst.aws.Function>;

interface Context extends Connections {
  storage: Storage;
  ticks: sst.aws.Queue;
  configuration: $util.Output<Configuration>;
}

const FUNCTION_IDS: Record<FunctionName, string> = {
  poller: "Poller",
  "batch-sync": "BatchSync",
  "convert-default": "ConvertDefault",
  copy: "Copy",
};

const WORKER_TIMEOUT = `${FUNCTION_TIMEOUT_SECONDS} seconds` as const;

function createFunction(scope: Scope, name: FunctionName, own: Partial<sst.aws.FunctionArgs>): sst.aws.Function {
  return scope.child(sst.aws.Function, FUNCTION_IDS[name], {
    handler: handlerOf(name),
    description: `walhouse ${name}`,
    runtime: "nodejs24.x",
    architecture: "arm64",
    dev: false,
    // The next minute's run is the retry.
    retries: 0,
    transform: {
      // SST's own trust policy would let anyone in the account who may assume roles take this one.
      role: { assumeRolePolicy: aws.iam.assumeRolePolicyForPrincipal({ Service: "lambda.amazonaws.com" }) },
      // Throttled wake-ups would otherwise pile up for six hours and arrive together.
      eventInvokeConfig: { maximumEventAgeInSeconds: 60 },
    },
    ...own,
  });
}

/** A hook cannot wait for an output, which a preview may never know. So the handler waits, and with it the build. */
function shipping(name: FunctionName, files: $util.Output<Files>): Partial<sst.aws.FunctionArgs> {
  let known: Files = {};
  return {
    handler: files.apply((resolved) => {
      known = resolved;
      return handlerOf(name);
    }),
    environment: { WALHOUSE_CONFIG: DEFAULT_SETTINGS_FILE },
    hook: {
      // SST hashes the folder after this, so changed settings are changed code.
      async postbuild(folder) {
        for (const [file, text] of Object.entries(known)) await writeFile(join(folder, file), text);
      },
    },
  };
}

export const storageValues = ({ service }: Scope, { queue, state, bucket }: Storage): LinkValues => ({
  service,
  queueUrl: queue.url,
  stateTable: state.name,
  bucket: bucket.name,
});

export function createFunctions(scope: Scope, context: Context): Functions {
  const { storage, ticks, configuration, vpc, postgresUrl, clickhouseUrl, hashing } = context;
  const memory = (standardMb: number): $util.Output<`${number} MB`> =>
    configuration.apply(({ settings }) => `${settings.aws.memoryMb ?? standardMb} MB` as const);
  const worker = (name: FunctionName, values: LinkValues, own: Partial<sst.aws.FunctionArgs>): sst.aws.Function => {
    const linked = { self: name, ...storageValues(scope, storage), postgresUrl, ...hashing, ...values };
    const link = [linkForFunction(scope, `${FUNCTION_IDS[name]}Link`, linked)];
    return createFunction(scope, name, {
      ...shipping(name, configuration.files),
      timeout: WORKER_TIMEOUT,
      vpc,
      link,
      ...own,
    });
  };

  // It reaches no database and reads no setting, so it stays out of the VPC.
  const convertDefault = createFunction(scope, "convert-default", { timeout: "30 seconds", memory: "512 MB" });
  const copy = worker("copy", { clickhouseUrl }, { memory: memory(2048), permissions: copyGrants(storage) });
  allowSelfInvocation(scope, "CopySelfInvocation", copy);
  const batchSync = worker(
    "batch-sync",
    { clickhouseUrl, "convert-default": convertDefault.name, copy: copy.name },
    { memory: memory(2048), permissions: [...batchSyncGrants(storage), mayInvoke(convertDefault), mayInvoke(copy)] },
  );
  const poller = worker(
    "poller",
    { tickQueueUrl: ticks.url, "batch-sync": batchSync.name },
    { memory: memory(1024), permissions: [...pollerGrants(storage, ticks), mayInvoke(batchSync)] },
  );
  return { poller, "batch-sync": batchSync, "convert-default": convertDefault, copy };
}

/** Schedules are a minute apart at the finest. The scheduled poller fills the minute with delayed messages here. */
export const createTickQueue = ({ child }: Scope): sst.aws.Queue =>
  child(sst.aws.Queue, "Ticks", {
    // Lambda demands at least the function's timeout. A failed tick thus expires while hidden, and is never retried.
    visibilityTimeout: WORKER_TIMEOUT,
    // Retention counts from the sending, so it covers the delay too.
    transform: {
      queue: { messageRetentionSeconds: SCHEDULE_MS / 1000 + TICK_STALE_SECONDS, sqsManagedSseEnabled: true },
    },
  });

export function createTriggers(
  { child }: Scope,
  functions: Functions,
  ticks: sst.aws.Queue,
  enabled: $util.Input<boolean>,
): void {
  for (const name of ["poller", "batch-sync", "copy"] as const)
    child(sst.aws.CronV2, `${FUNCTION_IDS[name]}Tick`, {
      schedule: "rate(1 minute)",
      function: functions[name],
      enabled,
    });

  // No maximum concurrency: the poller's lease turns extra runs away, and with a maximum Lambda would not cut down its
  // billed long polls on a quiet queue.
  child(aws.lambda.EventSourceMapping, "TickMapping", {
    eventSourceArn: ticks.arn,
    functionName: functions.poller.arn,
    batchSize: 1,
    enabled,
  });
}
