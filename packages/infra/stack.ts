import { createAlarmTopic } from "./alarm-topic.ts";
import { createAlarms } from "./alarms.ts";
import { loadConfiguration } from "./configuration.ts";
import { createDashboard } from "./dashboard.ts";
import { createFunctions } from "./functions.ts";
import { createStorage } from "./storage.ts";

/** Returns what `sst deploy` prints. */
export function createStack(): Record<string, $util.Output<string>> {
  const { settings, files } = loadConfiguration();
  const service = `${$app.name}-${$app.stage}`;

  const storage = createStorage();
  const functions = createFunctions({ service, storage, files, vpc: settings.aws.vpc });

  const watched = { service, queue: storage.queue, functions };
  const topic = createAlarmTopic(service, settings.aws.alarmEmail);
  const alarms = createAlarms(watched, settings.syncInterval, topic);
  return { dashboard: createDashboard(watched, alarms), alarmTopic: topic.arn };
}
