import { SQS } from "@aws-sdk/client-sqs";
import { REGION } from "./aws-mocks.ts";

/** The stack's event source mapping. Like Lambda, it reads the queue with the role of the function that it feeds. */
export function eventSource(stack, lambda, endpoint) {
  const { eventSourceArn, functionName, batchSize, enabled } = stack.one("lambda/eventSourceMapping");
  const { url: QueueUrl, visibilityTimeoutSeconds } = stack.one("sqs/queue", ({ arn }) => arn === eventSourceArn);
  const name = Object.keys(stack.functions).find((each) => stack.functions[each].lambda.arn === functionName);
  const sqs = new SQS({ endpoint, region: REGION, credentials: { accessKeyId: name, secretAccessKey: "local" } });

  /** Hands over the messages that are due, waiting up to `waitSeconds` for the first. Returns the function's replies. */
  async function deliver(waitSeconds = 0) {
    const replies = [];
    if (!enabled) return replies;
    await sqs.getQueueAttributes({ QueueUrl, AttributeNames: ["VisibilityTimeout"] });
    for (;;) {
      const { Messages = [] } = await sqs.receiveMessage({
        QueueUrl,
        MaxNumberOfMessages: batchSize,
        VisibilityTimeout: visibilityTimeoutSeconds,
        WaitTimeSeconds: replies.length === 0 ? waitSeconds : 0,
      });
      if (Messages.length === 0) return replies;
      const Records = Messages.map(({ MessageId, Body }) => ({
        messageId: MessageId,
        body: Body,
        eventSource: "aws:sqs",
        eventSourceARN: eventSourceArn,
      }));
      const reply = await lambda.invoke(name, { Records });
      replies.push(reply);
      if (!reply.error) for (const { ReceiptHandle } of Messages) await sqs.deleteMessage({ QueueUrl, ReceiptHandle });
      await lambda.settle();
    }
  }

  return { deliver, close: () => sqs.destroy() };
}
