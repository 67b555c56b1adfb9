// What `import("walhouse/sst")` gives. It works only inside `run()` of an sst.config.ts, which supplies SST's globals.
import { hashesColumns } from "../../settings/overrides.ts";
import { createAlarms, createAlarmTopic } from "./alarms.ts";
import {
  type Configuration,
  configure,
  connectionsOf,
  refuse,
  settingsToLink,
  type WalhouseArgs,
} from "./configuration.ts";
import { createDashboard } from "./dashboard.ts";
import { createFunctions, createTickQueue, createTriggers, type Functions, storageValues } from "./functions.ts";
import { createScope, linkForShell } from "./scope.ts";
import { dropSlotOnRemoval, enabledByDefault } from "./slot.ts";
import { createStorage, type Storage } from "./storage.ts";

export type { VpcArgs, WalhouseArgs } from "./configuration.ts";

/** Every argument that is not the component's own is a setting, so a mistyped one is refused as in the file. */
function configurationOf(name: string, args: WalhouseArgs): $util.Output<Configuration> {
  const {
    postgresUrl: _pg,
    clickhouseUrl: _ch,
    hashKey,
    vpc: _vpc,
    enabled: _on,
    standalone: _alone,
    ...settings
  } = args;
  const given: object = { ...settings, aws: { ...settings.aws, vpc: undefined } };
  return $output(given).apply((known) => {
    const configuration = configure(name, known);
    if (hashKey === undefined && hashesColumns(configuration.settings))
      refuse(name, 'the settings hash columns, so "hashKey" must be given');
    return configuration;
  });
}

/** One pipe from PostgreSQL to ClickHouse: its functions, triggers, stores, alarms and dashboard. */
export class Walhouse extends $util.ComponentResource {
  /** The dashboard's address in the AWS console. */
  readonly dashboard: $util.Output<string>;
  /** The ARN of the SNS topic that gets the alarms. */
  readonly alarmTopic: $util.Output<string>;
  /** The SST components inside. */
  readonly nodes: Storage & { ticks: sst.aws.Queue; functions: Functions };

  constructor(name: string, args: WalhouseArgs, options?: $util.ComponentResourceOptions) {
    super("walhouse:index:Walhouse", name, {}, options);
    // It becomes part of names in AWS and Postgres, and of a variable's.
    if (!/^[A-Za-z][A-Za-z0-9]{0,39}$/.test(name))
      refuse(name, "the component's name must be 1 to 40 letters and digits, and start with a letter");
    const { standalone = false } = args;
    const scope = createScope({ name, parent: this, standalone });
    const configuration = configurationOf(name, args);
    const connections = connectionsOf(name, args);

    const storage = createStorage(scope);
    const ticks = createTickQueue(scope);
    const functions = createFunctions(scope, { ...connections, storage, ticks, configuration });
    const enabled = args.enabled ?? enabledByDefault(scope, functions.poller);
    createTriggers(scope, functions, ticks, enabled);
    linkForShell(scope, {
      ...storageValues(scope, storage),
      ...Object.fromEntries(Object.entries(functions).map(([key, each]) => [key, each.name])),
      tickQueueUrl: ticks.url,
      postgresUrl: connections.postgresUrl,
      clickhouseUrl: connections.clickhouseUrl,
      ...connections.hashing,
      settings: configuration.apply(({ settings }) => settingsToLink(name, settings)),
    });

    const watched = { service: scope.service, queue: storage.queue, functions };
    const topic = createAlarmTopic(scope, args.aws?.alarmEmail);
    const alarms = createAlarms(scope, watched, configuration.settings.syncInterval, topic, enabled);
    this.dashboard = createDashboard(scope, watched, alarms);
    dropSlotOnRemoval(scope, functions.poller);
    this.alarmTopic = topic.arn;
    this.nodes = { ...storage, ticks, functions };
    this.registerOutputs({ dashboard: this.dashboard, alarmTopic: this.alarmTopic });
  }
}
