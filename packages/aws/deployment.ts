import { Resource } from "sst/resource";

export type FunctionName = "poller" | "batch-sync" | "convert-default" | "copy";

/** The SST link that carries each value, as its `value` property. */
export const LINKS = {
  postgresUrl: "PostgresUrl",
  clickhouseUrl: "ClickhouseUrl",
  queueUrl: "QueueUrl",
  stateTable: "StateTableName",
  bucket: "BucketName",
  service: "ServiceName",
  poller: "PollerName",
  "batch-sync": "BatchSyncName",
  "convert-default": "ConvertDefaultName",
  copy: "CopyName",
} as const;

export type DeployedKey = keyof typeof LINKS;

/**
 * A value of the deployed stage, or undefined anywhere else. A function sees only the links that the stack gives it,
 * from an encrypted file in its bundle; a command under `sst shell` sees all of them.
 */
export function deployed(key: DeployedKey): string | undefined {
  try {
    const { value } = Reflect.get(Resource, LINKS[key]) as { value?: unknown };
    return typeof value === "string" ? value : undefined;
  } catch {
    // SST throws for a name that is not linked.
    return undefined;
  }
}
