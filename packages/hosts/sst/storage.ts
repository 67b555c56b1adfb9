import type { Scope } from "./scope.ts";

export interface Storage {
  queue: sst.aws.Queue;
  state: sst.aws.Dynamo;
  bucket: sst.aws.Bucket;
}

const QUEUE_RETENTION_DAYS = 14;

export function createStorage({ child }: Scope): Storage {
  // SST's `retain` keeps the table and the bucket, but would delete the queue and strip the bucket of its guards.
  const kept = $app.removal === "remove" ? {} : { retainOnDelete: true };

  // No dead-letter queue: moving a message aside would skip its changes.
  const queue = child(
    sst.aws.Queue,
    "Changes",
    {
      fifo: true,
      transform: {
        queue: {
          messageRetentionSeconds: QUEUE_RETENTION_DAYS * 86_400,
          maxMessageSize: 1024 * 1024,
          sqsManagedSseEnabled: true,
        },
      },
    },
    kept,
  );

  const state = child(sst.aws.Dynamo, "State", {
    fields: { pk: "string", sk: "string" },
    primaryIndex: { hashKey: "pk", rangeKey: "sk" },
    transform: { table: { serverSideEncryption: { enabled: true } } },
  });

  // An object must outlive the message that points to it.
  const bucket = child(
    sst.aws.Bucket,
    "Segments",
    {
      cors: false,
      lifecycle: [{ id: "expire", expiresIn: `${QUEUE_RETENTION_DAYS + 1} days` }],
    },
    kept,
  );
  child(
    aws.s3.BucketServerSideEncryptionConfiguration,
    "SegmentsEncryption",
    {
      bucket: bucket.name,
      rules: [{ applyServerSideEncryptionByDefault: { sseAlgorithm: "AES256" } }],
    },
    kept,
  );

  return { queue, state, bucket };
}
