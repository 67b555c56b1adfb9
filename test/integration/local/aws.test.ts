import { randomBytes, randomUUID } from "node:crypto";
import { S3 } from "@aws-sdk/client-s3";
import { SQS } from "@aws-sdk/client-sqs";
import { expect, inject, test } from "vitest";

const env = inject("stackEnv");
const config = (endpoint) => ({
  endpoint,
  region: env.AWS_REGION,
  credentials: { accessKeyId: env.AWS_ACCESS_KEY_ID, secretAccessKey: env.AWS_SECRET_ACCESS_KEY },
});

test("a queue's URL is on the endpoint, since the SDK may send there", async () => {
  const sqs = new SQS(config(env.AWS_ENDPOINT_URL_SQS));
  const QueueName = randomUUID();
  const { QueueUrl } = await sqs.createQueue({ QueueName });
  expect(new URL(QueueUrl).origin).toBe(env.AWS_ENDPOINT_URL_SQS);
  expect(await sqs.getQueueUrl({ QueueName })).toMatchObject({ QueueUrl });

  await sqs.sendMessage({ QueueUrl, MessageBody: "sqs.us-east-1.localhost" });
  expect((await sqs.receiveMessage({ QueueUrl })).Messages).toMatchObject([{ Body: "sqs.us-east-1.localhost" }]);
  await sqs.deleteQueue({ QueueUrl });
  await expect(sqs.getQueueUrl({ QueueName })).rejects.toMatchObject({ name: "QueueDoesNotExist" });
});

test("S3 holds an object over 11 MiB", async () => {
  const s3 = new S3(config(env.AWS_ENDPOINT_URL_S3));
  const object = { Bucket: randomUUID(), Key: "large" };
  const Body = randomBytes(12 << 20);
  await s3.createBucket({ Bucket: object.Bucket });
  await s3.putObject({ ...object, Body });
  expect(Body.equals(await (await s3.getObject(object)).Body.transformToByteArray())).toBe(true);
  await s3.deleteObject(object);
});
