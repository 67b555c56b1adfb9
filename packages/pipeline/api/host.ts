import { handler as batchSync } from "../../../functions/batch-sync.ts";
import { handler as convertDefault } from "../../../functions/convert-default.ts";
import { handler as copy } from "../../../functions/copy.ts";
import { handler as poller } from "../../../functions/poller.ts";
import type { FunctionName } from "../../aws/deployment.ts";
import type { Invoker } from "../../aws/lambda.ts";
import { newId } from "../../core/table/replica.ts";
import { type HostServices, Runtime } from "../runtime.ts";

type Handler = (event: never, context: never) => Promise<unknown>;

const HANDLERS: Record<FunctionName, Handler> = {
  poller,
  "batch-sync": batchSync,
  "convert-default": convertDefault,
  copy,
};
const TIMEOUT_MS = 900_000;

/** Stands in for Lambda: runs the same handlers in this process, each function one invocation at a time. */
export class Host implements Invoker {
  readonly runtime: Runtime;
  /** Gets the errors of invocations that nobody waits for. */
  onError: (error: unknown) => void = () => {};
  /** While it is false, `start` does nothing. */
  triggers = true;
  readonly #last = new Map<FunctionName, Promise<unknown>>();
  readonly #queued = new Map<FunctionName, object>();
  #stopping = false;

  constructor(services: Omit<HostServices, "invoker">) {
    this.runtime = new Runtime({ ...services, invoker: this });
  }

  call<Result>(name: FunctionName, event: object): Promise<Result> {
    return this.#enqueue(name, () => this.invoke(name, event)) as Promise<Result>;
  }

  /** Starts that pile up behind a running invocation become one. */
  async start(name: FunctionName, event: object): Promise<void> {
    if (!this.triggers || this.#stopping) return;
    const waiting = this.#queued.get(name);
    this.#queued.set(name, { ...waiting, ...event });
    if (waiting) return;
    const invocation = this.#enqueue(name, () => {
      const merged = this.#queued.get(name) ?? {};
      this.#queued.delete(name);
      return this.invoke(name, merged);
    });
    invocation.catch((error: unknown) => this.onError(error));
  }

  /** Resolves when the invocations so far have ended. */
  async idle(...names: FunctionName[]): Promise<void> {
    for (const name of names) await this.#last.get(name);
  }

  /** Tells running invocations that their time is up, so that they save, release their leases and return. */
  async close(): Promise<void> {
    this.#stopping = true;
    await this.idle("poller", "batch-sync", "copy");
    await this.runtime.close();
  }

  #enqueue(name: FunctionName, invoke: () => Promise<unknown>): Promise<unknown> {
    const invocation = (this.#last.get(name) ?? Promise.resolve()).then(invoke);
    this.#last.set(
      name,
      invocation.catch(() => {}),
    );
    return invocation;
  }

  protected invoke(name: FunctionName, event: object): Promise<unknown> {
    const endMs = Date.now() + TIMEOUT_MS;
    const { runtime } = this;
    const getRemainingTimeInMillis = (): number => (this.#stopping ? runtime.tuning.marginMs - 1 : endMs - Date.now());
    return HANDLERS[name](event as never, { awsRequestId: newId(), getRemainingTimeInMillis, runtime } as never);
  }
}
