import type { LocalEndpoint } from "../../aws/clients.ts";
import { deployed } from "../../aws/deployment.ts";
import { WalhouseError } from "../../core/errors.ts";
import type { Stores } from "../stores.ts";
import { Bucket } from "./bucket.ts";
import { SqsQueue } from "./sqs-queue.ts";
import { StateTable } from "./state-table.ts";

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

/** DynamoDB, SQS and S3: a stage's own, or else the local stack's stand-ins. */
export function awsStores(pipe: string, env: NodeJS.ProcessEnv): Stores {
  const isLocal = deployed("stateTable") === undefined;
  const [sqs, s3, dynamodb] = (["SQS", "S3", "DYNAMODB"] as const).map((service) =>
    isLocal ? localEndpoint(env, service) : undefined,
  );
  const name = `walhouse-${pipe.replaceAll("_", "-")}-pipe`;
  const state = new StateTable(deployed("stateTable") ?? name, pipe, dynamodb);
  const queue = new SqsQueue(deployed("queueUrl") ?? `${sqs?.endpoint}/000000000000/${name}.fifo`, sqs);
  const blobs = new Bucket(deployed("bucket") ?? name, s3);
  return {
    state,
    queue,
    blobs,
    // A queue's URL starts with its region and account.
    deployment: isLocal
      ? `the local stack ${env.WALHOUSE_LOCAL_ID ?? ""}`
      : `${deployed("service")} at ${deployed("queueUrl")?.replace(/[^/]*$/, "")}`,
    async provide() {
      if (isLocal) await Promise.all([state.create(), queue.create(), blobs.create()]);
    },
    close() {
      for (const store of [state, queue, blobs]) store.close();
    },
  };
}
