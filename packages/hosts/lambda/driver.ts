import { InvokeCommand, LambdaClient } from "@aws-sdk/client-lambda";
import { SendMessageBatchCommand, SQSClient } from "@aws-sdk/client-sqs";
import { WalhouseError } from "../../common/errors.ts";
import { slicesOf } from "../../common/lists.ts";
import type { Driver, FunctionName } from "../../engine/resources.ts";
import { LAMBDA_PACE } from "../../engine/schedule/cadence.ts";
import { deployed } from "../../settings/linked-pipe.ts";
import { CLIENT_OPTIONS, call, named } from "../../state/aws/clients.ts";
import { tickBody } from "./ticks.ts";

const MESSAGES_PER_BATCH = 10;

/** Longer than a chunk's read and insert can take. */
const WORKER_MS = 240_000;

/** A socket for each of the most workers that the settings allow. */
const WORKER_OPTIONS = {
  maxAttempts: 1,
  requestHandler: { ...CLIENT_OPTIONS.requestHandler, requestTimeout: WORKER_MS, httpsAgent: { maxSockets: 128 } },
};

async function invoke<Result>(client: LambdaClient, name: FunctionName, event: object): Promise<Result> {
  const command = new InvokeCommand({ FunctionName: deployed(name), Payload: JSON.stringify(event) });
  const { FunctionError, Payload } = await call("Lambda", client.send(command), WORKER_MS);
  if (FunctionError || !Payload)
    throw new WalhouseError("AWS_UNAVAILABLE", `The ${name} function failed; its log says why`);
  return JSON.parse(Payload.transformToString()) as Result;
}

export class LambdaDriver implements Driver {
  readonly pace = LAMBDA_PACE;
  readonly #client = new LambdaClient(CLIENT_OPTIONS);
  #workerClient: LambdaClient | undefined;
  #sqs: SQSClient | undefined;

  call<Result>(name: FunctionName, event: object): Promise<Result> {
    return invoke(this.#client, name, event);
  }

  async callWorker<Result>(name: FunctionName, event: object): Promise<Result | "throttled"> {
    this.#workerClient ??= new LambdaClient(WORKER_OPTIONS);
    try {
      return await invoke(this.#workerClient, name, event);
    } catch (error) {
      if (named(error, "TooManyRequestsException")) return "throttled";
      throw error;
    }
  }

  async start(name: FunctionName, event: object): Promise<void> {
    const command = new InvokeCommand({
      FunctionName: deployed(name),
      InvocationType: "Event",
      Payload: JSON.stringify(event),
    });
    await call("Lambda", this.#client.send(command));
  }

  /** SQS takes whole seconds, and the queue keeps a tick for two minutes. */
  async delayPolls(delaysSeconds: number[]): Promise<void> {
    for (const some of slicesOf(delaysSeconds, MESSAGES_PER_BATCH)) {
      const Entries = some.map((delay, index) => {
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
    this.#workerClient?.destroy();
    this.#sqs?.destroy();
  }
}
