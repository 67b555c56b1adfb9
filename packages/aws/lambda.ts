import { InvokeCommand, LambdaClient } from "@aws-sdk/client-lambda";
import { SendMessageBatchCommand, SQSClient } from "@aws-sdk/client-sqs";
import { WalhouseError } from "../core/errors.ts";
import { CLIENT_OPTIONS, call } from "./clients.ts";
import { deployed, type FunctionName } from "./deployment.ts";
import { tickBody } from "./ticks.ts";

const MESSAGES_PER_BATCH = 10;

/** How one function reaches another. */
export interface Invoker {
  /** Waits for the result. */
  call<Result>(name: FunctionName, event: object): Promise<Result>;
  /** Only starts it. */
  start(name: FunctionName, event: object): Promise<void>;
}

export class LambdaInvoker implements Invoker {
  readonly #client = new LambdaClient(CLIENT_OPTIONS);
  #sqs: SQSClient | undefined;

  async call<Result>(name: FunctionName, event: object): Promise<Result> {
    const command = new InvokeCommand({ FunctionName: deployed(name), Payload: JSON.stringify(event) });
    const { FunctionError, Payload } = await call("Lambda", this.#client.send(command));
    if (FunctionError || !Payload)
      throw new WalhouseError("AWS_UNAVAILABLE", `The ${name} function failed; its log says why`);
    return JSON.parse(Payload.transformToString()) as Result;
  }

  async start(name: FunctionName, event: object): Promise<void> {
    const command = new InvokeCommand({
      FunctionName: deployed(name),
      InvocationType: "Event",
      Payload: JSON.stringify(event),
    });
    await call("Lambda", this.#client.send(command));
  }

  /** Has the poller invoked once after each delay. SQS takes whole seconds, and the queue keeps a tick for two minutes. */
  async delayPolls(delaysSeconds: number[]): Promise<void> {
    for (let first = 0; first < delaysSeconds.length; first += MESSAGES_PER_BATCH) {
      const Entries = delaysSeconds.slice(first, first + MESSAGES_PER_BATCH).map((delay, index) => {
        const DelaySeconds = Math.max(0, Math.round(delay));
        return { Id: String(index), DelaySeconds, MessageBody: tickBody(DelaySeconds, Date.now()) };
      });
      this.#sqs ??= new SQSClient(CLIENT_OPTIONS);
      const command = new SendMessageBatchCommand({ QueueUrl: deployed("tickQueueUrl"), Entries });
      // SQS answers with success even when it has refused some of a batch.
      const { Failed: [refused] = [] } = await call("SQS", this.#sqs.send(command));
      if (refused)
        throw new WalhouseError(
          refused.SenderFault ? "AWS_REJECTED" : "AWS_UNAVAILABLE",
          `SQS refused a tick: ${refused.Message ?? refused.Code}`,
        );
    }
  }

  close(): void {
    this.#client.destroy();
    this.#sqs?.destroy();
  }
}
