export interface Storage {
  queue: sst.aws.Queue;
  state: sst.aws.Dynamo;
  bucket: sst.aws.Bucket;
}

const QUEUE_RETENTION_DAYS = 14;

/** SST's `retain` keeps the table and the bucket, but would delete the queue and strip the bucket of its guards. */
function retainWhatSstWouldDelete(): void {
  const retain = (_args: unknown, options: $util.CustomResourceOptions): void => {
    options.retainOnDelete = true;
  };
  $transform(aws.sqs.Queue, retain);
  $transform(aws.s3.BucketPolicy, retain);
  $transform(aws.s3.BucketPublicAccessBlock, retain);
  $transform(aws.s3.BucketLifecycleConfiguration, retain);
  $transform(aws.s3.BucketServerSideEncryptionConfiguration, retain);
}

export function createStorage(): Storage {
  if ($app.removal !== "remove") retainWhatSstWouldDelete();

  // No dead-letter queue: moving a message aside would skip its changes.
  const queue = new sst.aws.Queue("Changes", {
    fifo: true,
    transform: {
      queue: {
        messageRetentionSeconds: QUEUE_RETENTION_DAYS * 86_400,
        maxMessageSize: 1024 * 1024,
        sqsManagedSseEnabled: true,
      },
    },
  });

  const state = new sst.aws.Dynamo("State", {
    fields: { pk: "string", sk: "string" },
    primaryIndex: { hashKey: "pk", rangeKey: "sk" },
    transform: { table: { serverSideEncryption: { enabled: true } } },
  });

  // An object must outlive the message that points to it.
  const bucket = new sst.aws.Bucket("Segments", {
    cors: false,
    lifecycle: [{ id: "expire", expiresIn: `${QUEUE_RETENTION_DAYS + 1} days` }],
  });
  new aws.s3.BucketServerSideEncryptionConfiguration("SegmentsEncryption", {
    bucket: bucket.name,
    rules: [{ applyServerSideEncryptionByDefault: { sseAlgorithm: "AES256" } }],
  });

  return { queue, state, bucket };
}
