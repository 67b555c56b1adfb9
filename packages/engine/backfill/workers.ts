import { setTimeout as sleep } from "node:timers/promises";
import { hasCode } from "../../common/errors.ts";
import type { Resources } from "../resources.ts";

/** The invocations that are left to the poller, batch-sync and convert-default, and one to spare. */
const HEADROOM = 4;
const PROBE_EVERY_MS = 10_000;
const REFUSED_WAIT_MS = 200;

/** A further invocation's answer when Postgres has no connection for it. An error would reach the caller without its code. */
export function answerIfRefused(error: unknown): { connectionRefused: true } {
  if (hasCode(error, "POSTGRES_FULL")) return { connectionRefused: true };
  throw error;
}

const isRefusal = (answer: unknown): boolean => answer instanceof Object && "connectionRefused" in answer;

type Working = Pick<Resources, "settings" | "driver" | "telemetry">;

/**
 * Shares out `copyConnections`. One worker is this invocation's own, and each other is a further invocation. So a copy
 * gets on even if Lambda gives it no other.
 */
export class Workers {
  readonly #services: Working;
  /** How many further invocations may run at once. It only falls, and the next invocation starts afresh. */
  #limit: number;
  #others = 0;
  #ownIsFree = true;
  /** The backfill that alone may use the own worker. */
  #keeper: string | undefined;
  #probedAtMs = 0;
  readonly #waiting: { id: string; ownOnly: boolean; wake: (worker: "own" | "other") => void }[] = [];

  constructor(services: Working) {
    this.#services = services;
    this.#limit = services.settings.copyConnections - 1;
  }

  /** Does some work here, or has another invocation answer `event` in its place. If that one is lost, it tries again. */
  async run<T>(id: string, work: () => Promise<T>, event?: object): Promise<T> {
    for (;;) {
      const worker = await new Promise<"own" | "other">((wake) => {
        this.#waiting.push({ id, ownOnly: !event, wake });
        this.#handOut();
      });
      try {
        if (worker === "own" || !event) return await work();
        const [answer] = await Promise.all([this.#ask<T>(event), this.#probeIfFull()]);
        if (isRefusal(answer?.result)) this.#giveUpConnection();
        else if (answer) return answer.result;
      } catch (error) {
        if (!hasCode(error, "POSTGRES_FULL") || this.#others === 0) throw error;
        this.#giveUpConnection();
        // One of the others will soon end its part, and not be replaced.
        await sleep(REFUSED_WAIT_MS);
      } finally {
        if (worker === "own") this.#ownIsFree = true;
        else this.#others--;
        this.#handOut();
      }
    }
  }

  /** For a backfill that keeps a connection open between its parts. */
  async keep<T>(id: string, work: () => Promise<T>): Promise<T> {
    await this.run(id, async () => (this.#keeper = id));
    try {
      return await work();
    } finally {
      this.#keeper = undefined;
      this.#handOut();
    }
  }

  #giveUpConnection(): void {
    if (this.#limit < this.#others) return;
    this.#limit = this.#others - 1;
    this.#services.telemetry.log(
      "warn",
      `Postgres has no connection to spare, so copies go on with ${this.#limit + 1}`,
    );
  }

  #handOut(): void {
    for (const waiter of this.#waiting.splice(0)) {
      const getsOwn = this.#ownIsFree && (this.#keeper ?? waiter.id) === waiter.id;
      const worker = getsOwn ? "own" : !waiter.ownOnly && this.#others < this.#limit ? "other" : undefined;
      if (worker === "own") this.#ownIsFree = false;
      else if (worker === "other") this.#others++;
      if (worker) waiter.wake(worker);
      else this.#waiting.push(waiter);
    }
  }

  async #ask<T>(event: object): Promise<{ result: T } | undefined> {
    const { driver, telemetry } = this.#services;
    try {
      const result = await driver.callWorker<T>("copy", event);
      if (result !== "throttled") return { result };
      this.#limit = Math.max(0, Math.min(this.#limit, this.#others - 1 - HEADROOM));
      telemetry.log("warn", `Lambda's concurrency is used up, so copies go on with ${this.#limit + 1} connections`);
    } catch (error) {
      if (!hasCode(error, "AWS_UNAVAILABLE")) throw error;
      this.#limit = Math.max(0, this.#limit - 1);
      telemetry.log("warn", `A copy's worker was lost, and its part is copied again: ${error.message}`);
    }
    return undefined;
  }

  /**
   * If the workers took the account's last invocation, Lambda would throttle the poller, and none of them. So once they
   * are all busy, one more invocation is asked for. If that is throttled, workers are given up.
   */
  async #probeIfFull(): Promise<void> {
    if (this.#others < Math.max(this.#limit, HEADROOM) || Date.now() - this.#probedAtMs < PROBE_EVERY_MS) return;
    this.#probedAtMs = Date.now();
    await this.#ask({ probe: true });
  }
}
