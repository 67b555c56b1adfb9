import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { type DeployedKey, type FunctionName, LINKS } from "../aws/deployment.ts";
import type { Settings } from "../core/settings/settings.ts";
import { DEFAULT_SETTINGS_FILE } from "../system/settings-file.ts";
import type { Configuration } from "./configuration.ts";
import { batchSyncGrants, copyGrants, mayInvoke, pollerGrants } from "./permissions.ts";
import type { Storage } from "./storage.ts";

export type Functions = Record<FunctionName, sst.aws.Function>;

interface Context {
  service: string;
  storage: Storage;
  files: Configuration["files"];
  vpc: Settings["aws"]["vpc"];
}

type OwnArgs = Pick<sst.aws.FunctionArgs, "memory" | "timeout" | "link" | "permissions" | "vpc">;

const COMPONENTS: Record<FunctionName, string> = {
  poller: "Poller",
  "batch-sync": "BatchSync",
  "convert-default": "ConvertDefault",
  copy: "Copy",
};

/** Carries a value and no permission. Linking the resource itself would grant `sqs:*`, `s3:*` and the like. */
const link = (key: DeployedKey, value: $util.Input<string>): unknown =>
  new sst.Linkable(LINKS[key], { properties: { value } });

function createFunction(name: FunctionName, files: Context["files"], own: OwnArgs): sst.aws.Function {
  return new sst.aws.Function(COMPONENTS[name], {
    handler: `functions/${name}.handler`,
    description: `walhouse ${name}`,
    runtime: "nodejs24.x",
    architecture: "arm64",
    dev: false,
    // The next minute's run is the retry.
    retries: 0,
    environment: { WALHOUSE_CONFIG: DEFAULT_SETTINGS_FILE },
    hook: {
      // SST hashes the folder after this, so changed settings are changed code.
      async postbuild(folder) {
        for (const [file, text] of Object.entries(files)) await writeFile(join(folder, file), text);
      },
    },
    transform: {
      // SST's own trust policy would let anyone in the account who may assume roles take this one.
      role: { assumeRolePolicy: aws.iam.assumeRolePolicyForPrincipal({ Service: "lambda.amazonaws.com" }) },
      // Throttled wake-ups would otherwise pile up for six hours and arrive together.
      eventInvokeConfig: { maximumEventAgeInSeconds: 60 },
    },
    ...own,
  });
}

export function createFunctions({ service, storage, files, vpc }: Context): Functions {
  const postgresUrl = new sst.Secret(LINKS.postgresUrl);
  const clickhouseUrl = new sst.Secret(LINKS.clickhouseUrl);
  const names = [
    link("service", service),
    link("queueUrl", storage.queue.url),
    link("stateTable", storage.state.name),
    link("bucket", storage.bucket.name),
  ];
  const worker = {
    timeout: "900 seconds",
    vpc: vpc && { privateSubnets: vpc.subnets, securityGroups: vpc.securityGroups },
  } as const;

  // It reaches no database, so it stays out of the VPC.
  const convertDefault = createFunction("convert-default", files, {
    timeout: "30 seconds",
    memory: "512 MB",
  });
  const copy = createFunction("copy", files, {
    ...worker,
    memory: "2048 MB",
    link: [...names, postgresUrl, clickhouseUrl],
    permissions: copyGrants(storage),
  });
  const batchSync = createFunction("batch-sync", files, {
    ...worker,
    memory: "2048 MB",
    link: [...names, postgresUrl, clickhouseUrl, link("convert-default", convertDefault.name), link("copy", copy.name)],
    permissions: [...batchSyncGrants(storage), mayInvoke(convertDefault), mayInvoke(copy)],
  });
  const poller = createFunction("poller", files, {
    ...worker,
    memory: "1024 MB",
    link: [...names, postgresUrl, link("batch-sync", batchSync.name)],
    permissions: [...pollerGrants(storage), mayInvoke(batchSync)],
  });
  // No function invokes the poller: this link is for the CLI under `sst shell`.
  link("poller", poller.name);

  const functions = { poller, "batch-sync": batchSync, "convert-default": convertDefault, copy };
  for (const name of ["poller", "batch-sync", "copy"] as const)
    new sst.aws.CronV2(`${COMPONENTS[name]}Tick`, { schedule: "rate(1 minute)", function: functions[name] });
  return functions;
}
