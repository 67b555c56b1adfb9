import type { LocalEndpoint } from "../../aws/clients.ts";
import { deployed } from "../../aws/deployment.ts";
import type { Catalog } from "../../core/catalog/catalog.ts";
import { WalhouseError } from "../../core/errors.ts";
import type { Applied, Control, Copies, Replicas, Stream } from "../../core/state.ts";
import { Document } from "../document.ts";
import { Bucket } from "./bucket.ts";
import { Queue } from "./queue.ts";
import { StateTable } from "./state-table.ts";

/** All that one pipe keeps in AWS. */
export interface AwsResources {
  queue: Queue;
  bucket: Bucket;
  table: StateTable;
  control: Document<Control>;
  poller: Document<Stream, Catalog>;
  sync: Document<Applied, Replicas>;
  copy: Document<object, Copies>;
  /** Makes the queue, the table and the bucket on the local stack. A deployed stage has them already. */
  provide(): Promise<void>;
  close(): void;
}

function localEndpoint(env: NodeJS.ProcessEnv, service: "SQS" | "S3" | "DYNAMODB"): LocalEndpoint {
  const endpoint = env[`AWS_ENDPOINT_URL_${service}`];
  if (!endpoint || !env.WALHOUSE_LOCAL)
    throw new WalhouseError(
      "ENVIRONMENT_INVALID",
      "There is no stack to use: export the variables that `walhouse dev` writes, or run under `sst shell`",
    );
  return {
    endpoint,
    region: env.AWS_REGION ?? "us-east-1",
    credentials: { accessKeyId: "local", secretAccessKey: "local" },
  };
}

export function awsResources(pipe: string, env: NodeJS.ProcessEnv, leaseMs: number): AwsResources {
  const isLocal = deployed("stateTable") === undefined;
  const [sqs, s3, dynamodb] = (["SQS", "S3", "DYNAMODB"] as const).map((service) =>
    isLocal ? localEndpoint(env, service) : undefined,
  );
  const name = `walhouse-${pipe.replaceAll("_", "-")}-pipe`;
  const table = new StateTable(deployed("stateTable") ?? name, pipe, dynamodb);
  const queue = new Queue(deployed("queueUrl") ?? `${sqs?.endpoint}/000000000000/${name}.fifo`, sqs);
  const bucket = new Bucket(deployed("bucket") ?? name, s3);
  return {
    queue,
    bucket,
    table,
    control: new Document(table, "control", leaseMs),
    poller: new Document(table, "poller", leaseMs),
    sync: new Document(table, "batch-sync", leaseMs),
    copy: new Document(table, "copy", leaseMs),
    async provide() {
      if (isLocal) await Promise.all([queue.create(), table.create(), bucket.create()]);
    },
    close() {
      for (const resource of [queue, table, bucket]) resource.close();
    },
  };
}
