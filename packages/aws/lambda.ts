import { InvokeCommand, LambdaClient } from "@aws-sdk/client-lambda";
import { WalhouseError } from "../core/errors.ts";
import { CLIENT_OPTIONS, call } from "./clients.ts";
import { deployed, type FunctionName } from "./deployment.ts";

/** How one function reaches another. */
export interface Invoker {
  /** Waits for the result. */
  call<Result>(name: FunctionName, event: object): Promise<Result>;
  /** Only starts it. */
  start(name: FunctionName, event: object): Promise<void>;
}

export class LambdaInvoker implements Invoker {
  readonly #client = new LambdaClient(CLIENT_OPTIONS);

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

  close(): void {
    this.#client.destroy();
  }
}
