import { WalhouseError } from "../../common/errors.ts";
import { linkedPipe } from "../../settings/linked-pipe.ts";
import type { LocalEndpoint } from "./clients.ts";

/** Where a pipe's table, queue and bucket are. Finding that out takes no AWS SDK. */
export interface Location {
  stateTable: string;
  queueUrl: string;
  bucket: string;
  deployment: string;
  /** The local stack's stand-ins. A stage has none. */
  local?: Record<"sqs" | "s3" | "dynamodb", LocalEndpoint>;
}

function localEndpoint(env: NodeJS.ProcessEnv, service: "SQS" | "S3" | "DYNAMODB"): LocalEndpoint {
  const endpoint = env[`AWS_ENDPOINT_URL_${service}`];
  if (!endpoint)
    throw new WalhouseError("ENVIRONMENT_INVALID", `WALHOUSE_LOCAL is set, but AWS_ENDPOINT_URL_${service} is not`);
  return {
    endpoint,
    region: env.AWS_REGION ?? "us-east-1",
    credentials: { accessKeyId: "local", secretAccessKey: "local" },
  };
}

export function locateStores(pipe: string, env: NodeJS.ProcessEnv): Location {
  const { stateTable, queueUrl, bucket, service, settings } = linkedPipe(env);
  if (stateTable && queueUrl && bucket) {
    const { name = pipe } = JSON.parse(settings ?? "{}") as { name?: string };
    // Another pipe would take this one's messages from the queue.
    if (name !== pipe)
      throw new WalhouseError(
        "SETTINGS_INVALID",
        `"name" is ${pipe}, but the pipe that \`sst shell\` links is ${name}`,
      );
    // A queue's URL starts with its region and account.
    return { stateTable, queueUrl, bucket, deployment: `${service} at ${queueUrl.replace(/[^/]*$/, "")}` };
  }
  const name = `walhouse-${pipe.replaceAll("_", "-")}-pipe`;
  const sqs = localEndpoint(env, "SQS");
  return {
    stateTable: name,
    queueUrl: `${sqs.endpoint}/000000000000/${name}.fifo`,
    bucket: name,
    deployment: `the local stack ${env.WALHOUSE_LOCAL_ID ?? ""}`,
    local: { sqs, s3: localEndpoint(env, "S3"), dynamodb: localEndpoint(env, "DYNAMODB") },
  };
}
