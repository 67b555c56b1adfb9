import { convertDefault, type DefaultRequest } from "../../clickhouse/ddl/default-literal.ts";
import { sync } from "../../engine/apply/sync.ts";
import { copy } from "../../engine/backfill/copy.ts";
import { FUNCTION_TIMEOUT_SECONDS } from "../../engine/schedule/cadence.ts";
import { poll } from "../../engine/schedule/poll.ts";
import { type Invocation, Services, type ServicesOptions } from "../../engine/services.ts";
import type { FunctionName } from "../../settings/linked-pipe.ts";
import { openStores } from "../../state/open-stores.ts";
import type { Driver } from "../lambda/driver.ts";

const FUNCTIONS: Record<FunctionName, (invocation: Invocation, event: object) => Promise<unknown>> = {
  poller: poll,
  "batch-sync": sync,
  "convert-default": async (_, event) => convertDefault(event as DefaultRequest),
  copy,
};

/** Stands in for Lambda: runs the functions in this process, each one invocation at a time unless it calls for another. */
export class Host implements Driver {
  readonly services: Services;
  /** While it is false, `start` does nothing. */
  triggers = true;
  readonly #last = new Map<FunctionName, Promise<unknown>>();
  readonly #queued = new Map<FunctionName, object>();
  readonly #listeners = new Set<(error: unknown) => void>();
  #stopping = false;

  constructor(services: Omit<ServicesOptions, "driver" | "openStores"> & Partial<Pick<ServicesOptions, "openStores">>) {
    this.services = new Services({ openStores, ...services, driver: this });
  }

  call<Result>(name: FunctionName, event: object): Promise<Result> {
    return this.#enqueue(name, () => this.invoke(name, event)) as Promise<Result>;
  }

  callWorker<Result>(name: FunctionName, event: object): Promise<Result | "throttled"> {
    return this.invoke(name, event) as Promise<Result>;
  }

  /** `runTriggers` has a timer instead. */
  async delayPolls(_delaysSeconds: number[]): Promise<void> {}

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
    invocation.catch((error: unknown) => {
      for (const listener of this.#listeners) listener(error);
    });
  }

  /** Has `listener` told of the errors of invocations that nobody waits for, until the result is disposed of. */
  onError(listener: (error: unknown) => void): Disposable {
    this.#listeners.add(listener);
    return { [Symbol.dispose]: () => void this.#listeners.delete(listener) };
  }

  /** Resolves when the invocations so far have ended. */
  async idle(...names: FunctionName[]): Promise<void> {
    for (const name of names) await this.#last.get(name);
  }

  /** Tells running invocations that their time is up, so that they save, release their leases and return. */
  async close(): Promise<void> {
    this.#stopping = true;
    await this.idle("poller", "batch-sync", "copy");
    await this.services.close();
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
    const { services } = this;
    const endMs = Date.now() + FUNCTION_TIMEOUT_SECONDS * 1000 - services.tuning.marginMs;
    return FUNCTIONS[name]({ services, timeLeftMs: () => (this.#stopping ? -1 : endMs - Date.now()) }, event);
  }
}
