import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { FUNCTION_TIMEOUT_SECONDS } from "../../engine/schedule/cadence.ts";
import { DEFAULT_SETTINGS_FILE } from "../../settings/file.ts";
import type { FunctionName } from "../../settings/linked-pipe.ts";
import type { Configuration, Files } from "./configuration.ts";
import type { Connections } from "./connections.ts";
import { handlerOf } from "./handlers.ts";
import { type LinkValues, linkForFunction } from "./links.ts";
import { allowSelfInvocation, batchSyncGrants, copyGrants, mayInvoke, pollerGrants } from "./permissions.ts";
import type { Scope } from "./scope.ts";
import type { Storage } from "./storage.ts";

export type Functions = Record<FunctionName, sst.aws.Function>;

interface Context extends Connections {
  storage: Storage;
  ticks: sst.aws.Queue;
  configuration: $util.Output<Configuration>;
}

export const FUNCTION_IDS: Record<FunctionName, string> = {
  poller: "Poller",
  "batch-sync": "BatchSync",
  "convert-default": "ConvertDefault",
  copy: "Copy",
};

export const WORKER_TIMEOUT = `${FUNCTION_TIMEOUT_SECONDS} seconds` as const;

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
  const { storage, ticks, configuration, vpc, postgresUrl, clickhouseUrl } = context;
  const memory = (standardMb: number): $util.Output<`${number} MB`> =>
    configuration.apply(({ settings }) => `${settings.aws.memoryMb ?? standardMb} MB` as const);
  const worker = (name: FunctionName, values: LinkValues, own: Partial<sst.aws.FunctionArgs>): sst.aws.Function => {
    const linked = { self: name, ...storageValues(scope, storage), postgresUrl, ...values };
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
