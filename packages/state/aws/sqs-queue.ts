import {
  ChangeMessageVisibilityBatchCommand,
  CreateQueueCommand,
  DeleteMessageBatchCommand,
  GetQueueAttributesCommand,
  ReceiveMessageCommand,
  SendMessageCommand,
  SQSClient,
} from "@aws-sdk/client-sqs";
import { newId } from "../../common/ids.ts";
import type { Message, Queue } from "../stores.ts";
import { CLIENT_OPTIONS, call, type LocalEndpoint } from "./clients.ts";

const entries = (messages: Message[]): { Id: string; ReceiptHandle: string }[] =>
  messages.map((message, index) => ({ Id: String(index), ReceiptHandle: message.receipt }));

/** A FIFO queue with one message group. */
export class SqsQueue implements Queue {
  readonly #client: SQSClient;
  readonly #url: string;

  constructor(url: string, local?: LocalEndpoint) {
    this.#client = new SQSClient({ ...CLIENT_OPTIONS, ...local });
    this.#url = url;
  }

  /** The id covers only the SDK's own retries. Readers recognise every other repeat by its position. */
  async send(MessageBody: string): Promise<void> {
    const input = { QueueUrl: this.#url, MessageBody, MessageGroupId: "changes", MessageDeduplicationId: newId() };
    await call("SQS", this.#client.send(new SendMessageCommand(input)));
  }

  async receive(hideSeconds: number): Promise<Message[]> {
    const input = { QueueUrl: this.#url, MaxNumberOfMessages: 10, WaitTimeSeconds: 1, VisibilityTimeout: hideSeconds };
    const { Messages = [] } = await call("SQS", this.#client.send(new ReceiveMessageCommand(input)));
    return Messages.map((message) => ({ body: message.Body ?? "", receipt: message.ReceiptHandle ?? "" }));
  }

  async delete(messages: Message[]): Promise<void> {
    await call(
      "SQS",
      this.#client.send(new DeleteMessageBatchCommand({ QueueUrl: this.#url, Entries: entries(messages) })),
    );
  }

  async hide(messages: Message[], seconds: number): Promise<void> {
    const Entries = entries(messages).map((entry) => ({ ...entry, VisibilityTimeout: seconds }));
    await call("SQS", this.#client.send(new ChangeMessageVisibilityBatchCommand({ QueueUrl: this.#url, Entries })));
  }

  async depth(): Promise<number> {
    const AttributeNames = ["ApproximateNumberOfMessages" as const, "ApproximateNumberOfMessagesNotVisible" as const];
    const { Attributes } = await call(
      "SQS",
      this.#client.send(new GetQueueAttributesCommand({ QueueUrl: this.#url, AttributeNames })),
    );
    return AttributeNames.reduce((sum, name) => sum + Number(Attributes?.[name] ?? 0), 0);
  }

  async create(): Promise<void> {
    const input = {
      QueueName: this.#url.split("/").at(-1),
      Attributes: { FifoQueue: "true", MessageRetentionPeriod: "1209600" },
    };
    await call("SQS", this.#client.send(new CreateQueueCommand(input)));
  }

  close(): void {
    this.#client.destroy();
  }
}
